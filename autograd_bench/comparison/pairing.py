"""Turns a case's two results into a row: by their times where they can be compared."""

from __future__ import annotations

import math
import statistics
from dataclasses import replace

from autograd_bench.comparison import hidden_costs
from autograd_bench.comparison.hidden_costs import TimedRow
from autograd_bench.plan.case import Row
from autograd_bench.plan.operators import NOT_LISTED
from autograd_bench.results import likeness
from autograd_bench.results.records import Result, Side
from autograd_bench.stats import ratios, values
from autograd_bench.stats.intervals import Interval, locate
from autograd_bench.stats.summary import summarize
from autograd_bench.stats.verdicts import ComparedRow, Verdict, bounds, judge

NO_TIMED_CALLS = "no timed calls"


def without_timing(
    row: Row, before: Result | None, after: Result | None, margin: float
) -> ComparedRow | None:
    """Return the compared row if its verdict does not depend on times, or else None."""
    if outcome := _verdict_without_times(before, after):
        verdict, note = outcome
        compared = ComparedRow(
            row, verdict, _typical_figure(before), _typical_figure(after), note=note
        )
        if before and after:
            is_unsupported = before.status == after.status == "unsupported"
            compared = replace(compared, is_unsupported=is_unsupported, summary=after.summary)
        if before and after and not _describe_case_differences(before, after):
            return replace(compared, counts=(before.counts, after.counts))
        return compared
    assert before and after
    if not (interval := ratios.exact_speedup(before, after)):
        return None
    verdict = judge(interval, margin)
    return ComparedRow(
        row,
        verdict,
        before.exact_figure,
        after.exact_figure,
        math.exp(interval.estimate),
        bounds(interval),
        "too near the threshold to decide"
        if verdict == "unsure"
        else _note_on_other_values(before, after),
        (before.counts, after.counts),
        may_yet_be_decided=verdict != "unsure",
        summary=after.summary,
        values_agree=values.agree(before, after),
    )


def _note_on_other_values(before: Result, after: Result) -> str | None:
    """Describe how the two sides' values differ.

    Two statements may be meant to differ, so they are still timed.
    """
    gives_tensors = all(side.fingerprint and side.fingerprint.tensors for side in (before, after))
    if after.case.baseline and gives_tensors and values.apparent_difference(before, after):
        return "its value is not the first statement's"
    return None


def with_timing(speedup: Interval, timed_row: TimedRow) -> ComparedRow:
    """Return the compared row, given an interval on the log speedup of typical calls."""
    before, after, verdict = timed_row.before, timed_row.after, judge(speedup, timed_row.margin)
    doubt = hidden_costs.doubt(verdict, timed_row)
    # Each side's own typical time would carry the machine's drift, and contradict the ratio.
    level = statistics.fmean(locate(logs).centre for logs in timed_row.log_times)
    return ComparedRow(
        before.case.row,
        "unsure" if doubt else verdict,
        math.exp(level + speedup.estimate / 2),
        math.exp(level - speedup.estimate / 2),
        speedup=math.exp(speedup.estimate),
        bounds=bounds(speedup),
        note=doubt.note if doubt else _note_on_other_values(before, after),
        counts=(before.counts, after.counts),
        suspected=doubt.suspected if doubt else None,
        summary=after.summary,
        may_yet_be_decided=not (doubt and doubt.is_final),
        values_agree=values.agree(before, after),
    )


def may_be_timed(before: Result, after: Result) -> bool:
    """Tell whether the row's verdict still depends on its times."""
    may_both_run = {before.status, after.status} <= {None, "ok"}
    return (
        may_both_run
        and not _describe_case_differences(before, after)
        and not values.difference(before, after)
    )


def with_blame_on_one_api(rows: list[ComparedRow], after: Side) -> list[ComparedRow]:
    """Mark as unpaired the rows that are wrong only because of the other API.

    When two APIs disagree both are `wrong`. If just one of them differs, only it is to blame.
    """
    differing = {row.row._replace(api="func") for row in rows if row.verdict == "differs"}
    in_dispute = {r.case.row for r in after.results if r.status == "wrong" and r.fingerprint}
    return [
        replace(row, verdict="unpaired", note="not timed, as the other API's values changed")
        if row.verdict == "broken"
        and row.row in in_dispute
        and row.row._replace(api="func") in differing
        else row
        for row in rows
    ]


def _typical_figure(result: Result | None) -> float | None:
    summary = summarize(result) if result else None
    return summary.typical if summary else None


def _verdict_without_times(
    before: Result | None, after: Result | None
) -> tuple[Verdict, str] | None:
    """Return the verdict and note of a row that failed, differs or lacks a side, if it does."""
    before, after = (r if r and r.message != NOT_LISTED else None for r in (before, after))
    if before is None or after is None:
        return "unpaired", f"only {'before' if before else 'after'}"
    if unlike := _describe_case_differences(before, after):
        return "unpaired", unlike
    if before.status is None or after.status is None:
        return "unpaired", f"not reached {'after' if before.status else 'before'}"
    if before.status == "ok" and (difference := values.difference(before, after)):
        return "differs", difference
    if before.status == after.status == "ok":
        return None if before.is_measured and after.is_measured else ("unpaired", NO_TIMED_CALLS)
    if before.status == "ok":
        return "broken", describe_failure(after)
    if after.status == "ok":
        return "fixed", f"was {describe_failure(before)}"
    return "unpaired", f"{before.status} before; {describe_failure(after)}"


def describe_failure(result: Result) -> str:
    return f"{result.status}: {result.message}"


def _describe_case_differences(before: Result, after: Result) -> str | None:
    differences = [
        f"{d.name} {_format_setting(d.first)} before, {_format_setting(d.second)} after"
        for d in likeness.case_differences(before, after)
    ]
    return "; ".join(differences) or None


def _format_setting(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={setting}" for name, setting in value.items()) or "default"
    return str(value or "none")
