"""What the time of a typical call leaves out: rare stalls, the GPU, other threads, page faults."""

from __future__ import annotations

import math
import operator
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from autograd_bench.grouping import grouped
from autograd_bench.results.records import Result, Round, Settings
from autograd_bench.stats.intervals import Interval, at_one_look, difference, locate
from autograd_bench.stats.ratios import RoundPair, reduce_round
from autograd_bench.stats.summary import log_time
from autograd_bench.stats.verdicts import OtherCost, Reason
from autograd_bench.units import format_bytes

Cost = Callable[[Round], float]
"""A function that gives the log of a round's cost for one call."""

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


def other_costs(
    before: Result, after: Result, settings: Settings, speedup_by: Callable[[Cost], Interval]
) -> Iterator[OtherCost]:
    """Yield the speedups in the mean of all calls, the GPU's time, and all threads' CPU time."""
    rounds = [*before.rounds, *after.rounds]
    if all(round_.mean_seconds for round_ in rounds):
        yield OtherCost(Reason.STALLS, speedup_by(lambda r: math.log(r.mean_seconds or 0)))
    if all(round_.gpu_seconds for round_ in rounds):
        on_the_gpu = speedup_by(lambda r: math.log(r.gpu_seconds or 0))
        yield OtherCost(Reason.GPU_TIME, on_the_gpu, is_independent=True)
    if all(round_.cpu_seconds for round_ in rounds):
        yield OtherCost(
            Reason.OTHER_THREADS,
            speedup_by(lambda r: math.log(r.cpu_seconds or 0)),
            _NOISE_OF_SPINNING_THREADS * any(map(_has_busy_threads, before.rounds)),
            # With several threads, more CPU time is a fair price for less wall time.
            counts_against_faster=(after.case.threads or settings.threads) == 1,
        )


def _has_busy_threads(round_: Round) -> bool:
    return (round_.cpu_seconds or 0) > _MUCH_MORE * (round_.mean_seconds or math.inf)


def speedup_in_turns(
    rounds: Sequence[RoundPair], typical: float, error_rate: float, cost: Cost
) -> Interval:
    """Return the log speedup of typical calls, plus what another cost adds to it in the rounds.

    Within a round, the two share their processes' luck, which so drops out of the addition.
    """
    by_parent = grouped(rounds, lambda pair: pair[1].family).values()
    means = [statistics.fmean(cost(old) - cost(new) for old, new in own) for own in by_parent]
    gaps = locate(means, trimmed_share=0)

    def added_in(some: Sequence[RoundPair]) -> float:
        factors = [
            math.exp(cost(new) - cost(old) + reduce_round(old, new).centre) for old, new in some
        ]
        weights = [new.samples for _, new in some]
        return math.log(sum(map(operator.mul, factors, weights)) / sum(weights))

    # A stall that goes by a counter spares the short rounds, and one by chance may be in any.
    long = [pair for pair in rounds if pair[1].samples >= CALLS_IN_A_ROW] or rounds
    added = max(added_in(long), added_in(rounds), key=abs)
    # One freak call can move that mean anywhere, so only the parents' agreement shows a change.
    radius = at_one_look(gaps, error_rate).radius + abs(typical - added - gaps.centre)
    return Interval(typical - added, radius)


def speedup_apart(
    before: Result, after: Result, typical: Interval, error_rate: float, cost: Cost
) -> Interval:
    """Return the log speedup of typical calls between two runs, plus what another cost adds."""
    excesses = [[cost(r) - log_time(r) for r in side.rounds] for side in (before, after)]
    old, new = (math.log(statistics.fmean(map(math.exp, own))) for own in excesses)
    radius = difference(locate(excesses[0]), locate(excesses[1]), error_rate).radius
    return Interval(typical.estimate + old - new, max(typical.radius, radius))


def allocation_change(before: Result, after: Result) -> int:
    """Return how many more bytes the later build allocates or holds, if that is notably many."""
    for old, new in (
        (before.allocated_bytes, after.allocated_bytes),
        (before.peak_bytes, after.peak_bytes),
    ):
        if old is not None and new is not None and not before.uses_a_gpu:
            less, more = sorted((old, new))
            if more >= max(_MUCH_MORE * less, less + _LEAST_EXTRA_BYTES):
                return new - old
    return 0


def describe_allocation_change(before: Result, after: Result) -> str:
    change = allocation_change(before, after)
    return f"it allocates {format_bytes(abs(change))} {'more' if change > 0 else 'less'}"


def page_faults(before: Result, after: Result) -> float:
    """Return the most that page faults could add to a log speedup, were the memory given back."""
    if not (change := allocation_change(before, after)):
        return 0.0
    seconds = statistics.median((after if change > 0 else before).rounds[0].seconds)
    return -math.copysign(math.log1p(abs(change) * _MOST_SECONDS_A_BYTE / seconds), change)


def calls_lacking(result: Result) -> int:
    """Return how many more calls it would take to rule out a rare stall."""
    calls = [round_.samples for round_ in result.rounds]
    return max(_CALLS_IN_ALL - sum(calls), CALLS_IN_A_ROW if max(calls) < CALLS_IN_A_ROW else 0)


def shows_stalls(rounds: Sequence[RoundPair], margin: float) -> bool:
    """Tell whether the later build loses notably more time to rare slow calls, in every round.

    A noisy machine stalls both builds, so each round is held against twice the baseline's worst.
    """
    long = [pair for pair in rounds if pair[1].samples >= CALLS_IN_A_ROW]
    if len(long) < _CALLS_IN_ALL // CALLS_IN_A_ROW:
        return False
    least = 2 * max(_share_in_stalls(old) for old, _ in long) + max(margin, _NOTABLE_STALLS)
    return all(_share_in_stalls(new) > least for _, new in long)


@lru_cache(maxsize=2**16)
def _share_in_stalls(round_: Round) -> float:
    """Return the share of a round's time that its unusually slow calls added."""
    calls = round_.seconds
    typical = statistics.median(calls)
    return sum(call - typical for call in calls if call > _A_STALL * typical) / sum(calls)
