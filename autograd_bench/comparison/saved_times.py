"""The comparison of two runs by the times that they saved, where their builds cannot take turns."""

from __future__ import annotations

import math
import statistics
from dataclasses import replace
from functools import partial

from autograd_bench.comparison import evidence, hidden_costs
from autograd_bench.comparison.records import ComparedRow, Comparison
from autograd_bench.comparison.rows import Case, decided, describe_unchecked
from autograd_bench.output import conditions
from autograd_bench.plan.case import Row
from autograd_bench.results import classic, likeness
from autograd_bench.results.records import Side, Table
from autograd_bench.stats import drift
from autograd_bench.stats.intervals import Interval
from autograd_bench.stats.verdicts import (
    TABLE_ERROR_RATE,
    Criteria,
    Evidence,
    Reason,
    Timing,
    decide,
)

# The control work moves this much by chance.
_NOTABLE_SHIFT = 0.02


def comparison(before: Side | Table, after: Side | Table, margin: float) -> Comparison:
    """Judge two runs by the times that they saved. Classic tables get ratios and no verdicts."""
    if isinstance(before, Side) and isinstance(after, Side):
        return _of_samples(before, after, margin)
    return _of_means(before, after, margin)


def _of_samples(before: Side, after: Side, margin: float) -> Comparison:
    """Judge each row by the two runs' rounds, allowing for the machine's drift."""
    old, new = ({result.case.row: result for result in run.results} for run in (before, after))
    known = {row: evidence.from_checks(old.get(row), new.get(row)) for row in old | new}
    both = (row for row in old if row in new and evidence.may_be_timed(old[row], new[row]))
    alike = (row for row in both if not likeness.was_redefined(old[row], new[row]))
    timed = [row for row in alike if old[row].rounds and new[row].rounds]
    elsewhere = max(before.rows_elsewhere, after.rows_elsewhere)
    error_rate = TABLE_ERROR_RATE / max(1, len(timed) + elsewhere)
    is_unlike = any(likeness.differences(before, after, likeness.Effect.NO_VERDICT))
    crowded_before, crowded_after, shifts = drift.crowding(before), drift.crowding(after), []
    for row in timed:
        pair, crowding = (old[row], new[row]), abs(crowded_before[row] - crowded_after[row])
        drifted = drift.compare(old[row].rounds, new[row].rounds, error_rate, crowding)
        speedup_by = partial(hidden_costs.speedup_apart, *pair, drifted.speedup, error_rate)
        timing = Timing(
            drifted.speedup,
            tuple(hidden_costs.other_costs(*pair, after.settings, speedup_by)),
            hidden_costs.page_faults(*pair) if after.settings.allocator == "retain" else 0.0,
            obstacle=Reason.UNLIKE_SETTINGS if is_unlike else None,
        )
        known[row] = replace(known[row], timing=timing)
        shifts.append(abs(drifted.shift))
    cases = [Case(row, old.get(row), new.get(row), known[row]) for row in known]
    rows = decided(cases, Criteria(margin, error_rate))
    warnings = [
        *conditions.warnings_of_both(before, after),
        *conditions.unlike_pasts(before, after),
        *describe_unchecked(rows, are_warnings=True),
    ]
    if shifts and (moved := math.expm1(statistics.median(shifts))) > max(margin, _NOTABLE_SHIFT):
        warnings.append(
            f"the machine's speed changed by {moved:.0%} between the runs, and the table allows "
            "for it; autograd-bench ab cancels such drift"
        )
    return Comparison(before, after, rows, margin, warnings, _advice_on_unsure_rows(rows))


def _advice_on_unsure_rows(rows: list[ComparedRow]) -> str | None:
    unsure = [row for row in rows if row.reason in (Reason.FEW_ROUNDS, Reason.WIDE_INTERVAL)]
    if not unsure:
        return None
    reaches = [math.sqrt(row.bounds[1] / row.bounds[0]) - 1 for row in unsure if row.bounds]
    if len(reaches) < len(unsure) / 2:
        return "There are too few rounds for an interval: repeat both runs with --rounds 5 or more."
    return (
        f"The unsure rows could typically hide a change of {statistics.median(reaches):.0%}. Four "
        "times the --rounds would halve that at best; autograd-bench ab decides small changes."
    )


def _of_means(before: Side | Table, after: Side | Table, margin: float) -> Comparison:
    """Give each row the ratio of its means, which is `unsure`, as one side has no samples."""
    old, new = classic.as_table(before), classic.as_table(after)
    results = after.results if isinstance(after, Side) else []
    failures = {
        classic.flat(r.case.row): r.failure for r in results if r.status not in (None, "ok")
    }
    rows = [_row_of_means(row, old, new, failures.get(row)) for row in old.rows | new.rows]
    warnings = [table.note for table in (old, new) if table.note]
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


def _row_of_means(row: Row, before: Table, after: Table, failure: str | None) -> ComparedRow:
    old, new = (_mean(table, row) for table in (before, after))
    known, note = Evidence(), None
    if old and new:
        ratio = Interval(math.log(old / new), math.inf)
        known = Evidence(timing=Timing(ratio, obstacle=Reason.NO_SAMPLES))
    elif old and failure:
        known, note = Evidence(after="failed"), failure
    elif row in before.rows and row in after.rows:
        note = "no time " + ("after" if old else "before" if new else "on either side")
    else:
        known = Evidence(after="absent") if row in before.rows else Evidence("absent")
        note = f"only {'before' if row in before.rows else 'after'}"
    decision = decide(known, Criteria(0, TABLE_ERROR_RATE))
    return ComparedRow(**vars(decision), row=row, before=old, after=new, note=note)


def _mean(table: Table, row: Row) -> float | None:
    moments = table.rows.get(row)
    return None if moments is None or math.isnan(moments.mean) else moments.mean
