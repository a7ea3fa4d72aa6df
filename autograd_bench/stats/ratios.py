"""The ratio of two variants' times, from the rounds in which they took turns."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache

from autograd_bench.results.records import Result, Round
from autograd_bench.stats.intervals import Interval, Location, locate
from autograd_bench.stats.noise import FEWEST_PARENTS, Sample

RoundPair = tuple[Round, Round]

_COUNTS_REPEAT_WITHIN = 0.001  # `python -m benchmarks.statements` checks this
# The pairs at either end met a burst of other work, or a growing heap, on one side.
_TRIMMED_SHARE, _FEWEST_PAIRS_TO_TRIM = 0.25, 4


@lru_cache(maxsize=2**16)  # each look at a table would reduce all of its rounds again
def reduce_round(before: Round, after: Round) -> Location:
    """Return a round's log speedup: the mean of the middle half of its pairs of slices.

    The two slices of a pair are neighbours, so they meet the machine in the same state.
    """
    ratios = [
        math.log(sum(old) / len(old) / (sum(new) / len(new)))
        for old, new in zip(before.slices, after.slices, strict=True)
    ]
    return locate(ratios, _TRIMMED_SHARE, _FEWEST_PAIRS_TO_TRIM)


def shared_rounds(before: Result, after: Result) -> list[RoundPair]:
    """Return the rounds that judge a candidate, each beside the baseline's.

    Rounds under the system's allocator replace the others, once they are enough for a verdict.
    """
    baseline = {round_.index: round_ for round_ in before.rounds}
    again = [round_ for round_ in after.rounds if round_.allocator]
    first = [round_ for round_ in after.rounds if not round_.allocator]
    is_enough = count_parents(again) >= FEWEST_PARENTS or not first
    return [(baseline[round_.index], round_) for round_ in (again if is_enough else first)]


def count_parents(rounds: Sequence[Round]) -> int:
    return len({round_.family for round_ in rounds})


def samples(before: Result, after: Result) -> list[Sample]:
    """Reduce each round to a sample. The shards of a merged run number their parents alike."""
    return [
        Sample(
            (after.shard, new.family),
            ratio.centre,
            max((new.elapsed or 0) - new.preparing, 1e-4),
            ratio.variance if ratio.count > 1 else 0.0,
            ratio.count - 1,
        )
        for old, new in shared_rounds(before, after)
        for ratio in [reduce_round(old, new)]
    ]


def log_ratios(before: Result, after: Result) -> list[float]:
    """Return the log speedup of each round that judges a candidate."""
    return [reduce_round(*pair).centre for pair in shared_rounds(before, after)]


def exact_speedup(before: Result, after: Result) -> Interval | None:
    """Return the log speedup between two exact counts.

    Its radius is no estimate, but a bound on how they repeat.
    """
    if not (before.instructions and after.instructions):
        return None
    return Interval(math.log(before.instructions / after.instructions), _COUNTS_REPEAT_WITHIN)


def looks_slower(before: Result, after: Result, *, margin: float) -> bool:
    """Guess whether a row is slower. That decides how it is examined, and never its verdict."""
    return bool(after.rounds) and statistics.fmean(log_ratios(before, after)) < -math.log1p(margin)
