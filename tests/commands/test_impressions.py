"""Help, line breaks and hints, as a newcomer meets them."""

import re
import shlex

import numpy as np
import pytest
import typer

from gradaudit import check
from gradaudit.cli import app
from gradaudit.model.result import Fault
from tests.helpers import normal
from tests.test_reports import result, run, save

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_every_option_and_examples_that_parse(cli, name):
    screen = cli(name, "--help", code=0).stdout
    assert not re.search(r"<\w|\[\[|\w-\n", screen) and max(map(len, screen.splitlines())) <= 80
    flags = [flag for each in COMMANDS[name].params for flag in each.opts if flag.startswith("--")]
    assert [flag for flag in flags if not re.search(rf"^  (-\w, )?{flag}\b", screen, re.MULTILINE)] == []
    assert ("\nOutput:\n" in screen) == (len(flags) >= 8)
    examples = re.findall(rf"^  gradaudit {name} (.*)", screen, re.MULTILINE)
    assert examples and all(COMMANDS[name].make_context(name, shlex.split(each)) for each in examples)


def test_no_summary_is_cut_short(cli):
    assert "..." not in cli("--help", code=0).stdout.partition("Commands:")[2]


@pytest.mark.parametrize("flags", [(), ("-v",)])
@pytest.mark.parametrize("length", [30, 50, 100])
def test_no_name_or_path_is_broken(cli, length, flags):
    op, path = "long-op." + "x" * length, "/some-folder" * 9 + "/ops.py:12"
    failed = result(op, "fail")
    failed.reason, failed.source = f"it is wrong at {path}", path
    screen = cli("report", save(cli, "r.json", run(failed, result(op, number=1), result())), *flags).stdout
    assert screen.count("long-op") == screen.count(op) >= 4
    assert screen.count("/ops.py") == screen.count(path) == 2
    assert all(op in line or path in line for line in screen.splitlines() if len(line) > 80)


def test_max_error_is_the_largest_and_each_fault_of_a_case_is_listed(cli):
    both = result("op", "fail", error=1e-5)
    both.diagnosis.faults = [Fault("x", ["nan"], "x is NaN"), Fault("w", ["sign"], "w is negated")]
    screen = cli("report", save(cli, "r.json", run(both, result(number=1, error=0.25)))).stdout
    assert re.search(r"1 pass, 1 fail +2\.5e-01", screen)
    assert "Fault 2 of 2: op (w), sign" in screen and screen.count("hint for op") == 1


def test_max_error_covers_every_failing_input():
    found = check(np.add, normal(2), normal(2), backward=lambda dy, a, b: (1.5 * dy, 9 * dy))
    assert found.max_error == pytest.approx(8)


@pytest.mark.parametrize("factor", [1.02, 0])
def test_no_hint_offers_to_silence_a_plain_fault(factor):
    (hint,) = check(np.sin, normal(5), backward=lambda dy, x: factor * dy * np.cos(x)).diagnosis.hints
    assert "=" not in hint


def test_a_hint_names_only_what_the_command_takes(cli):
    source = """
        import numpy as np
        import gradaudit

        def rough(dy, x, w):
            return dy * w * (1 + 0.01 * np.sin(40 * x)), dy * x

        def lost(dy, x, w):
            return dy * w, None

        def product(x, w):
            return x * w

        @gradaudit.op(product, backward=lost, dtypes="float64")
        def defined(draw):
            return gradaudit.Args(draw.tensor("x", [5]), draw.tensor("w", [5]))
    """
    cli.write("ops.py", source)

    def hint(*args):
        return cli.results("run", *args, "--cases", 1, "--dtype", "float64", code=1)[0]["diagnosis"]["hints"][0]

    plain = ["ops:product", "--shape", 5, "--shape", 5, "--backward"]
    assert hint(*plain, "ops:rough").endswith("allow that with --rtol")
    assert "wrt" not in hint(*plain, "ops:lost")
    assert hint("ops.py").endswith("wrt=False in its draw")
