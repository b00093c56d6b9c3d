"""PyTorch's op database, JAX's ops, and their presets."""

import sys
from dataclasses import replace

import pytest

from gradaudit.model.case import Case, Source
from gradaudit.ops import catalogue, sampling
from gradaudit.ops.catalogue.torch import database
from tests.helpers import ROOT, audit, verdicts


@pytest.fixture
def torch():
    pytest.importorskip("expecttest")
    torch = pytest.importorskip("torch")
    if not torch.__version__.startswith("2.13."):
        pytest.skip("the index and the numbers of samples are those of PyTorch 2.13")
    return torch


def names(tag):
    return [name for name, op in catalogue.ops().items() if tag in op.tags]


def test_no_family_of_tensorflows_brings_in_another_framework():
    assert len(names("torch")) >= 450 and len(names("jax")) >= 150
    assert {catalogue.ops()[name].backend for tag in ("linalg", "special", "core") for name in names(tag)} == {
        "tensorflow"
    }


def test_the_index_names_the_entries_of_the_database(torch):
    assert {op.absence() for op in database.OPS} == {None}
    assert len(database._entries()) - len(database.OPS) < 10  # those for a GPU alone
    assert database._absence("gone").startswith("no such entry is in the op database of PyTorch 2.13")
    assert not torch.backends.flags_frozen()


@pytest.mark.slow
def test_an_op_of_the_database_catches_a_planted_fault(torch):
    op = catalogue.ops()["torch.addmm"]
    halved = replace(op, target=lambda finish, x, *rest, **more: op.target(finish, (x + x.detach()) / 2, *rest, **more))
    assert verdicts(audit(op, "bfloat16")) == {"pass"}
    assert verdicts(audit(halved, "bfloat16", pins={"sample": 0})) == {"fail"}


def test_a_sample_repeats_and_its_plain_arguments_are_draws(torch):
    first, again = (audit("torch.cumsum", "float32", cases=1, pins={"sample": 1, "arg1": 0})[0] for _ in range(2))
    assert (first.params, first.max_error) == ({"sample": 1, "arg1": 0}, again.max_error)
    assert "'sample' takes 0 to" in audit("torch.cumsum", "float32", cases=1, pins={"sample": 99})[0].reason


@pytest.mark.parametrize(
    ("op", "dtype", "pins"),
    [
        ("torch.remainder", "float32", {"sample": 5}),  # a sawtooth that is finer than the step of the sums
        ("torch.block_diag", "complex64", {"sample": 3}),  # inputs of two precisions
        ("torch.sparse.sampled_addmm", "float32", {}),
    ],
)
def test_awkward_samples_pass(torch, op, dtype, pins):
    assert verdicts(audit(op, dtype, seed=1, pins=pins)) == {"pass"}


@pytest.mark.slow
def test_an_op_that_seeds_itself_is_not_convicted_by_its_other_numbers_in_float64(torch, monkeypatch):
    monkeypatch.setattr(sys, "tracebacklimit", 1, raising=False)  # each torch.manual_seed formats the stack three times
    (result,) = audit("torch.svd_lowrank", "complex64", cases=1, seed=11, method="probe")
    assert (result.verdict, result.oracle) == ("pass", "float32")


@pytest.mark.slow
def test_without_the_database_the_other_ops_still_run(cli, torch):
    cli.write("hidden/expecttest.py", "raise ModuleNotFoundError(name='expecttest')")
    options = {"extras": True, "env": {"PYTHONPATH": f"{cli.folder / 'hidden'}:{ROOT}"}}
    screen = cli("run", "torch.sil*", "torch.sin*", "--dtype", "float32", "--cases", 1, code=0, **options).stdout
    assert screen.startswith("Verified: torch.silu\n")
    assert "left out: torch.sin, torch.sinc, torch.sinh: PyTorch's op database needs" in " ".join(screen.split())
    assert "pip install expecttest" in cli.refusal("run", "torch.sin", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "wrong", "right"),
    [("torch", "torch.as_strided_scatter", "torch.sgn"), ("jax", "jax.numpy.sign", "jax.numpy.conj")],
)
def test_a_preset_knows_its_defects(cli, request, framework, wrong, right):
    request.getfixturevalue("torch") if framework == "torch" else pytest.importorskip("jax")
    flags = ["--config", ROOT / f"configs/{framework}.toml", "--dtype", "complex64", "--cases", 1, "--jobs", 1]
    results = cli.results("run", wrong, right, *flags, extras=True, code=0)
    assert {r["op"]: (r["verdict"], bool(r["known"])) for r in results} == {
        wrong: ("fail", True),
        right: ("pass", False),
    }


def test_every_jax_sampler_draws():
    for name in names("jax"):
        op = catalogue.ops()[name]
        for number in range(4):
            case = Case(name, Source(name), "jax", op.dtypes[-1], number=number)
            assert any(tensor.wrt for tensor in sampling.sample(op.sampler, case, {}).args.tensors), name


@pytest.mark.slow
def test_a_sum_that_only_rounding_makes_miss_is_no_failure(torch):
    """The logits are in the thousands, and float64's differences see the keys' gradient in sums alone."""
    results = audit("torch.nn.functional.multi_head_attention_forward", "bfloat16", cases=2, seed=63)
    assert results[1].cause == "too-faint"
