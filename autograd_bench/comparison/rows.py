"""Has each row decided, and puts the decision into the figures and words of a table's row."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from autograd_bench.comparison import hidden_costs
from autograd_bench.comparison.records import ComparedRow
from autograd_bench.output.counts import describe_compiling, describe_device
from autograd_bench.plan.case import Row
from autograd_bench.results import likeness
from autograd_bench.results.records import Result
from autograd_bench.stats import values
from autograd_bench.stats.intervals import Location
from autograd_bench.stats.summary import summarize
from autograd_bench.stats.verdicts import Criteria, Decision, Evidence, Reason, decide
from autograd_bench.units import assignments, format_seconds, listed

_NOTES = {
    Reason.FEW_ROUNDS: "too few rounds for an interval",
    Reason.NEAR_THRESHOLD: "too near the threshold to decide",
    Reason.STALLS: "with the rare slow calls counted, {contrary:.2f}x",
    Reason.OTHER_THREADS: "with the CPU time of all threads counted, {contrary:.2f}x",
    Reason.GPU_TIME: "by the GPU's time, {contrary:.2f}x",
    Reason.ALLOCATOR: "{allocation}, and the retaining allocator hides the page faults",
    Reason.FEW_CALLS: "too few calls to rule out the stalls that another row has",
    Reason.SAVED_TIMES: "{contrary:.2f}x by the saved times, which the turns do not show",
    Reason.UNLIKE_SETTINGS: "not judged, as the runs differ in their settings",
    Reason.EDITED_BENCHMARK: "not judged, as the benchmark was edited between the runs",
    Reason.OTHER_API: "not timed, as the other API's values changed",
    Reason.NO_CALLS: "no timed calls",
}


class Case(NamedTuple):
    """One row's results on two sides, and the evidence that they give."""

    row: Row
    before: Result | None
    after: Result | None
    evidence: Evidence


def decided(cases: Sequence[Case], criteria: Criteria) -> list[ComparedRow]:
    """Return the rows of one candidate, each with its verdict."""
    differing = {
        case.row._replace(api="func")
        for case in cases
        if case.evidence.values_differ and case.evidence.before == "ok"
    }
    rows = []
    for case in cases:
        has_values = bool(case.after and case.after.fingerprint)
        is_disputed = has_values and case.row._replace(api="func") in differing
        decision = decide(replace(case.evidence, other_api_differs=is_disputed), criteria)
        rows.append(_in_words(case, decision))
    return rows


def _in_words(case: Case, decision: Decision) -> ComparedRow:
    row, before, after, evidence = case
    summaries = [side and summarize(side) for side in (before, after)]
    old, new = (summary.typical if summary else None for summary in summaries)
    has_run = evidence.before == evidence.after == "ok"
    compared = ComparedRow(**vars(decision), row=row, before=old, after=new, has_run=has_run)
    if not (before and after) or decision.reason is Reason.ONE_SIDE:
        side = "before" if evidence.after == "absent" else "after"
        failure = f"; {after.failure}" if after and after.has_failed else ""
        return replace(compared, note=f"only {side}{failure}")
    compared = replace(compared, note=_note(before, after, decision), summary=after.summary)
    if decision.reason in (Reason.UNLIKE_CASES, Reason.EDITED_BENCHMARK):
        return replace(compared, interval=None)
    compared = replace(
        compared,
        counts=(before.counts, after.counts),
        gpu_seconds=(before.gpu_seconds, after.gpu_seconds),
    )
    if compared.has_run:
        compared = replace(
            compared, modes=_describe_modes(before, after), remark=_remark(before, after)
        )
    if compared.has_run and not evidence.values_differ:
        compared = replace(compared, unchecked=values.why_unchecked(before, after))
    if not ((speedup := decision.speedup) and evidence.timing and old and new):
        return compared
    # Each side's own typical time would carry the machine's drift, and contradict the ratio.
    level = statistics.geometric_mean([old, new])
    location = evidence.timing.typical if isinstance(evidence.timing.typical, Location) else None
    may_hide_stalls = location and decision.verdict in ("same", "faster")
    return replace(
        compared,
        before=before.instructions or level * math.sqrt(speedup),
        after=after.instructions or level / math.sqrt(speedup),
        location=location,
        has_few_calls=bool(may_hide_stalls and hidden_costs.calls_lacking(after)),
    )


def _note(before: Result, after: Result, decision: Decision) -> str | None:
    """Say in a few words why a row has its verdict, where the figures do not show that."""
    reason, allocation = decision.reason, hidden_costs.describe_allocation_change(before, after)
    if reason in _NOTES:
        return _NOTES[reason].format(
            contrary=math.exp(decision.contrary or 0), allocation=allocation
        )
    if reason is Reason.VALUES:
        return values.difference(before, after)
    if reason is Reason.FAILURE:
        return after.failure if decision.verdict == "broken" else f"was {before.failure}"
    if reason is Reason.BASELINE_FAILED:
        return f"the old build passed its check, and then {before.failure}"
    if reason in (Reason.BOTH_FAILED, Reason.UNSUPPORTED):
        return f"{before.status} before; {after.failure}"
    if reason is Reason.NOT_REACHED:
        return f"not reached {'after' if before.status else 'before'}"
    if reason is Reason.UNLIKE_CASES:
        return "; ".join(
            f"{d.name} {_format_setting(d.first)} before, {_format_setting(d.second)} after"
            for d in likeness.case_differences(before, after)
        )
    # Two statements may be meant to differ, so they are still timed.
    if after.case.baseline and values.why_unchecked(before, after) is values.Unchecked.MEANT:
        return "its value is not that of the first"
    is_timed_again = any(round_.allocator for round_ in after.rounds)
    return f"timed under the system's allocator, as {allocation}" if is_timed_again else None


def _describe_modes(before: Result, after: Result) -> str | None:
    """Say which of torch's global modes the two sides had set differently, if any."""
    old, new = before.device_settings, after.device_settings
    changes = (
        f"{name} is now {new.get(name, 'at its default')}"
        + (f", was {old[name]}" if name in old else "")
        for name in old | new
        if old.get(name) != new.get(name)
    )
    return "; ".join(changes) or None


def _remark(before: Result, after: Result) -> str | None:
    compiling = describe_compiling(after) if before.compilations != after.compilations else None
    if compiling and before.compile_seconds:
        compiling += f", was {format_seconds(before.compile_seconds)}"
    remarks = after.remark or before.remark, describe_device(after), compiling
    return "; ".join(filter(None, remarks)) or None


def _format_setting(value: object) -> str:
    if isinstance(value, dict):
        return assignments(value) or "default"
    return str(value or "none")


def describe_unchecked(rows: Sequence[ComparedRow], are_warnings: bool) -> Iterator[str]:
    """Name the rows whose values were not compared: those that are worth a warning, or the rest."""
    for reason in values.Unchecked:
        names = list(dict.fromkeys(str(row.row) for row in rows if row.unchecked is reason))
        if names and reason.is_worth_a_warning == are_warnings:
            yield f"the values of {listed(names)} were not compared, as {reason.value}"
