"""Opens any result file: the samples where they can be had, or else the classic table."""

from __future__ import annotations

import contextlib
import gc
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from autograd_bench.errors import InputError
from autograd_bench.results import classic, pasted, samples_file
from autograd_bench.results.records import PairedRun, Run, Table
from autograd_bench.results.text import read_text

# A log may open with a bracket too, as in "[12:00] Results for model".
_OPENS_AS_JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*[\[{])')
# A spreadsheet keeps 15 digits. Two different runs do not agree to 9.
_SAME_MEAN = 1e-9


Content = PairedRun | Sequence[Run | Table]
"""A paired run, or else the one side or the two sides that a file holds."""


@contextlib.contextmanager
def without_the_collector() -> Iterator[None]:
    """Large files are millions of objects, and no garbage: the collector would only walk them."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def read(path: Path, with_values: bool = True) -> Content:
    text = read_text(path)
    if _OPENS_AS_JSON.match(text):
        stored = samples_file.loads(text, str(path), with_values)
        return stored if isinstance(stored, PairedRun) else [stored]
    return _with_samples(pasted.parse(text, str(path)), path, with_values)


def read_samples(path: Path) -> Run | PairedRun:
    return samples_in(read(path), path)


def samples_in(content: Content, path: Path) -> Run | PairedRun:
    """For a use that a classic table will not do for."""
    found = content if isinstance(content, PairedRun) else content[0]
    if isinstance(found, Table):
        cause = found.note or "keep the .json that a run writes beside its table"
        raise InputError(f"{path} is a classic table, without its samples: {cause}")
    return found


def _with_samples(tables: list[Table], path: Path, with_values: bool) -> Content:
    def without(note: str) -> list[Table]:
        return [replace(tables[0], note=note), *tables[1:]]

    beside = samples_file.path_beside(path)
    if beside == path or not beside.is_file():
        return tables
    if not samples_file.is_ours(beside):
        return without(f"{beside.name} is not a result file, so it was not used")
    stored = samples_file.loads(read_text(beside), str(beside), with_values)
    expected = [classic.as_table(run) for run in stored.sides[:2]]
    is_as_written = read_text(path) == classic.result_text(
        stored
    )  # a statement can hold any markup
    if not is_as_written and (
        len(tables) != len(expected) or not all(map(_is_part_of, tables, expected))
    ):
        return without(f"{beside.name} is from another run than {path.name}")
    found, whole = len(tables[0].rows), len(expected[0].rows)
    if found < whole:
        raise InputError(
            f"{path}, line {found + 3}: the table is cut off, with {found} of the {whole} rows in "
            f"{beside.name}; give that file instead"
        )
    return stored if isinstance(stored, PairedRun) else [stored]


def _is_part_of(table: Table, whole: Table) -> bool:
    return all(
        row in whole.rows and _same(moments.mean, whole.rows[row].mean)
        for row, moments in table.rows.items()
    )


def _same(first: float, second: float) -> bool:
    both_missing = math.isnan(first) and math.isnan(second)
    return both_missing or math.isclose(first, second, rel_tol=_SAME_MEAN)
