"""Replays a saved comparison, to hold its forecasts against what the later rounds really took."""

import copy
import statistics

from autograd_bench.comparison import paired
from autograd_bench.engine.schedule import Capacity


def first_rounds(run, count):
    cut = copy.copy(run)
    cut.sides = list(map(copy.copy, run.sides))
    for side in cut.sides:
        side.results = [copy.copy(result) for result in side.results]
        for result in side.results:
            result.rounds = result.rounds[:count]
    return cut


def _unsure(run, count):
    rows = paired.compare(first_rounds(run, count), run.margin).rows
    return {index for index, row in enumerate(rows) if row.verdict == "unsure"}


def forecasts(run):
    """For each even number of rounds that left rows unsure: the forecast, and the real seconds.

    Where the samples end before the promised rows are decided, the real time is only a lower bound.
    Such a forecast counts if that bound already shows it wrong.
    """
    readings, results = run.before.readings, run.after.results
    start_up = statistics.median([r.start_up for r in readings if r.start_up] or [0])
    capacity = Capacity(max(reading.lanes for reading in readings), start_up)
    most, pairs = max(len(result.rounds) for result in results), []
    unsure = {count: _unsure(run, count) for count in range(4, most + 1)}
    for start in range(4, most, 2):
        if not (forecast := paired.compare(first_rounds(run, start), run.margin).forecast):
            continue
        waiting, work = set(unsure[start]), 0.0
        for count in range(start + 1, most + 1):
            work += sum(r.elapsed for i in waiting for r in results[i].rounds[count - 1 : count])
            waiting &= unsure[count]
            seconds = capacity.seconds_for(work, count - start)
            if is_met := len(unsure[start] - waiting) >= forecast.rows:
                break
        if is_met or seconds > 2 * forecast.seconds:
            pairs.append([round(forecast.seconds, 1), round(seconds, 1)])
    return pairs
