"""Replays a saved comparison, to hold its forecasts against what the later rounds really took."""

import copy
import statistics

from autograd_bench.comparison import from_turns
from autograd_bench.engine.schedule import Capacity
from autograd_bench.stats.noise import FEWEST_PARENTS


def under_parents(run, parents):
    """Return a run with only the rounds that were forked from these parents."""
    cut = copy.copy(run)
    cut.sides = list(map(copy.copy, run.sides))
    for side in cut.sides:
        side.results = [copy.copy(result) for result in side.results]
        for result in side.results:
            result.rounds = [round_ for round_ in result.rounds if round_.family in parents]
    return cut


def forecasts(run):
    """After each further two parents that left rows unsure: the forecast, and the real seconds.

    Where the samples end before the promised rows are decided, the real time is only a lower bound.
    Such a forecast counts if that bound already shows it wrong.
    """
    readings, results = run.before.readings, run.after.results
    start_up = statistics.median([r.start_up for r in readings if r.start_up] or [0])
    capacity = Capacity(max(reading.lanes for reading in readings), start_up)
    parents = sorted({round_.family for result in results for round_ in result.rounds})
    counts, pairs = range(FEWEST_PARENTS, len(parents) + 1), []
    tables = {n: from_turns.comparison(under_parents(run, parents[:n]), run.margin) for n in counts}
    unsure = {
        count: {index for index, row in enumerate(table.rows) if row.verdict == "unsure"}
        for count, table in tables.items()
    }
    for start in counts[:-1:2]:
        if not (forecast := tables[start].forecast):
            continue
        waiting, work = set(unsure[start]), 0.0
        for count in range(start + 1, len(parents) + 1):
            rounds = (round_ for index in waiting for round_ in results[index].rounds)
            work += sum(r.elapsed for r in rounds if r.family == parents[count - 1])
            waiting &= unsure[count]
            seconds = capacity.seconds_for(work, count - start)
            if is_met := len(unsure[start] - waiting) >= forecast.rows:
                break
        if is_met or seconds > 2 * forecast.seconds:
            pairs.append([round(forecast.seconds, 1), round(seconds, 1)])
    return pairs
