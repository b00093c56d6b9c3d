"""The faults of data/loops.py, and what `gradaudit locate` must say of each on any device."""

import pytest

from tests.helpers import ROOT, strict_json

LOOPS = (ROOT / "tests/data/loops.py").read_text(encoding="utf-8")


def at(words):
    return f"loops.py:{next(number for number, line in enumerate(LOOPS.splitlines(), 1) if words in line)}"


each_fault = pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("gan", [], "Cube"),
        ("gan", ["--step", "3"], "Cube"),
        ("accumulation", [], "Cube"),
        ("own_loss", [], at("# the stop")),
        ("teacher", [], at("first(X).detach()")),
        ("features", [], at("# without gradients")),
        ("relay", [], "first.weight, first.bias, and no gradient"),
        ("no_gradient", [], at("use_reentrant=FAULTY")),
        ("late_binding", [], f"checkpoint at {at('noqa: B023')}"),
        ("compiler", [], f"torch.compile at {at('forward(X)')}"),
        ("new_head", [], "no optimiser holds 1.weight"),
        ("penalty", [], "Sine"),
        ("uncleared", ["--step", "2"], "first.weight, first.bias were not cleared"),
        ("late_nan", ["--step", "nonfinite"], at("# the root")),
        ("scaled", ["--step", " Non-Finite"], "SqrtBackward"),
    ],
)


def assert_named(cli, name, flags, words, *more, **options):
    def results(*form, code):
        command = ["locate", cli.write("loops.py", LOOPS).name, *flags, "--format", "json", "--", name, *form, *more]
        return strict_json(cli(*command, code=code, extras=True, **options).stdout)["results"]

    sound = results(code=0)
    assert {result["verdict"] for result in sound} == {"pass"}
    (failure,) = (result for result in results("faulty", code=1) if result["verdict"] != "pass")
    assert words in " ".join(str(failure[key]) for key in ("op", "source", "reason"))
    return sound
