"""What the time of a typical call leaves out: rare stalls, other threads, and page faults.

None of these gives a verdict. Each can only withhold one, so they need no share of the error rate.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator
from operator import truediv
from typing import NamedTuple

from autograd_bench.results.records import Result, Round, Settings
from autograd_bench.stats.intervals import Interval, at_one_look, difference, locate
from autograd_bench.stats.ratios import log_ratios
from autograd_bench.stats.verdicts import Verdict, judge
from autograd_bench.units import format_bytes

# Below glibc's least threshold for giving memory back, the two policies do the same.
_LEAST_EXTRA_BYTES, _MUCH_MORE = 2**17, 1.25
# A page fault in a virtual machine can take 10 µs.
_MOST_SECONDS_A_BYTE = 2.5e-9
# A stall on one call in twenty needs that many in one process if it goes by a counter. If it goes
# by chance, three times as many show it 95 times in 100.
CALLS_IN_A_ROW, _CALLS_IN_ALL = 20, 60
# A shared machine's pace changes by less than this factor, and its own stalls cost less than this.
_A_STALL, _NOTABLE_STALLS = 2, 0.02
# Idle OpenMP threads spin for as long as they happen to wait, and that counts as CPU time.
_NOISE_OF_SPINNING_THREADS = 0.1


class Doubt(NamedTuple):
    note: str
    is_final: bool
    """Whether more rounds would leave it standing."""
    suspected: Verdict | None = None
    """The change that the doubt points to. A gate on that verdict fails."""
    is_of_the_allocator: bool = False


class TimedRow(NamedTuple):
    before: Result
    after: Result
    settings: Settings
    """The settings of the candidate's run."""
    error_rate: float
    margin: float
    log_times: list[list[float]]
    """The log time of each round, for the baseline and the candidate."""
    typical: float | None = None
    """The log speedup with the machine's drift taken out, for runs that were made apart."""


def doubt(verdict: Verdict, timed_row: TimedRow) -> Doubt | None:
    """Return the reason, if any, why the verdict on typical calls cannot stand."""
    if verdict == "unsure":
        return None
    return next(_doubts(verdict, timed_row), None)


def _doubts(verdict: Verdict, timed_row: TimedRow) -> Iterator[Doubt]:
    if (timed_row.after.allocator or timed_row.settings.allocator) == "retain":
        yield from _doubts_from_allocation(verdict, timed_row)
    yield from _doubts_from_another_cost(verdict, timed_row, _mean_seconds, "the rare slow calls")
    # With several threads, more CPU time is a fair price for less wall time.
    threads = timed_row.after.case.threads or timed_row.settings.threads
    if verdict == "same" or (verdict == "faster" and threads == 1):
        if any(map(_has_busy_threads, timed_row.before.rounds)):
            timed_row = timed_row._replace(margin=max(timed_row.margin, _NOISE_OF_SPINNING_THREADS))
        yield from _doubts_from_another_cost(
            verdict, timed_row, _cpu_seconds, "the CPU time of all threads"
        )


def _has_busy_threads(round_: Round) -> bool:
    return (round_.cpu_seconds or 0) > _MUCH_MORE * (round_.mean_seconds or math.inf)


def allocation_change(before: Result, after: Result) -> int:
    """Return how many more bytes the later build allocates or holds, if that is notably many."""
    for old, new in (
        (before.allocated_bytes, after.allocated_bytes),
        (before.peak_bytes, after.peak_bytes),
    ):
        if old is not None and new is not None and before.case.device == "cpu":
            less, more = sorted((old, new))
            if more >= max(_MUCH_MORE * less, less + _LEAST_EXTRA_BYTES):
                return new - old
    return 0


def describe_allocation_change(change: int) -> str:
    return f"it allocates {format_bytes(abs(change))} {'more' if change > 0 else 'less'}"


def _doubts_from_allocation(verdict: Verdict, timed_row: TimedRow) -> Iterator[Doubt]:
    """Doubt a verdict that the page faults, which the retaining allocator hides, could change."""
    if not (change := allocation_change(timed_row.before, timed_row.after)):
        return
    speedup = timed_row.typical
    if speedup is None:
        speedup = statistics.fmean(log_ratios(timed_row.before, timed_row.after))
    greater = timed_row.after if change > 0 else timed_row.before
    seconds = statistics.median(greater.rounds[0].seconds)
    hidden = math.copysign(math.log1p(abs(change) * _MOST_SECONDS_A_BYTE / seconds), change)
    if judge(Interval(speedup - hidden, 0), timed_row.margin) != verdict:
        note = describe_allocation_change(change)
        note += ", and the retaining allocator hides the page faults"
        suspected = None if verdict == "same" else verdict
        yield Doubt(note, timed_row.typical is not None, suspected, is_of_the_allocator=True)


def _mean_seconds(round_: Round) -> float | None:
    return round_.mean_seconds or statistics.fmean(round_.seconds)


def _cpu_seconds(round_: Round) -> float | None:
    return round_.cpu_seconds


def _doubts_from_another_cost(
    verdict: Verdict, timed_row: TimedRow, cost_of: Callable[[Round], float | None], what: str
) -> Iterator[Doubt]:
    """Doubt a verdict that another cost of the rounds, such as their mean time, contradicts."""
    sides = timed_row.before, timed_row.after
    costs = [[cost for r in side.rounds if (cost := cost_of(r))] for side in sides]
    if any(len(known) < len(side.rounds) for known, side in zip(costs, sides, strict=True)):
        return
    interval = _interval_on_cost(
        timed_row, *([math.log(cost) for cost in known] for known in costs)
    )
    if (shown := judge(interval, timed_row.margin)) not in ("same", "unsure", verdict):
        yield Doubt(f"with {what} counted, {math.exp(interval.estimate):.2f}x", True, shown)
    # Only these means are free of other load, and so good for more than a test of significance.
    elif all(round_.mean_seconds for side in sides for round_ in side.rounds):
        edge = math.log1p(timed_row.margin)
        for overall in _overall_ratios(timed_row, *costs):
            if (verdict == "same" and abs(overall) > edge) or (verdict == "faster" and overall < 0):
                yield Doubt(f"with {what} counted, {math.exp(overall):.2f}x", is_final=False)


def _overall_ratios(timed_row: TimedRow, old: list[float], new: list[float]) -> Iterator[float]:
    """Return the log speedup of typical calls, plus what the mean costs add to it.

    Within a round, the two share their processes' luck, which so drops out of the addition.
    """
    before, after = timed_row.before, timed_row.after
    if timed_row.typical is not None:
        added = [
            math.log(statistics.fmean(map(truediv, costs, map(math.exp, logs))))
            for costs, logs in zip((old, new), timed_row.log_times, strict=True)
        ]
        yield timed_row.typical + added[0] - added[1]
        return
    typical = log_ratios(before, after)
    # Also of the long rounds alone: a stall that goes by a counter spares the others.
    for least_calls in (1, CALLS_IN_A_ROW):
        rounds = [
            (len(round_.seconds), second / first * math.exp(ratio))
            for round_, first, second, ratio in zip(after.rounds, old, new, typical, strict=True)
            if len(round_.seconds) >= least_calls
        ]
        if rounds:
            all_calls = sum(calls for calls, _ in rounds)
            factor = sum(calls * added for calls, added in rounds) / all_calls
            yield statistics.fmean(typical) - math.log(factor)


def _interval_on_cost(timed_row: TimedRow, old: list[float], new: list[float]) -> Interval:
    if timed_row.typical is not None:
        return difference(locate(old), locate(new), timed_row.error_rate)
    gaps = [first - second for first, second in zip(old, new, strict=True)]
    return at_one_look(locate(gaps, trimmed_share=0), timed_row.error_rate)


def calls_lacking(result: Result) -> int:
    """Return how many more calls it would take to rule out a rare stall.

    Rounds of format version 1 do not record their mean, and keep their verdicts.
    """
    if not any(round_.mean_seconds for round_ in result.rounds):
        return 0
    calls = [len(round_.seconds) for round_ in result.rounds]
    return max(_CALLS_IN_ALL - sum(calls), CALLS_IN_A_ROW if max(calls) < CALLS_IN_A_ROW else 0)


def shows_stalls(before: Result, after: Result, margin: float) -> bool:
    """Tell whether the later build loses notably more time to rare slow calls, in every round.

    A noisy machine stalls both builds, so each round is held against twice the baseline's worst.
    """
    shares = [
        (_share_in_stalls(old), _share_in_stalls(new))
        for old, new in zip(before.rounds, after.rounds, strict=True)
        if len(new.seconds) >= CALLS_IN_A_ROW
    ]
    if len(shares) < _CALLS_IN_ALL // CALLS_IN_A_ROW:
        return False
    old, new = zip(*shares, strict=True)
    return bool(min(new) > 2 * max(old) + max(margin, _NOTABLE_STALLS))


def _share_in_stalls(round_: Round) -> float:
    """Return the share of a round's time that its unusually slow calls added."""
    calls = round_.seconds
    typical = statistics.median(calls)
    return sum(call - typical for call in calls if call > _A_STALL * typical) / sum(calls)
