import csv
import io
import json
import os
import re
import xml.etree.ElementTree as ET
from dataclasses import replace

import pytest

from gradaudit import reports
from gradaudit.model.case import Case, Source
from gradaudit.model.result import Diagnosis, Entry, HeatMap, Result, Run
from gradaudit.reports import json as stored
from gradaudit.reports.files import require_writable
from gradaudit.support.errors import UsageError
from tests.helpers import ROOT, strict_json

NAMES = ["=1+1", "</script><script>document.title='owned'</script>", "[red]x[/blue]", "a|b\x1b[31m"]


def result(op="op", verdict="pass", number=0, error=1e-7):
    made = Result(verdict=verdict, max_error=error, tolerance=1e-6, reason=f"about {op}")
    if verdict == "fail":
        made.worst = Entry("x", [0], float("nan"), 1.0)
        heat = HeatMap("rows", "columns", [0, 0], [[float("inf"), 2.0, None]], [[1.0, 1.0, None]], 0.1)
        made.diagnosis = Diagnosis(["nan"], [f"hint for {op}"], [made.worst], heat)
    return made.label(Case(op, Source(op), "tensorflow", "float32", number=number))


def run(*results, complete=True, **settings):
    return Run({"device": "cpu"}, settings, list(results), complete)


HOSTILE = run(*(result(name, "fail", error=float("inf")) for name in NAMES), result())


def save(cli, name, content):
    reports.write(content, cli.folder / name)
    return name


def test_json_is_strict_and_reads_back(cli):
    text = reports.render(HOSTILE, "json")
    assert [strict_json(text)["results"][0][key] for key in ("max_error", "op")] == [None, "=1+1"]
    assert reports.render(stored.read(cli.folder / save(cli, "r.json", HOSTILE)), "json") == text


def test_a_file_of_schema_version_1_opens_whole():
    path = ROOT / "tests/data/results-v1.json"
    again = strict_json(reports.render(stored.read(path), "json"))
    for before, after in zip(json.loads(path.read_text())["results"], again["results"], strict=True):
        if diagnosis := before.pop("diagnosis"):
            assert diagnosis.pop("heat_map").items() <= after["diagnosis"]["heat_map"].items()
            assert diagnosis.items() <= after["diagnosis"].items()
        assert before["case"].pop("source").items() <= after["case"]["source"].items()
        assert before.pop("case").items() <= after["case"].items()
        assert before.items() <= after.items()


def test_names_stay_text_in_every_format(cli):
    outputs = [word for name in ("r.csv", "r.xml", "r.md", "r.html") for word in ("--out", name)]
    done = cli(
        "report", save(cli, "r.json", HOSTILE), *outputs, "--format", "table", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert done.returncode == 0
    assert not re.search(r"\| +(tensorflow|torch|jax)$", done.stderr, re.MULTILINE)
    assert "about [red]x[/blue]" in done.stdout
    assert "\x1b" not in done.stdout
    assert "gradaudit replay '[red]x[/blue]' --dtype" in done.stdout
    assert next(csv.DictReader(io.StringIO((cli.folder / "r.csv").read_text())))["op"] == "'=1+1"
    suites = ET.parse(cli.folder / "r.xml").getroot()
    assert [suite.get("name") for suite in suites][:3] == NAMES[:3]
    assert (suites.get("tests"), suites.get("failures")) == ("5", "4")
    table = (cli.folder / "r.md").read_text().partition("###")[0]
    assert "<script>" not in table
    assert r"| a\|b" in table
    assert NAMES[1] not in (cli.folder / "r.html").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (reports.render(HOSTILE, "json")[:500], "cut short"),
        ('{"name": "package"}', "not a gradaudit results file"),
        ("[]", "not a gradaudit results file"),
        ('{"schema_version": 2, "results": []}', "install a newer one"),
        ('{"schema_version": 1, "environment": {}, "settings": {}, "results": [{}]}', "results.0.verdict"),
    ],
    ids=["truncated", "foreign", "list", "newer", "damaged"],
)
def test_a_bad_results_file_gets_a_clear_error(cli, content, message):
    assert message in cli.refusal("report", cli.write("r.json", content))


def test_a_failed_write_keeps_the_earlier_file(cli):
    resource = pytest.importorskip("resource")
    earlier = cli.write("out.html", "earlier")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # noqa: E731
    name = save(cli, "r.json", HOSTILE)
    assert "cannot write out.html" in cli.refusal("report", name, "--out", "out.html", preexec_fn=limit)
    assert earlier.read_text() == "earlier"
    assert sorted(path.name for path in cli.folder.iterdir()) == ["out.html", "r.json"]
    with pytest.raises(UsageError, match="it is a folder"):
        require_writable(cli.folder)


@pytest.mark.parametrize(
    ("before", "after", "code", "heading"),
    [
        ([result()], [result(error=2e-7)], 0, "No regression"),
        ([result()], [result(verdict="fail")], 1, "New failures: 1"),
        ([], [result(verdict="crash")], 1, "New failures: 1"),
        ([], [replace(result(verdict="fail"), known="listed")], 0, "No regression"),
        ([replace(result(verdict="fail"), known="listed")], [result(verdict="fail")], 1, "New failures: 1"),
        ([result(verdict="error")], [result(verdict="fail")], 1, "New failures: 1"),
        ([result(verdict="fail")], [result()], 0, "Fixed: 1"),
        ([result()], [], 1, "Lost cases: 1"),
        ([result()], [result(verdict="unsupported")], 1, "Lost cases: 1"),
        ([result()], [result(error=9e-7)], 1, "Errors that grew: 1"),
    ],
)
def test_diff(cli, before, after, code, heading):
    files = [save(cli, name, run(result("steady"), *rest)) for name, rest in (("a.json", before), ("b.json", after))]
    assert heading in cli("diff", *files, code=code).stdout


def test_a_missing_shard_makes_the_merge_incomplete(cli):
    files = [save(cli, f"{i}.json", run(result(number=i), shard=[i, 3])) for i in (1, 2, 3)]
    assert "incomplete" in cli("report", *files[:2], code=0).stdout
    assert "incomplete" not in cli("report", *files, code=0).stdout
    save(cli, files[2], run(result(number=3), shard=[3, 3], seed=1))
    assert "incomplete" in cli("report", *files, code=0).stdout


def test_one_shard_alone_is_incomplete(cli):
    name = save(cli, "1.json", run(result(), shard=[1, 2]))
    assert "incomplete" in cli("report", name, code=0).stdout
    assert "incomplete" in cli("report", name, "--gate", code=2).stderr


@pytest.mark.parametrize("partial", [run(result(), complete=False), run(result(), shard=[1, 2])], ids=["cut", "shard"])
def test_diff_clears_no_incomplete_file(cli, partial):
    files = save(cli, "whole.json", run(result())), save(cli, "part.json", partial)
    for order in (files, files[::-1]):
        done = cli("diff", *order, code=2)
        assert "regression" not in done.stdout and "part.json is incomplete" in done.stderr


def test_a_long_clean_run_is_short_unless_asked(cli):
    name = save(cli, "r.json", run(*(result(f"op{number}") for number in range(400)), result("lacking", "unsupported")))
    lines = cli("report", name, code=0).stdout.splitlines()
    assert lines[0] == "No gradient checked: lacking" and lines[1].startswith("Verified: op0, op1,")
    assert len(lines) < 15 < 400 < len(cli("report", name, "-v", code=0).stdout.splitlines())


def test_overwriting_keeps_a_files_permissions_and_any_name_that_fits_works(cli):
    name, longest = save(cli, "r.json", HOSTILE), "n" * 250 + ".json"
    cli.write(longest, "earlier").chmod(0o640)
    cli("report", name, "--out", longest, code=0)
    assert (cli.read(longest)["complete"], (cli.folder / longest).stat().st_mode & 0o777) == (True, 0o640)
    assert "too long" in cli.refusal("report", name, "--out", "n" + longest)
    assert "unknown op" in cli.refusal("run", "n" * 300)


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("form", ["table", "json"])
def test_a_closed_pipe_or_a_full_disk_is_no_finding(cli, form):
    def ending(name, stdout):
        process = cli.start("report", name, "--gate", "--format", form, stdout=stdout)
        return process.communicate(timeout=60)[1], process.returncode

    clean, failed = save(cli, "clean.json", run(result())), save(cli, "failed.json", HOSTILE)
    reader, pipe = os.pipe()
    os.close(reader)
    assert [ending(clean, pipe), ending(failed, pipe)] == [("", 0), ("", 1)]
    with open("/dev/full", "w") as full:
        assert ending(clean, full) == ("error: cannot write to stdout: No space left on device\n", 2)


def test_a_stored_result_with_no_cause_keeps_its_meaning(tmp_path):
    results = [
        Result(op="big", verdict="error", reason="memory ran out when 1 EiB more was needed"),
        Result(op="raises", verdict="fail", reason="already at first order, the backward pass raised KeyError"),
        Result(op="fine", verdict="pass"),
    ]
    path = tmp_path / "r.json"
    path.write_text(stored.render(Run({}, {}, results)).replace('"cause": null, ', ""))
    assert [each.cause for each in stored.read(path).results] == ["out-of-memory", "backward-raised", None]
