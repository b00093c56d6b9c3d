"""Real inputs from a file."""

import zipfile
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from gradaudit.ops import inputs
from gradaudit.support.errors import UsageError
from tests.helpers import ROOT

X, GAIN, LABELS = np.arange(6.0).reshape(2, 3), np.ones(3, "float32"), np.array([1, 0])


def norm(x, gain, labels=None, epsilon=1e-6):
    raise NotImplementedError


def described(path):
    args = inputs.read(path, norm).args
    return [(t.name, t.dtype, t.wrt, t.values.tolist()) for t in (*args.args, *args.kwargs.values())]


def header_alone(shape, path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})


def torch_that_loads():
    return pytest.importorskip("torch", minversion="2.10")


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_every_kind_of_file_gives_the_same_arguments(tmp_path):
    named = {"labels": LABELS, "gain": GAIN, "x": X}
    np.savez(tmp_path / "named.npz", **named)
    np.savez(tmp_path / "ordered.npz", X, GAIN, LABELS)
    save_file(named, tmp_path / "SHOUTED.SafeTensors")
    expected = [
        ("x", "float64", True, X.tolist()),
        ("gain", "float32", True, [1] * 3),
        ("labels", "int64", False, [1, 0]),
    ]
    assert [described(path) for path in tmp_path.iterdir()] == [expected] * 3


def test_bfloat16_stays_bfloat16(tmp_path):
    save_file({"x": X.astype(ml_dtypes.bfloat16), "gain": GAIN}, tmp_path / "in.safetensors")
    assert [row[1] for row in described(tmp_path / "in.safetensors")] == ["bfloat16", "float32"]


def test_a_pt_file_may_hold_plain_values_but_no_code(tmp_path):
    torch = torch_that_loads()
    torch.save({"x": torch.tensor(X).bfloat16(), "gain": torch.ones(3), "epsilon": 0.5}, tmp_path / "in.pt")
    args = inputs.read(tmp_path / "in.pt", norm).args
    assert ([tensor.dtype for tensor in args.args], args.kwargs) == (["bfloat16", "float32"], {"epsilon": 0.5})
    torch.save({"x": Planted(tmp_path / "ran")}, tmp_path / "code.pt")
    with pytest.raises(UsageError, match="could run code"):
        inputs.read(tmp_path / "code.pt", norm)
    assert not (tmp_path / "ran").exists()


def test_an_older_pytorch_opens_no_file(tmp_path):
    torch = pytest.importorskip("torch")
    if torch.__version__ >= (2, 10):
        pytest.skip("needs a PyTorch before 2.10, as .ci/versions has")
    torch.save(torch.ones(2), tmp_path / "in.pt")
    with pytest.raises(UsageError, match="risk of running code"):
        inputs.read(tmp_path / "in.pt", norm)


@pytest.mark.parametrize("is_zipped", [True, False])
def test_a_pt_file_is_refused_for_its_real_cause(tmp_path, is_zipped):
    torch, path = torch_that_loads(), tmp_path / "in.pt"
    save = partial(torch.save, f=path, _use_new_zipfile_serialization=is_zipped)
    save([torch.ones(2)] * 2)
    assert len(inputs.read(path, norm).args.args) == 2
    save([torch.ones(2)] * 2, pickle_protocol=4)
    with pytest.raises(UsageError, match="pickle protocol 4"):
        inputs.read(path, norm)
    save([torch.ones(1).expand(10**12)] * 2)
    with pytest.raises(UsageError, match="and the limit is"):
        inputs.read(path, norm)


def test_an_npz_file_as_numpy_saves_things(tmp_path):
    def loss(x, gain, labels, eps, reduction="mean", axis=-1, momentum=0.9, scale=None):
        raise NotImplementedError

    tensors = {"x": np.asfortranarray(X.astype(ml_dtypes.bfloat16)), "gain": GAIN.astype(">f4"), "scale": GAIN[0]}
    options = {"eps": np.float32(0.5), "reduction": "sum", "axis": 0, "momentum": np.float32(0.25)}
    np.savez(tmp_path / "in.npz", labels=LABELS.astype(">i8"), **tensors, **options)
    args = inputs.read(tmp_path / "in.npz", loss).args
    x, gain, labels, *rest = args.args
    assert (x.dtype, x.strides, x.values.tolist(), gain.dtype) == ("bfloat16", (1, 2), X.tolist(), "float32")
    assert labels.values.dtype.isnative and labels.values.tolist() == [1, 0]
    assert [(type(each), each) for each in rest[:4]] == [(float, 0.5), (str, "sum"), (int, 0), (float, 0.25)]
    assert (rest[4].shape, rest[4].wrt) == ((), True)


@pytest.mark.parametrize("kind", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_is_read_where_the_file_names_its_format(tmp_path, kind):
    torch = torch_that_loads()
    from safetensors.torch import save_file

    tensors = {"x": torch.tensor(X), "gain": torch.tensor([0.5, 2, -3]).to(getattr(torch, kind))}
    torch.save(tensors, tmp_path / "in.pt"), save_file(tensors, tmp_path / "in.safetensors")
    (tmp_path / "ours.npz").write_bytes(inputs.npz(inputs.read(tmp_path / "in.pt", norm).args, [], {})[0])
    for path in tmp_path.iterdir():
        assert described(path)[1] == ("gain", kind, True, [0.5, 2, -3])
        assert [tensor.dtype for tensor in inputs.read(path, norm).cast("float16").args] == ["float16", kind]
    np.savez(tmp_path / "in.npz", x=X, gain=GAIN.astype(kind))
    with pytest.raises(UsageError, match="looks like float8"):
        inputs.read(tmp_path / "in.npz", norm)


def test_a_state_dict_is_one_argument(tmp_path):
    def model(params, eps=1e-6):
        raise NotImplementedError

    np.savez(tmp_path / "in.npz", weight=X, bias=GAIN)
    save_file({"0.weight": X}, tmp_path / "in.safetensors")
    for name, keys in (("in.npz", ["weight", "bias"]), ("in.safetensors", ["0.weight"])):
        (params,) = inputs.read(tmp_path / name, model).args.args
        assert {key: tensor.name for key, tensor in params.items()} == {key: f"params[{key!r}]" for key in keys}


def test_a_fault_that_only_the_files_strides_reach(cli):
    torch = torch_that_loads()
    source = """
        import torch

        class Sine(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: (ctx.save_for_backward(x), x.sin())[1])

            @staticmethod
            def backward(ctx, dy):
                (x,) = ctx.saved_tensors
                return dy * x.cos() * (2 if x.stride() == (15, 3) else 1)
    """
    cli.write("ops.py", source)
    torch.save(torch.linspace(0, 1, 30).view(2, 15)[:, ::3], cli.folder / "real.pt")
    (result,) = cli.results("run", "ops:Sine.apply", "--inputs", "real.pt", code=1, extras=True)
    assert "the caller's own strides" in result["reason"]


def test_an_npz_file_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "code.npz", x=np.array([Planted(tmp_path / "ran")]))
    with pytest.raises(UsageError, match="cannot read"):
        inputs.read(tmp_path / "code.npz", norm)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("in.npz", lambda path: None, "no such file"),
        ("in.csv", lambda path: path.write_text("1,2"), "ending"),
        ("in.npz", lambda path: path.write_text("1,2"), "cannot read"),
        ("in.safetensors", lambda path: path.write_text("1,2"), "cannot read"),
        ("in.npz", lambda path: np.savez(path, x=LABELS, gain=LABELS), "no float tensor"),
        ("in.npz", lambda path: np.savez(path, x=X, gian=GAIN), "has no parameter gian, and the file lacks gain"),
        ("in.npz", lambda path: np.savez(path, x=X, gain=GAIN, step=3), "it has no parameter step$"),
        ("in.npz", lambda path: np.savez(path, *[X] * 5), "that is too many"),
        ("in.npz", lambda path: path.touch(), "is empty"),
        ("in.pt", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        ("in.npz", partial(header_alone, (10**6, 10**6)), "declares 1,000,000,000,000 elements"),
        ("in.npz", partial(header_alone, (10**4, 10**4)), "is cut short"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(tmp_path, name, write, words):
    write(tmp_path / name)
    with pytest.raises(UsageError, match=words):
        inputs.read(tmp_path / name, norm)


def test_a_fault_that_only_the_real_inputs_reach(cli):
    cli.write(
        "ops.py",
        """
        import tensorflow as tf

        @tf.custom_gradient
        def square(x):
            return x * x, lambda dy: 2 * tf.minimum(x, 5000) * dy
        """,
    )
    np.savez(cli.folder / "real.npz", x=np.array([1, 6000], "float32"))
    (result,) = cli.results("run", "ops:square", "--inputs", "real.npz", "--out", "out.json", code=1)
    assert (result["dtype"], result["shapes"], result["worst"]["theoretical"]) == ("float32", {"x": [2]}, 10000)
    assert "--inputs real.npz" in cli("report", "out.json").stdout


def test_a_saved_case_and_a_saved_culprit_of_version_1_open_whole():
    (x,) = inputs.read(path := ROOT / "tests/data/case-v1.npz", lambda x: x).args.args
    np.testing.assert_array_equal(x.values, np.load(path)["input/x"])
    stored, found = np.load(path := ROOT / "tests/data/culprit-v1.npz"), inputs.read(path, norm)
    x, up, scale = found.args.args
    assert (x.dtype, x.strides, up.strides, scale) == ("float32", None, (1, 3), 2.0)
    for key, array in {"input/x": x.values, "input/up": up.values, "upstream/y": found.upstream["y"]}.items():
        np.testing.assert_array_equal(array, stored[key])
