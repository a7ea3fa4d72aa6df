"""One case's samples, as a time and a spread."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from autograd_bench.results.records import Result, Round
from autograd_bench.stats.intervals import locate, trimmed


@dataclass(frozen=True)
class Summary:
    seconds: float
    fastest_round: float
    slowest_round: float
    calls: int


def log_time(round_: Round) -> float:
    """A round's calls share one process's luck, so together they give one number."""
    return statistics.fmean(trimmed([math.log(statistics.median(s)) for s in round_.slices]))


def log_times(result: Result) -> list[float]:
    return [log_time(round_) for round_ in result.rounds]


def summarize(result: Result) -> Summary | None:
    if not result.is_timed:
        return None
    rounds = log_times(result)
    return Summary(
        seconds=math.exp(locate(rounds).centre),
        fastest_round=math.exp(min(rounds)),
        slowest_round=math.exp(max(rounds)),
        calls=sum(len(round_.seconds) for round_ in result.rounds),
    )
