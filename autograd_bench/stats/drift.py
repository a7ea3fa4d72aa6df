"""The difference between two runs of a case, allowing for how far the machine itself moved.

Each round holds the time of torch-free control work done among its calls. Within a run, a case's
time follows the control's with some slope, and taking that out removes most of a shared machine's
noise. Between runs the slope is less certain, so the interval widens with the control's shift.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from autograd_bench.grouping import grouped
from autograd_bench.plan.case import Row
from autograd_bench.results.records import Round, Side
from autograd_bench.stats.intervals import Interval, difference, locate, t_quantile
from autograd_bench.stats.summary import log_time

# Torch's work can feel a slow machine somewhat more than the control work does, and never gains.
_STEEPEST_SLOPE = 1.25
# OpenMP threads wait for the slowest among them, so they lose more than their share of the cores.
_CROWDING_FACTOR = 3
# Rounds that run side by side share the memory bus. Each doubling counts as this much other load.
_CROWDING_OF_TWICE_THE_LANES = 1.03


@dataclass(frozen=True)
class Drifted:
    speedup: Interval
    """The interval on the difference of the log times."""
    shift: float
    """The log speedup of the control work."""
    adjusted: list[list[float]]
    """The log time of each side's rounds, at the two runs' middle pace."""


def compare(
    before: Sequence[Round], after: Sequence[Round], error_rate: float, crowding: float
) -> Drifted:
    """Return the interval on the log speedup between two runs, allowing for the machine."""
    kinds = shared_kinds_of_control([*before, *after])
    times = [list(map(log_time, side)) for side in (before, after)]
    controls = [_log_control_times(side, kinds) for side in (before, after)]
    slope, flattest = _slope(controls, times, error_rate)

    usual = statistics.fmean(map(statistics.fmean, controls))
    steady = [_at_pace(usual, slope, *side) for side in zip(controls, times, strict=True)]
    interval = difference(locate(steady[0]), locate(steady[1]), error_rate, fitted=bool(slope))
    shifts = [_log_pace(before, kind) - _log_pace(after, kind) for kind in kinds] or [0.0]
    shift = sum(shifts) / len(shifts)
    # Noise in the control flattens a fitted slope, so any steeper one remains possible.
    doubt = abs(shift) * max(slope - flattest, _STEEPEST_SLOPE - slope)
    # Where one kind moved apart from the others, the case may have followed that kind alone.
    doubt += max(abs(own - shift) for own in shifts)
    doubt += _CROWDING_FACTOR * crowding
    return Drifted(Interval(interval.estimate, interval.radius + doubt), shift, steady)


def _at_pace(usual: float, slope: float, controls: list[float], times: list[float]) -> list[float]:
    return [time - slope * (control - usual) for time, control in zip(times, controls, strict=True)]


def adjusted(rounds: Sequence[Round]) -> list[float]:
    """Return log times that are adjusted to the machine's usual pace.

    Fitted to neighbours, the slope ignores steps.
    """
    times = list(map(log_time, rounds))
    controls = _log_control_times(rounds, shared_kinds_of_control(rounds))
    xs, ys = ([new - old for old, new in pairwise(values)] for values in (controls, times))
    slope = _slope([xs], [ys], error_rate=1)[0] if xs else 0.0
    return _at_pace(statistics.median(controls), slope, controls, times)


def shared_kinds_of_control(rounds: Sequence[Round]) -> list[str]:
    return sorted(set.intersection(*(set(round_.control) for round_ in rounds)))


def _log_control_times(rounds: Sequence[Round], kinds: Sequence[str]) -> list[float]:
    return [sum(_log_pace([r], kind) for kind in kinds) / max(1, len(kinds)) for r in rounds]


def _log_pace(rounds: Sequence[Round], kind: str) -> float:
    return sum(math.log(round_.control[kind]) for round_ in rounds) / len(rounds)


def _slope(
    controls: list[list[float]], times: list[list[float]], error_rate: float
) -> tuple[float, float]:
    """Return the least-squares slope within the runs, and the flattest slope that they allow."""
    xs, ys = (
        [value - middle for side in sides for middle in [statistics.fmean(side)] for value in side]
        for sides in (controls, times)
    )
    spread, freedom = math.fsum(x * x for x in xs), len(xs) - len(controls) - 1
    if freedom < 2 or spread < 1e-12:
        return 0.0, 0.0
    slope = math.fsum(x * y for x, y in zip(xs, ys, strict=True)) / spread
    residue = math.fsum((y - slope * x) ** 2 for x, y in zip(xs, ys, strict=True))
    flattest = slope - t_quantile(freedom, error_rate) * math.sqrt(residue / freedom / spread)
    return min(max(slope, 0.0), _STEEPEST_SLOPE), min(max(flattest, 0.0), _STEEPEST_SLOPE)


def crowding(side: Side) -> dict[Row, float]:
    """Return for each case the log of how much its rounds had to share cores or were throttled.

    The control work is too short to be interrupted often, so it does not show this.
    """
    readings = grouped(side.readings, lambda reading: (reading.model, reading.shard))
    by_case = {}
    for result in side.results:
        row, threads = result.case.row, result.case.threads or side.settings.threads
        shares = [
            max(1.0, (threads * reading.lanes + reading.other_load) / side.machine_of(result).cpus)
            * (1 + reading.throttled_seconds / reading.seconds)
            * _CROWDING_OF_TWICE_THE_LANES ** math.log2(reading.lanes)
            for reading in readings.get((row.subject, result.shard), ())
        ]
        by_case[row] = sum(map(math.log, shares)) / len(shares) if shares else 0.0
    return by_case
