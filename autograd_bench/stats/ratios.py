"""The ratio of two contestants' times, from the rounds in which they took turns."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache

from autograd_bench.results.records import Result, Round
from autograd_bench.stats.intervals import Interval, Location, locate

Slices = Sequence[Sequence[float]]

_COUNTS_REPEAT_WITHIN = 0.001  # `python -m benchmarks.statements` checks this


@lru_cache(maxsize=2**15)  # each look at a table would reduce all of its rounds again
def round_log_ratio(before: Round, after: Round) -> float:
    """Return the log speedup in one round.

    Neighbouring slices meet the machine in the same state. Two such pairs, in opposite orders, make
    an ABBA group, which also cancels a trend and the cost of going first. The middle half of the
    groups is kept: the others met a burst of other work on one side.
    """
    groups = _sorted_abba_log_ratios(before.slices, after.slices)
    cut = (len(groups) + 1) // 4
    return statistics.fmean(groups[cut : len(groups) - cut])


def _sorted_abba_log_ratios(before: Slices, after: Slices) -> list[float]:
    ratios = [
        math.log(sum(old) / len(old) / (sum(new) / len(new)))
        for old, new in zip(before, after, strict=True)
    ]
    return sorted(statistics.fmean(ratios[i : i + 2]) for i in range(0, len(ratios), 2))


def exact_speedup(before: Result, after: Result) -> Interval | None:
    """Return the log speedup between two exact counts.

    Its radius is no estimate, but a bound on how they repeat.
    """
    if not (before.exact_figure and after.exact_figure):
        return None
    return Interval(math.log(before.exact_figure / after.exact_figure), _COUNTS_REPEAT_WITHIN)


def log_ratios(before: Result, after: Result) -> list[float]:
    return [round_log_ratio(*pair) for pair in zip(before.rounds, after.rounds, strict=True)]


def locate_ratio(before: Result, after: Result) -> Location:
    """Estimate the mean log ratio.

    It is not trimmed: pairing has dealt with bursts, and trimming would widen intervals by a fifth.
    """
    return locate(log_ratios(before, after), trimmed_share=0)


def looks_slower(before: Result, after: Result, *, margin: float) -> bool:
    """Guess whether a row is slower. That decides how it is examined, and never its verdict."""
    return bool(before.rounds) and locate_ratio(before, after).centre < -math.log1p(margin)
