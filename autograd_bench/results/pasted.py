"""Finds classic results in text as people keep it: a table, a comparison, or console output."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from unicodedata import normalize

from autograd_bench.errors import InputError
from autograd_bench.plan.case import Row
from autograd_bench.results.classic import COMPARISON_COLUMNS, FUNC_PREFIX, RESULT_COLUMNS
from autograd_bench.results.records import LONGEST_SECONDS, SHORTEST_SECONDS, Moments, Table

_NUMBER_COLUMNS = {RESULT_COLUMNS: RESULT_COLUMNS[2:], COMPARISON_COLUMNS: COMPARISON_COLUMNS[3:]}
_SPACES = "  "
_DELIMITERS = ("|", "\t", ";", ",", _SPACES)
_LONGEST_LINE = 10_000

_CONSOLE_START = "Results for model "
_CONSOLE_LINE = re.compile(
    rf"{_CONSOLE_START}(\S+) on task (\S+)( using Functorch)?: (\S+)s \(var: ([^\s)]+)\)"
)
_RULE = re.compile(r"[-:=+|\s]*")
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2},\d{3}")


class _BadLine(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


@dataclass(frozen=True)
class _Entry:
    line: int
    row: Row
    numbers: list[str]
    """A mean and a variance for each side."""


@dataclass(frozen=True)
class _Header:
    delimiter: str
    names: list[str]
    number_columns: tuple[str, ...]
    ends_with_pipe: bool


def parse(text: str, name: str) -> list[Table]:
    """Parse a pasted table, or the two tables in a seven-column comparison."""
    lines = [_without_quoting(line) for line in normalize("NFC", text).split("\n")]
    try:
        entries = list(_table_entries(lines)) or list(_console_entries(lines))
        if not entries:
            raise _BadLine(*_why_nothing_was_found(lines))
        return _as_tables(entries)
    except _BadLine as error:
        raise InputError(f"{name}, {error}") from None


def _without_quoting(line: str) -> str:
    return line.replace("\xa0", " ").lstrip("> ").rstrip(" ")


def _split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == "|":
        inner = line.strip().removeprefix("|").removesuffix("|")
        cells = [cell.replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", inner)]
    elif delimiter == _SPACES:
        cells = re.split(r"\s{2,}", line.strip())
    else:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [_without_emphasis(" ".join(cell.split())) for cell in cells]


def _without_emphasis(cell: str) -> str:
    marked = re.fullmatch(r"(\*\*|`|\"|')(.*)\1", cell)
    return marked.group(2).strip() if marked else cell


def _parse_header(line: str) -> _Header | None:
    if "model" not in line.lower() or len(line) > _LONGEST_LINE:
        return None
    for delimiter in _DELIMITERS:
        names = [name.lower() for name in _split_cells(line, delimiter)]
        for columns, number_columns in _NUMBER_COLUMNS.items():
            if all(names.count(column) == 1 for column in columns):
                return _Header(delimiter, names, number_columns, line.rstrip().endswith("|"))
    return None


def _table_entries(lines: list[str]) -> Iterator[_Entry]:
    """Yield the rows under each header of a classic table, and skip any prose."""
    header = None
    # Right under the header, every line with cells has to be a row. After a break, such as a blank
    # line or the end of a code fence, there may be prose, and only what looks like a row counts.
    unbroken = False
    for number, line in enumerate(lines, 1):
        if columns := _parse_header(line):
            header, unbroken = columns, True
            continue
        if header is None:
            continue
        if len(line) > _LONGEST_LINE:
            raise _BadLine(number, f"longer than {_LONGEST_LINE:,} characters")
        cells = _split_cells(line, header.delimiter)
        is_last = number == len(lines)
        if not any(cells):
            unbroken = False
        elif _is_rule(cells):
            continue
        elif _is_meant_as_row(line, cells, header, unbroken, is_last):
            yield _table_entry(number, line, cells, header)
        else:
            unbroken = False


def _is_rule(cells: list[str]) -> bool:
    """Tell whether a line is the dashes under a header.

    A column that was added later may have something else there.
    """
    dashes = sum(bool(cell and _RULE.fullmatch(cell)) for cell in cells)
    return dashes >= min(len(RESULT_COLUMNS), sum(map(bool, cells)))


def _is_meant_as_row(
    line: str, cells: list[str], header: _Header, unbroken: bool, is_last: bool
) -> bool:
    if not unbroken:
        numbers = sum(bool(_NUMBER.fullmatch(cell.replace(",", "."))) for cell in cells)
        return numbers > 0 and len(cells) >= len(RESULT_COLUMNS) - 1
    cut_off_in_its_name = is_last and re.fullmatch(r"\w+", line) is not None
    return line.startswith("|") or sum(map(bool, cells)) > 1 or cut_off_in_its_name


def _table_entry(number: int, line: str, cells: list[str], header: _Header) -> _Entry:
    expected = max(index for index, name in enumerate(header.names, 1) if name)
    if len(cells) < expected:
        raise _BadLine(number, f"the row is cut off: it has {len(cells)} of {expected} cells")
    if any(cells[len(header.names) :]):
        raise _BadLine(number, f"the row has {len(cells)} cells, and the header {expected}")
    if header.ends_with_pipe and not line.rstrip().endswith("|"):
        raise _BadLine(number, "the row is cut off: it lacks its closing |")
    cell = dict(zip(header.names, cells, strict=False))
    if not cell["model"] or not cell["task"]:
        raise _BadLine(number, "the row has no model or no task")
    task = cell["task"].removeprefix(FUNC_PREFIX)
    row = Row(cell["model"], task, "autograd" if task == cell["task"] else "func")
    return _Entry(number, row, [cell[column] for column in header.number_columns])


def _console_entries(lines: list[str]) -> Iterator[_Entry]:
    """Yield an entry for each "Results for model" line, and refuse a damaged one."""
    for number, line in enumerate(lines, 1):
        line = " ".join(line[:_LONGEST_LINE].split())
        matches = list(_CONSOLE_LINE.finditer(line))
        cut_off_early = number == len(lines) and line and _CONSOLE_START.startswith(line)
        if len(matches) < line.count(_CONSOLE_START) or cut_off_early:
            raise _BadLine(number, "the line of results is cut off or altered")
        for match in matches:
            model, task, functorch, *numbers = match.groups()
            yield _Entry(number, Row(model, task, "func" if functorch else "autograd"), numbers)


def _why_nothing_was_found(lines: list[str]) -> tuple[int, str]:
    for number, line in enumerate(lines, 1):
        if _parse_header(line):
            return number, "the table has a header but no rows"
        if "speedup" in line and "verdict" in line:
            return number, "this is a finished comparison; give the two files that it came from"
    return 1, "found neither a table of model, task, mean and var, nor 'Results for model' lines"


def _as_tables(entries: list[_Entry]) -> list[Table]:
    """Return one table for a run's rows, or two for a comparison's."""
    cells = [cell for entry in entries for cell in entry.numbers]
    comma_is_decimal = any("," in c and not _THOUSANDS_OR_DECIMALS.fullmatch(c) for c in cells)
    tables = [Table({}) for _ in entries[0].numbers[::2]]
    first_seen: dict[Row, int] = {}
    for entry in entries:
        if entry.row in first_seen:
            raise _BadLine(
                entry.line, f"{entry.row} is there twice, first on line {first_seen[entry.row]}"
            )
        first_seen[entry.row] = entry.line
        if len(entry.numbers) != 2 * len(tables):
            raise _BadLine(entry.line, "the file holds both a result table and a comparison")
        for table, mean, variance in zip(
            tables, entry.numbers[::2], entry.numbers[1::2], strict=True
        ):
            if mean not in ("None", ""):  # a case on the other side only
                table.rows[entry.row] = _parse_moments(mean, variance, entry.line, comma_is_decimal)
            elif len(tables) == 1:
                raise _BadLine(entry.line, "the row has no mean")
    return tables


def _parse_moments(mean: str, variance: str, line: int, comma_is_decimal: bool) -> Moments:
    parsed = Moments(*(_parse_number(cell, line, comma_is_decimal) for cell in (mean, variance)))
    if parsed.mean < SHORTEST_SECONDS or parsed.mean > LONGEST_SECONDS:
        raise _BadLine(line, f"a mean of {mean} seconds cannot be a call's time")
    return parsed


def _parse_number(cell: str, line: int, comma_is_decimal: bool) -> float:
    if cell.lower() == "nan":
        return math.nan
    if "," in cell and not comma_is_decimal:
        raise _BadLine(line, f"the comma in {cell!r} may mark thousands or decimals; use a point")
    spelled = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(spelled) or math.isinf(float(spelled)):
        raise _BadLine(line, f"expected a number of seconds, 0 or more, but found {cell[:40]!r}")
    return float(spelled)
