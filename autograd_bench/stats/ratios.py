"""The ratio of two contestants' times, from the rounds in which they took turns."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from autograd_bench.results.records import Result, Round
from autograd_bench.stats.intervals import Interval, Location, locate

Slices = Sequence[Sequence[float]]

# For normal noise: the range is 1.35 deviations, and the middle half's mean errs by 1.09 of them.
_ERROR_PER_QUARTILE_RANGE = 0.81
_COUNTS_REPEAT_WITHIN = 0.001  # see docs/figures.md


def round_log_ratio(before: Round, after: Round) -> float:
    """The log speedup in one round.

    Neighbouring slices meet the machine in the same state. Two such pairs, in opposite orders, make
    an ABBA group, which also cancels a trend and the cost of going first. The middle half of the
    groups is kept: the others met a burst of other work on one side.
    """
    groups = _sorted_groups(before.slices, after.slices)
    cut = (len(groups) + 1) // 4
    return statistics.fmean(groups[cut : len(groups) - cut])


def slice_noise(before: Slices, after: Slices) -> float:
    """The standard error that the scatter between slices adds to a round's log speedup."""
    groups = _sorted_groups(before, after)
    if len(groups) < 4:
        return math.inf
    low, _, high = statistics.quantiles(groups)
    return _ERROR_PER_QUARTILE_RANGE * (high - low) / math.sqrt(len(groups))


def _sorted_groups(before: Slices, after: Slices) -> list[float]:
    ratios = [
        math.log(sum(old) / len(old) / (sum(new) / len(new)))
        for old, new in zip(before, after, strict=True)
    ]
    return sorted(statistics.fmean(ratios[i : i + 2]) for i in range(0, len(ratios), 2))


def of_instructions(before: Result, after: Result) -> Interval | None:
    """The log speedup by two counts. Its radius is no estimate, but a bound on how they repeat."""
    if not (before.instructions and after.instructions):
        return None
    return Interval(math.log(before.instructions / after.instructions), _COUNTS_REPEAT_WITHIN)


def log_ratios(before: Result, after: Result) -> list[float]:
    return [round_log_ratio(*pair) for pair in zip(before.rounds, after.rounds, strict=True)]


def locate_ratio(before: Result, after: Result) -> Location:
    """Untrimmed: pairing has dealt with bursts, and trimming would widen intervals by a fifth."""
    return locate(log_ratios(before, after), trimmed_share=0)


def looks_same(before: Result, after: Result, *, margin: float) -> bool:
    """A mere guess, like `looks_slower`."""
    return abs(locate_ratio(before, after).centre) < math.log1p(margin)


def looks_slower(before: Result, after: Result, *, margin: float) -> bool:
    """A mere guess, which decides how a case is examined and never its verdict."""
    return bool(before.rounds) and locate_ratio(before, after).centre < -math.log1p(margin)
