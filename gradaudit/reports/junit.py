"""JUnit XML: a suite for each op, and a test for each case."""

import io

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from gradaudit.model import prose
from gradaudit.model.result import FINDINGS, Result, Run


def render(run: Run) -> str:
    by_op: dict[str, list[TestCase]] = {}
    for result in run.results:
        by_op.setdefault(result.op, []).append(_case(result, bool(run.settings.get("strict"))))
    if not run.complete:
        unfinished = TestCase("the sweep is complete", "gradaudit")
        unfinished.result = [Error("results are missing: the sweep was interrupted, or lacks a shard")]
        by_op.setdefault("gradaudit", []).append(unfinished)
    document = JUnitXml("gradaudit")
    for op, cases in by_op.items():
        suite = TestSuite(prose.printable(op))
        suite.add_testcases(cases)
        document.append(suite)
    document.update_statistics()
    buffer = io.BytesIO()
    document.write(buffer)
    return buffer.getvalue().decode()


def _case(result: Result, strict: bool) -> TestCase:
    case = TestCase(prose.printable(result.id), prose.printable(result.op), result.seconds)
    if result.verdict != "pass":
        gates = not result.known and (strict or result.verdict in FINDINGS)
        kind = Error if result.verdict == "error" else Failure if gates else Skipped
        outcome = kind(prose.printable(result.known or result.reason), prose.status(result))
        outcome.text = prose.details(result)
        case.result = [outcome]
    elif result.warnings:
        case.system_out = prose.details(result)
    return case
