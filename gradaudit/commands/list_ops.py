"""gradaudit list"""

import json

from gradaudit.commands import output
from gradaudit.ops import imports, loading
from gradaudit.reports import screen, terminal
from gradaudit.sweep import runners, selection
from gradaudit.sweep.settings import Settings

_SHORT = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "complex64": "c64",
    "complex128": "c128",
}


def list_ops(settings: Settings) -> int:
    output.require_table_or_json(settings.format)
    if loading.plugins() or any(imports.file_of(spec) or loading.is_callable(spec) for spec in settings.ops):
        # Users' code runs in a worker, which keeps its output and its crashes out of this process.
        with runners.create(settings.updated(jobs=1), imports.Imports(set(), set()), logs=False) as runner:
            ops = runner.require("loading the ops", selection.select, settings, settings.timeout)
    else:
        ops = selection.select(settings)
    if settings.format == "json":
        fields = ("name", "backend", "dtypes", "modes", "tags")
        output.print_text(json.dumps([{field: getattr(op, field) for field in fields} for op in ops], indent=2) + "\n")
        return 0
    table = screen.Table("op", "dtypes", "tags")
    for op in ops:
        table.add_row(terminal.text(op.name), " ".join(_SHORT[d] for d in op.dtypes), terminal.text(" ".join(op.tags)))
    output.console().print(table)
    return 0
