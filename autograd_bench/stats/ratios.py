"""The ratio of two contestants' times, from the rounds in which they took turns."""

from __future__ import annotations

import math
import statistics

from autograd_bench.results.records import Result, Round
from autograd_bench.stats.intervals import Location, locate


def round_log_ratio(before: Round, after: Round) -> float:
    """The log speedup in one round.

    Neighbouring slices meet the machine in the same state. Two such pairs, in opposite orders, make
    an ABBA group, which also cancels a trend and the cost of going first. The middle half of the
    groups is kept: the others met a burst of other work on one side.
    """
    ratios = [
        math.log(sum(old) / len(old) / (sum(new) / len(new)))
        for old, new in zip(before.slices, after.slices, strict=True)
    ]
    groups = sorted(statistics.fmean(ratios[i : i + 2]) for i in range(0, len(ratios), 2))
    cut = (len(groups) + 1) // 4
    return statistics.fmean(groups[cut : len(groups) - cut])


def log_ratios(before: Result, after: Result) -> list[float]:
    return [round_log_ratio(*pair) for pair in zip(before.rounds, after.rounds, strict=True)]


def locate_ratio(before: Result, after: Result) -> Location:
    """Untrimmed: pairing has dealt with bursts, and trimming would widen intervals by a fifth."""
    return locate(log_ratios(before, after), trimmed_share=0)


def looks_slower(before: Result, after: Result, *, margin: float) -> bool:
    """A mere guess, which decides how a case is examined and never its verdict."""
    return bool(before.rounds) and locate_ratio(before, after).centre < -math.log1p(margin)
