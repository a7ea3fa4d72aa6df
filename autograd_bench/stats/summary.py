"""One case's samples, as a typical figure and its spread."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from autograd_bench.results.records import Result, Round
from autograd_bench.stats.intervals import locate, trimmed


@dataclass(frozen=True)
class Summary:
    """A case's estimate and interval, in the run's metric."""

    typical: float
    by_round: list[float]
    calls: int


def log_time(round_: Round) -> float:
    """Reduce a round to one log time, since its calls all share one process's luck."""
    logs = trimmed([math.log(statistics.median(s)) for s in round_.slices])
    return sum(logs) / len(logs)


def log_times(result: Result) -> list[float]:
    return [log_time(round_) for round_ in result.rounds]


def summarize(result: Result) -> Summary | None:
    """Return a case's typical figure and that of each round, or None if it has none."""
    if not result.is_measured:
        return None
    if result.instructions:
        return Summary(result.instructions, [result.instructions], 1)
    rounds = log_times(result)
    return Summary(
        typical=math.exp(locate(rounds).centre),
        by_round=list(map(math.exp, rounds)),
        calls=sum(len(round_.seconds) for round_ in result.rounds),
    )
