"""The classic tool's result table and console lines, exactly as its readers expect them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from autograd_bench import markdown
from autograd_bench.plan.case import Row
from autograd_bench.results.records import Moments, Result, Run, Side, Table

FUNC_PREFIX = "functorch "
RESULT_COLUMNS = ("model", "task", "mean", "var")
COMPARISON_COLUMNS = (
    "model",
    "task",
    "speedup",
    "mean (before)",
    "var (before)",
    "mean (after)",
    "var (after)",
)


def task_label(row: Row) -> str:
    return FUNC_PREFIX + row.task if row.api == "func" else row.task


def moments(result: Result) -> Moments:
    """Return the mean and variance of single calls, or NaN if they failed or are too few."""
    calls = [sample for round_ in result.rounds for sample in round_.seconds]
    if not result.is_timed:
        return Moments(math.nan, math.nan)
    mean = math.fsum(calls) / len(calls)
    squares = math.fsum((sample - mean) ** 2 for sample in calls)
    return Moments(mean, squares / (len(calls) - 1) if len(calls) > 1 else math.nan)


def as_table(side: Side | Table) -> Table:
    """Reduce a run to the classic mean and variance of each case."""
    if isinstance(side, Table):
        return side
    return Table(
        {flat(result.case.row): moments(result) for result in side.results if result.status}
    )


def flat(row: Row) -> Row:
    """Return a row's classic cells, with its point in the model's and no separators in them."""
    return Row(row.flat_subject, row.task, row.api)


def table_text(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return markdown.table(columns, rows) + "\n"


def comparison_cells(old: Moments | None, new: Moments | None, comparable: bool) -> list[object]:
    speedup = old.mean / new.mean if old and new and comparable else None
    return [speedup, *(old or (None, None)), *(new or (None, None))]


def result_text(run: Run) -> str:
    if run.is_paired:
        return _paired_text(run)
    rows = as_table(run.before).rows.items()
    return table_text(RESULT_COLUMNS, ((row.model, task_label(row), *both) for row, both in rows))


def _paired_text(run: Run) -> str:
    old, new = as_table(run.before).rows, as_table(run.after).rows
    lines = (
        [row.model, task_label(row), *comparison_cells(old.get(row), new.get(row), comparable=True)]
        for row in old | new
    )
    return table_text(COMPARISON_COLUMNS, lines)


def console_line(result: Result) -> str:
    case, (mean, variance) = result.case, moments(result)
    api = " using Functorch" if case.api == "func" else ""
    return (
        f"Results for model {case.row.subject} on task {case.task}{api}: {mean}s (var: {variance})"
    )
