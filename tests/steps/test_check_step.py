"""`check_step`, in one process and on two ranks."""

import json
import re
import subprocess
import sys

import pytest

from gradaudit import check_step
from tests.helpers import environment
from tests.steps.ranks import environments

torch = pytest.importorskip("torch")
from tests.data import job  # noqa: E402

nn = torch.nn


def stepping(model, loss, is_mixed=False):
    def step():
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            value = loss()
        value.backward()
        return value

    return step


def unsure_and_wrong(result):
    return [name for name, each in result.gradients.items() if each.verdict != "pass"]


def network(depth=2):
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.1)) for _ in range(depth)]
    model, x = nn.ModuleList(blocks), torch.randn(16, 6)

    def loss():
        hidden = x.to(model[0][0].weight.dtype)
        for block in model:
            hidden = hidden + block(hidden) / depth
        return (hidden.float() - 1).square().mean()

    return model, loss


def test_a_sound_model_takes_60_steps_at_most_and_is_left_as_it_was():
    model, loss = network(depth=40)
    (step := stepping(model, loss))()
    calls = []

    def state():
        return [
            x.clone()
            for x in (*model.state_dict().values(), *(w.grad for w in model.parameters()), torch.get_rng_state())
        ]

    before, result = state(), check_step(lambda: calls.append(1) or step(), model)
    assert (result.verdict, len(result.gradients)) == ("pass", 160), result
    assert len(calls) == result.params["steps"] <= 60 and all(map(torch.equal, before, state()))


@pytest.mark.parametrize("precision", ["float32", "autocast", "bfloat16"])
@pytest.mark.parametrize(
    "change",
    [
        lambda g: g,
        lambda g: 1.1 * g,
        torch.zeros_like,
        lambda g: g.T,
        lambda g: g * (torch.arange(6) < 5),
        lambda g: g / 0,
    ],
    ids=["sound", "factor", "zero", "transposed", "last column", "nan"],
)
def test_the_one_wrong_weight_is_named(precision, change, request):
    model, loss = network()
    model.to(torch.bfloat16 if precision == "bfloat16" else torch.float32)[1][0].weight.register_hook(change)
    result = check_step(stepping(model, loss, precision == "autocast"), model)
    if "sound" in request.node.name:
        assert result.verdict == "pass", result
    else:
        assert (result.verdict, unsure_and_wrong(result)) == ("fail", ["1.0.weight"]), result


def test_a_fault_of_mixed_precision_alone():
    model, loss = network()
    model[1][0].register_full_backward_hook(lambda _, dx, dy: (dx[0] * (3 if dy[0].dtype == torch.bfloat16 else 1),))
    assert check_step(stepping(model, loss), model).verdict == "pass"
    result = check_step(stepping(model, loss, is_mixed=True), model)
    assert result.verdict == "fail" and "is not the one in float32" in result.reason


def test_gradients_that_cancel_between_samples_raise_no_alarm_in_mixed_precision():
    for seed in range(8):
        torch.manual_seed(seed)
        model, x, labels = nn.Linear(4, 2), 0.01 * torch.randn(4, 4), torch.tensor([0, 1, 1, 0])
        nn.init.zeros_(model.bias)
        step = stepping(model, lambda: nn.functional.cross_entropy(model(x), labels), is_mixed=True)  # noqa: B023
        assert check_step(step, model).verdict != "fail"


@pytest.mark.parametrize("factor", [1, 2])
def test_a_kernel_that_rounds_out_of_sight_raises_no_alarm_and_hides_no_fault(factor):
    kernel = job.collective(lambda x: x.bfloat16().float(), lambda dy: factor * dy)
    for seed in range(6):
        torch.manual_seed(seed)
        model, x = nn.Linear(5, 3), torch.randn(2, 5)
        result = check_step(stepping(model, lambda: (kernel(model(x)) - 1).square().mean()), model)  # noqa: B023
        assert result.verdict != ("fail" if factor == 1 else "pass"), result


@pytest.mark.parametrize("factor", [1, 1.05])
def test_kinks_raise_no_alarm_and_hide_no_fault(factor):
    torch.manual_seed(0)
    model, x = (
        nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.MaxPool1d(2), nn.Linear(16, 1)),
        torch.randn(64, 8),
    )
    model[0].weight.register_hook(lambda g: factor * g)
    assert unsure_and_wrong(check_step(stepping(model, lambda: model(x).abs().mean()), model)) == ["0.weight"] * (
        factor > 1
    )


def test_an_unused_weight_passes_and_one_that_is_cut_off_does_not():
    model, x = nn.ModuleDict({name: nn.Linear(3, 3) for name in ("body", "head", "spare")}), torch.randn(4, 3)
    result = check_step(stepping(model, lambda: model.head(model.body(x).detach()).square().mean()), model)
    assert sorted(unsure_and_wrong(result)) == ["body.bias", "body.weight"] and "gets no gradient" in result.reason


def test_what_cannot_be_judged_is_no_pass():
    model, batches = nn.Linear(3, 1), iter(torch.randn(99, 4, 3))
    x = next(batches)

    def uncleared():
        (loss := model(x).square().mean()).backward()
        return loss

    assert "other gradients" in check_step(uncleared, model).reason
    with torch.autocast("cpu"):
        assert "other gradients" in check_step(uncleared, model).reason
    assert "another loss" in check_step(stepping(model, lambda: model(next(batches)).square().mean()), model).reason
    for loss in (lambda: model(x).sum() * 0, lambda: model(x).sum() + 1e12, lambda: model(x).sum() / 0):
        assert check_step(stepping(model, loss), model).verdict == "inconclusive"


def test_bad_arguments():
    model, loss = network()
    for arguments, words in [
        ((stepping(model, loss), "model"), "torch.nn.Module"),
        ((lambda: loss().backward(), model), "must return this rank's loss"),
        ((stepping(model, loss), model, "0.0.wieght"), "did you mean '0.0.weight'"),
        ((stepping(model, loss), nn.ReLU()), "no weight"),
        ((stepping(model, loss), nn.Linear(2, 2, dtype=torch.cfloat)), "complex"),
    ]:
        with pytest.raises(ValueError, match=words):
            check_step(*arguments)


RANKS = """
import json, os, sys
import torch.distributed as dist
import gradaudit
from tests.data import job

dist.init_process_group("gloo")
for case in sys.argv[1:]:
    model, step = job.build(*case.split())
    calls = []

    def unruly():
        calls.append(1)
        if dist.get_rank() == 1 and len(calls) == 7 and "raises" in case:
            raise KeyError("no such shard")
        if dist.get_rank() == 1 and len(calls) == 7 and "dies" in case:
            os._exit(9)
        return step()

    result = gradaudit.check_step(unruly, model, ["2.*"] * ("tensor" in case.split()))
    others = sorted(name for name, each in result.gradients.items() if each.verdict != "pass")
    print(json.dumps([result.verdict, others, result.reason]))
"""


def on_two_ranks(*cases):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", RANKS, *cases]
    ranks = [subprocess.Popen(command, env=environment(True) | env, **options) for env in environments()]
    try:
        streams = [rank.communicate(timeout=200) for rank in ranks]
        return [(re.sub(r"\[Gloo].*\n", "", out), err) for out, err in streams]  # which PyTorch 2.9 prints
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.slow
def test_every_rank_gets_the_same_verdicts():
    sound = ["ddp", "ddp accumulate autocast", "fsdp", "dtensor", "tensor", "tensor autocast"]
    (first, said), (second, _) = on_two_ranks(*sound, "tensor faulty", "fsdp accumulate faulty", "fsdp half")
    assert first == second
    *passes, unreduced, summed, half = map(json.loads, first.splitlines())
    assert passes == [["pass", [], ""]] * len(sound), said
    assert unreduced[:2] == ["fail", ["0.bias", "0.weight"]] and "all-reduce" in unreduced[2]
    assert len(summed[1]) == 7 and half[0] == "inconclusive"


@pytest.mark.slow
def test_a_rank_that_raises_ends_the_check_on_both():
    (_, first), (_, second) = on_two_ranks("tensor raises")
    assert "rank 1 raised KeyError: 'no such shard'" in first and "KeyError: 'no such shard'" in second


@pytest.mark.slow
def test_a_rank_that_dies_ends_it_too():
    (printed, said), _ = on_two_ranks("ddp dies")
    assert not printed and "RuntimeError" in said
