"""Every printed replay line gives its case again."""

import shlex
from functools import partial

import pytest

import gradaudit
from gradaudit.commands import flags
from gradaudit.model import prose
from gradaudit.model.case import Case, Source
from gradaudit.model.result import Result
from gradaudit.ops import sampling

OPS = """
    import time, torch, gradaudit

    @gradaudit.op(lambda x, axis: (x * (x.detach() if axis == (0,) else x)).sum(axis), dtypes=["float32", "float64"])
    def summed(draw):
        return gradaudit.Args(draw.tensor("x", (draw.int("n", 2, 3),), 1, 2), draw.choice("axis", [0, (0,)]))

    @gradaudit.op(lambda x: (time.sleep(20), x)[1], dtypes="float32")
    def slow(draw):
        return gradaudit.Args(draw.tensor("x", (draw.int("depth", 1, 2),)))
"""


@pytest.mark.slow
def test_lines_replay_after_another_ops_pin_and_a_timeout_and_flags_change_a_stored_case(cli):
    pytest.importorskip("torch")
    cli.write("ops.py", OPS)
    pins = ["--set", "depth=3", "--set", "axis=(0,)", "--set", "planted=ties"]
    screen = cli(
        "run", "ops.py", *pins, "--cases", 1, "--dtype", "float32", "--timeout", 5, "--out", "r.json", code=1
    ).stdout
    lines = [shlex.split(line)[1:] for line in screen.splitlines() if "gradaudit replay" in line]
    again = [cli.results(*line, code=1)[0] for line in lines[-2:]]
    assert [(result["verdict"], result["params"]) for result in again] == [
        ("fail", {"n": 2, "axis": [0]}),
        ("timeout", {"depth": 3}),
    ]
    (changed,) = cli.results("replay", "r.json", "--dtype", "double", "--case", 5, "--tolerance", 0.01, code=1)
    assert (changed["id"], changed["tolerance"]) == ("summed/float64/reverse/eager/0/5", 0.01)
    assert "gpu:99 is not available" in cli.refusal("replay", "r.json", "--device", "gpu:99")


def test_each_of_some_lookalike_choices_is_pinned_by_its_own_line():
    options = [0, (0,), [0], 0.0, False, "0", None, "None", "", " a", "a", "A", (), lambda: 1, lambda: 2]
    options += [partial(shlex.split, "a"), float("inf")]
    case = Case("op", Source("op"), "torch", "float32")

    def sampled(number=0, **pins):
        numbered = Case("op", Source("op"), "torch", "float32", number=number)
        sample = sampling.sample(lambda draw: gradaudit.Args(draw.choice("it", options)), numbered, pins)
        return sample.args.args[0], sample.ledger.params

    drawn = {id(option): params for option, params in map(sampled, range(200))}
    assert len(drawn) == len(options)
    for identity, params in drawn.items():
        line = prose.replay_line(Result(verdict="fail").label(case), params)
        assert "0x" not in line
        assert id(sampled(**flags.parsed({"set": shlex.split(line)[-1:]})["set"])[0]) == identity, line
