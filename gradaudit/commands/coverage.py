"""gradaudit coverage"""

import json

from gradaudit.commands import output, signals
from gradaudit.frameworks.tensorflow import unreached
from gradaudit.ops import imports
from gradaudit.reports import terminal
from gradaudit.sweep import coverage_runs, runners, selection
from gradaudit.sweep.runners.base import Lost
from gradaudit.sweep.settings import Settings


def coverage(settings: Settings) -> int:
    output.require_table_or_json(settings.format)
    needs = imports.Imports(set(), {"tensorflow"})
    try:
        with signals.interruptible(), runners.create(settings, needs, logs=False) as runner:
            what = "reading TensorFlow's gradient registry"
            total = runner.require(what, coverage_runs.registered, None, settings.timeout)
            selected = runner.require("loading the ops", selection.select, settings, settings.timeout)
            ops = [op for op in selected if op.backend == "tensorflow"]
            by_function: dict[str, list[str]] = {}
            for op, ran in runner.map(coverage_runs.measure, ops, settings.timeout):
                for name in set() if isinstance(ran, Lost) else ran & set(total):
                    by_function.setdefault(name, []).append(op.name)
    except signals.Interrupted as signal:
        return signal.code
    missing = {name: unreached.reason(name) for name in total if name not in by_function}
    if settings.format == "json":
        functions = {name: sorted(ops) for name, ops in sorted(by_function.items())}
        found = {"covered": len(functions), "total": len(total), "run_by": functions, "missing": list(missing)}
        output.print_text(json.dumps(found | {"reasons": missing}, indent=2) + "\n")
        return 0
    console = output.console()
    left = {f"Not run ({why}):": [name for name in missing if missing[name] == why] for why in sorted(missing.values())}
    for title, names in {"Run:": sorted(by_function), **left}.items():
        console.print(title, style="bold")
        console.print(terminal.text(", ".join(names) + "\n"))
    console.print(f"{len(ops)} ops run {len(by_function)} of {len(total)} registered gradient functions.", style="bold")
    return 0
