"""CSV, in which a user's text does not become a formula."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence

from autograd_bench.markdown import printable
from autograd_bench.results import likeness
from autograd_bench.results.records import Side
from autograd_bench.runs import table as run_text
from autograd_bench.units import assignments

_FORMULA_MARKS = ("=", "+", "-", "@")


def runs_csv(sides: Sequence[Side]) -> str:
    """Return a CSV table with a line for each case of each run."""
    return as_csv(
        [
            row
            | {key: value for key, value in vars(result.case).items() if key not in row}
            | {"parameters": result.case.parameters}
            | {"started": side.started, "torch": side.build.version, "commit": side.build.commit}
            | likeness.conditions_of(side, likeness.Effect.OWN_NAME)
            | {"threads": result.case.threads or side.settings.threads}
            for side in sides
            for row, result in zip(run_text.json_rows(side), side.results, strict=True)
        ]
    )


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0] if rows else ("model", "task", "api"))
    writer.writerows(map(_safe_cell, row.values()) for row in rows)
    return text.getvalue()


def _safe_cell(value: object) -> object:
    """Return a value as a cell that no spreadsheet takes for a formula."""
    if isinstance(value, dict):
        value = assignments(value)
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_MARKS) else text
