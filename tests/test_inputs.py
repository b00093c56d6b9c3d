"""Real inputs from a file."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from gradaudit.ops import inputs
from gradaudit.support.errors import UsageError

X, GAIN, LABELS = np.arange(6.0).reshape(2, 3), np.ones(3, "float32"), np.array([1, 0])


def norm(x, gain, labels=None, epsilon=1e-6):
    raise NotImplementedError


def described(path):
    args = inputs.read(path, norm).args
    return [(t.name, t.dtype, t.wrt, t.values.tolist()) for t in (*args.args, *args.kwargs.values())]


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
    torch = pytest.importorskip("torch")
    torch.save({"x": torch.tensor(X).bfloat16(), "gain": torch.ones(3), "epsilon": 0.5}, tmp_path / "in.pt")
    args = inputs.read(tmp_path / "in.pt", norm).args
    assert ([tensor.dtype for tensor in args.args], args.kwargs) == (["bfloat16", "float32"], {"epsilon": 0.5})
    torch.save({"x": Planted(tmp_path / "ran")}, tmp_path / "code.pt")
    with pytest.raises(UsageError, match="could run code"):
        inputs.read(tmp_path / "code.pt", norm)
    assert not (tmp_path / "ran").exists()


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
        ("in.npz", lambda path: np.savez(path, x=LABELS), "no float tensor"),
        ("in.npz", lambda path: np.savez(path, x=X, gian=GAIN), "the function takes x, gain"),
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
