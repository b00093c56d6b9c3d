"""A row for each result."""

from typing import Any

import pandas as pd

from gradaudit.model.result import Run
from gradaudit.reports.json import encode

_COLUMNS = (
    *("id", "op", "backend", "dtype", "mode", "execution", "device", "seed", "shapes", "params", "planted"),
    *("verdict", "reason", "max_error", "tolerance", "oracle", "method", "judged", "entries"),
    *("seconds", "forward_seconds", "backward_seconds", "known"),
)
_WORST = ("input", "index", "output", "output_index", "theoretical", "numerical")


def render(run: Run) -> str:
    rows = [
        [_cell(getattr(result, name)) for name in _COLUMNS]
        + [_cell(getattr(result.worst, name, None)) for name in _WORST]
        + [run.complete, _cell(result.warnings), _cell(result.gradients), _cell(result.source), result.cause]
        for result in run.results
    ]
    columns = [*_COLUMNS, *(f"worst_{name}" for name in _WORST), "complete", "warnings", "gradients", "source", "cause"]
    return pd.DataFrame(rows, columns=columns).to_csv(index=False, lineterminator="\n")


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return encode(value, ensure_ascii=False)
    # A spreadsheet would run these as formulas.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
