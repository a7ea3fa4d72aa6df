"""Compares two runs that were made at different times."""

from __future__ import annotations

import math
import statistics
from dataclasses import replace

from autograd_bench.comparison import pairing
from autograd_bench.comparison.hidden_costs import TimedRow
from autograd_bench.output import conditions
from autograd_bench.plan.case import Row
from autograd_bench.results import classic, likeness
from autograd_bench.results.likeness import Effect
from autograd_bench.results.records import Side, Table
from autograd_bench.stats import drift
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, ComparedRow, Comparison

# The control work moves this much by chance.
_NOTABLE_SHIFT = 0.02


def compare(before: Side | Table, after: Side | Table, margin: float) -> Comparison:
    """Judge two runs by the times that they saved. Classic tables get ratios and no verdicts."""
    likeness.require_one_metric([before, after])
    if isinstance(before, Side) and isinstance(after, Side):
        return _compare_runs(before, after, margin)
    return _compare_means(before, after, margin)


def _compare_runs(before: Side, after: Side, margin: float) -> Comparison:
    """Judge each row by the two runs' rounds, allowing for the machine's drift."""
    old, new = ({result.case.row: result for result in run.results} for run in (before, after))
    settled = {
        row: pairing.without_timing(row, old.get(row), new.get(row), margin) for row in old | new
    }
    elsewhere = max(before.rows_elsewhere, after.rows_elsewhere)
    error_rate = TABLE_ERROR_RATE / max(1, list(settled.values()).count(None) + elsewhere)
    crowded_before, crowded_after = drift.crowding(before), drift.crowding(after)
    timed = {
        row: drift.compare(
            old[row].rounds,
            new[row].rounds,
            error_rate,
            abs(crowded_before[row] - crowded_after[row]),
        )
        for row, compared in settled.items()
        if compared is None
    }
    judged = {
        row: pairing.with_timing(
            timed_row.speedup,
            TimedRow(
                old[row],
                new[row],
                after.settings,
                error_rate,
                margin,
                timed_row.log_times,
                timed_row.speedup.estimate,
            ),
        )
        for row, timed_row in timed.items()
    }
    if unlike := list(likeness.differences(before, after, Effect.NO_VERDICT)):
        judged = {row: _without_verdict(compared, unlike[0]) for row, compared in judged.items()}
    rows = [compared or judged[row] for row, compared in settled.items()]
    rows = pairing.with_blame_on_one_api(rows, after)
    warnings = [
        *conditions.warnings_of_both(before, after),
        *conditions.unlike_pasts(before, after),
    ]
    shifts = [abs(timed_row.shift) for timed_row in timed.values()]
    if shifts and (moved := math.expm1(statistics.median(shifts))) > max(margin, _NOTABLE_SHIFT):
        warnings.append(
            f"the machine's speed changed by {moved:.0%} between the runs, and the table allows "
            "for it; autograd-bench ab cancels such drift"
        )
    return Comparison(before, after, rows, margin, warnings, _advice_on_unsure_rows(rows))


def _without_verdict(compared: ComparedRow, difference: likeness.Difference) -> ComparedRow:
    note = f"not judged, as the runs differ in their {difference.name}"
    return replace(compared, verdict="unsure", bounds=None, note=note, may_yet_be_decided=False)


def _advice_on_unsure_rows(rows: list[ComparedRow]) -> str | None:
    unsure = [row for row in rows if row.verdict == "unsure" and row.may_yet_be_decided]
    if not unsure:
        return None
    reaches = [math.sqrt(row.bounds[1] / row.bounds[0]) - 1 for row in unsure if row.bounds]
    if len(reaches) < len(unsure) / 2:
        return "There are too few rounds for an interval: repeat both runs with --rounds 5 or more."
    return (
        f"The unsure rows could typically hide a change of {statistics.median(reaches):.0%}. Four "
        "times the --rounds would halve that at best; `autograd-bench ab` decides small changes."
    )


def _compare_means(before: Side | Table, after: Side | Table, margin: float) -> Comparison:
    """Give each row the ratio of its means, which is `unsure`, as one side has no samples."""
    old, new = (classic.as_table(s) if isinstance(s, Side) else s for s in (before, after))
    rows = [_row_from_means(row, old, new) for row in old.rows | new.rows]
    warnings = [table.note for table in (old, new) if table.note]
    if isinstance(after, Side):
        failures = {
            classic.flat(r.case.row): pairing.describe_failure(r)
            for r in after.results
            if r.status not in (None, "ok")
        }
        rows = [
            replace(row, verdict="broken", note=failures[row.row])
            if row.before and row.row in failures
            else row
            for row in rows
        ]
    for run in (before, after):
        if isinstance(run, Side):
            sizes = ", ".join(sorted({r.case.size for r in run.results if r.case.size})) or "none"
            warnings.append(
                f"one side has --size {sizes}, and the other does not record its size, device or "
                "threads; the classic tool's tables are of its own, classic-size workloads"
            )
    advice = (
        "A classic table holds one process's numbers, which cannot tell a change from noise, so "
        "each ratio is unsure. For verdicts, keep the .json that a run writes beside its table."
    )
    return Comparison(before, after, rows, margin, warnings, advice)


def _row_from_means(row: Row, before: Table, after: Table) -> ComparedRow:
    old, new = (_mean(table, row) for table in (before, after))
    if old and new:
        return ComparedRow(row, "unsure", old, new, speedup=old / new)
    if row in before.rows and row in after.rows:
        note = "no time " + ("after" if old else "before" if new else "on either side")
    else:
        note = f"only {'before' if row in before.rows else 'after'}"
    return ComparedRow(row, "unpaired", old, new, note=note)


def _mean(table: Table, row: Row) -> float | None:
    moments = table.rows.get(row)
    return None if moments is None or math.isnan(moments.mean) else moments.mean
