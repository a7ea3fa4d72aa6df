"""Opens any result file: the samples where they can be had, or else the classic table."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autograd_bench.errors import InputError
from autograd_bench.results import classic, pasted, samples_file
from autograd_bench.results.records import Run, Side, Table
from autograd_bench.results.text import read_text

# A log may open with a bracket too, as in "[12:00] Results for model".
_OPENS_AS_JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*[\[{])')
# A spreadsheet keeps 15 digits. Two different runs do not agree to 9.
_SAME_MEAN = 1e-9


Content = Run | list[Table]
"""A file's samples, or else the one or two classic tables that it holds."""


def read(path: Path) -> Content:
    """Read a result file: its samples, those beside it if it is a table, or else the table."""
    text = read_text(path)
    if _OPENS_AS_JSON.match(text):
        return samples_file.loads(text, str(path))
    return _samples_if_they_match(pasted.parse(text, str(path)), path)


def read_samples(path: Path) -> Run:
    """Read a file for a use that a classic table will not do for."""
    if isinstance(content := read(path), Run):
        return content
    cause = content[0].note or "keep the .json that a run writes beside its table"
    raise InputError(f"{path} is a classic table, without its samples: {cause}")


def read_one_side(path: Path) -> Side:
    """Read the samples of a lone run, and refuse a comparison or a bare table."""
    if (run := read_samples(path)).is_paired:
        raise holds_both_error(path, run)
    return run.before


def sides_in(content: Content) -> Sequence[Side | Table]:
    return content.sides if isinstance(content, Run) else content


def holds_both_error(name: object, content: Content) -> InputError:
    is_shard = isinstance(content, Run) and content.before.shard
    remedy = "join the shards with autograd-bench merge" if is_shard else "give it alone"
    return InputError(f"{name} holds both sides of a comparison; {remedy}")


def _samples_if_they_match(tables: list[Table], path: Path) -> Content:
    """Return the samples beside a table if they are its own, and else the table."""

    def without(note: str) -> list[Table]:
        return [replace(tables[0], note=note), *tables[1:]]

    beside = samples_file.path_beside(path)
    if beside == path or not beside.is_file():
        return tables
    if not samples_file.is_ours(beside):
        return without(f"{beside.name} is not a result file, so it was not used")
    stored = samples_file.loads(read_text(beside), str(beside))
    expected = [classic.as_table(run) for run in stored.sides[:2]]
    # A statement can hold any markup, which the reader of pasted tables would take out.
    is_as_written = read_text(path) == classic.result_text(stored)
    if not is_as_written and (
        len(tables) != len(expected) or not all(map(_is_part_of, tables, expected))
    ):
        return without(f"{beside.name} is from another run than {path.name}")
    present, whole = len(tables[0].rows), len(expected[0].rows)
    if present < whole:
        raise InputError(
            f"{path}, line {present + 3}: the table is cut off, with {present} of the {whole} "
            f"rows in {beside.name}; give that file instead"
        )
    return stored


def _is_part_of(table: Table, whole: Table) -> bool:
    """Tell whether the table's means are the samples'. A release may spell a row's name anew."""
    means, expected = ([moments.mean for moments in each.rows.values()] for each in (table, whole))
    if (
        len(means) == len(expected)
        and all(map(_is_same_mean, means, expected))
        and any(m > 0 for m in means)
    ):
        return True
    return all(
        row in whole.rows and _is_same_mean(moments.mean, whole.rows[row].mean)
        for row, moments in table.rows.items()
    )


def _is_same_mean(first: float, second: float) -> bool:
    both_missing = math.isnan(first) and math.isnan(second)
    return both_missing or math.isclose(first, second, rel_tol=_SAME_MEAN)
