"""Opens any result file: the samples where they can be had, or else the classic table."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path

from autograd_bench.errors import InputError
from autograd_bench.results import classic, pasted, samples_file
from autograd_bench.results.records import Run, Table
from autograd_bench.results.text import read_text

# A log may open with a bracket too, as in "[12:00] Results for model".
_OPENS_AS_JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*[\[{])')
# A spreadsheet keeps 15 digits. Two different runs do not agree to 9.
_SAME_MEAN = 1e-9


def read_sides(path: Path) -> list[Run | Table]:
    """The one run that a file holds, or the before and after of a comparison."""
    text = read_text(path)
    if _OPENS_AS_JSON.match(text):
        return [samples_file.loads(text, str(path))]
    tables = pasted.parse(text, str(path))
    return [*tables] if len(tables) > 1 else [_with_samples(tables[0], path)]


def _with_samples(table: Table, path: Path) -> Run | Table:
    beside = samples_file.path_beside(path)
    if beside == path or not beside.is_file():
        return table
    if not samples_file.is_ours(beside):
        return replace(table, note=f"{beside.name} is not a result file, so it was not used")
    run = samples_file.loads(read_text(beside), str(beside))
    expected = classic.as_table(run).rows
    if not all(
        row in expected and _same(moments.mean, expected[row].mean)
        for row, moments in table.rows.items()
    ):
        return replace(table, note=f"{beside.name} is from another run than {path.name}")
    if len(table.rows) < len(expected):
        raise InputError(
            f"{path}, line {len(table.rows) + 3}: the table is cut off, with {len(table.rows)} of "
            f"the {len(expected)} rows in {beside.name}; give that file instead"
        )
    return run


def _same(first: float, second: float) -> bool:
    both_missing = math.isnan(first) and math.isnan(second)
    return both_missing or math.isclose(first, second, rel_tol=_SAME_MEAN)
