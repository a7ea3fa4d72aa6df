"""One round of one trial: a warm-up, and then the way of taking turns that suits its calls."""

from __future__ import annotations

import random
import statistics
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench import protocol
from autograd_bench.engine import clocks, turns
from autograd_bench.engine.pool import Lane
from autograd_bench.engine.trials import Trial
from autograd_bench.engine.turns import Pace, Runners
from autograd_bench.plan.metrics import GPU_TIME
from autograd_bench.protocol import Timed
from autograd_bench.results.records import Round

_MOST_SECONDS_TO_WARM_UP, _SECONDS_TOO_LONG_TO_REPEAT = 0.02, 0.5
# Calls that run together are paired in slices of many turns.
_SECONDS_A_SLICE, _FEWEST_SLICES = 0.016, 8


def time_round(lane: Lane, trial: Trial, pace: Pace, index: int) -> list[Round]:
    """Return a round for each of the trial's variants."""
    if lane.one_at_a_time and len(trial.interpreters) > 1:
        return _one_process_at_a_time(lane, trial, pace, index)
    now, runners = lane.pool.launcher.now, Runners(lane, trial)
    began = now()
    lane.launch(trial.interpreters)
    lane.wait_for_start_ups()
    warm_ups = _warm_up(lane, runners, pace)
    preparing = round(now() - began, 4)
    if len(warm_ups) == 1:
        slices, control = turns.alone(runners, pace, warm_ups[0])
        rounds = [replace(*_as_rounds(runners, index, [slices]), control=control)]
    else:
        rounds = _in_turns(runners, pace, warm_ups, index)
    if all(result.launches for result in trial.results) and runners.have_own_workers:
        rounds = _with_gpu_time(runners, rounds, is_the_metric=lane.pool.setup.metric is GPU_TIME)
    elapsed = max(round(now() - began, 4), 1e-4)
    return [replace(round_, elapsed=elapsed, preparing=preparing) for round_ in rounds]


def _with_gpu_time(runners: Runners, rounds: list[Round], is_the_metric: bool) -> list[Round]:
    """Add the GPU's own time to the rounds, or put it in place of the wall clock's."""
    slices = turns.on_the_gpu(runners, min(round_.samples for round_ in rounds))
    per = runners.workers[0].load(runners.trial.job).iterations
    timed = [Round(rounds[0].index, [[x / per for x in part] for part in own]) for own in slices]
    return [
        replace(own if is_the_metric else round_, gpu_seconds=statistics.median(own.seconds))
        for round_, own in zip(rounds, timed, strict=True)
    ]


def _one_process_at_a_time(lane: Lane, trial: Trial, pace: Pace, index: int) -> list[Round]:
    """Time each variant alone, for want of memory. Its round is then a single slice."""
    rounds = {}
    for variant in random.sample(trial.variants, len(trial.variants)):
        (rounds[variant],) = time_round(lane, Trial(trial.job, [variant]), pace, index)
    elapsed = sum(alone.elapsed or 0 for alone in rounds.values())
    preparing = sum(alone.preparing for alone in rounds.values())
    return [
        replace(alone, slices=[alone.seconds], control={}, elapsed=elapsed, preparing=preparing)
        for alone in map(rounds.__getitem__, trial.variants)
    ]


def _warm_up(lane: Lane, runners: Runners, pace: Pace) -> list[Timed]:
    count, slices = len(runners.workers), {}
    seconds = min(pace.seconds / 4, _MOST_SECONDS_TO_WARM_UP)
    for index in random.sample(range(count), count):
        with runners.turn(index) as worker:
            if runners.trial.seconds_a_call > _SECONDS_TOO_LONG_TO_REPEAT:
                key = worker.interpreter, runners.trial.results[index].case
                worker.remote.import_modules(lane.pool.late_imports.get(key, []))
            if pace.spares_first_call:
                worker.remote.time(protocol.Slice(1))
            slices[index] = worker.remote.warm_up(
                seconds, worker.retains_memory, pace.known_seconds
            )
        runners.pause(index)
        runners.cpu = slices[index].last_cpu
    return [slices[index] for index in range(count)]


def _in_turns(runners: Runners, pace: Pace, latest: Sequence[Timed], index: int) -> list[Round]:
    """Time the variants together on one CPU if that misses nothing, and else alternating."""
    if not _can_share_a_cpu(runners, pace, latest):
        return _as_rounds(runners, index, turns.alternate(runners, pace, latest))
    timed = turns.together(runners, pace, latest)
    for runner in range(len(timed)):
        runners.pause(runner)
    # A warm-up misleads where a first call imports a module or waits for the disk.
    pairs = zip(timed, latest, strict=True)
    if pace.known_seconds and not all(clocks.is_computing_alone([t.usage]) for t in timed):
        return _as_rounds(runners, index, turns.alternate(runners, pace, timed))
    if any(turns.BADLY_PLANNED * now.seconds_a_call < then.seconds_a_call for now, then in pairs):
        return _in_turns(runners, pace, timed, index)
    rounds = _as_rounds(runners, index, [[each] for each in timed], shares_a_cpu=True)
    fitting = max(int(timed[0].duration / _SECONDS_A_SLICE), _FEWEST_SLICES)
    count = min(fitting, *(len(each.cpu) for each in timed))
    return [replace(round_, slices=_split(round_.seconds, count)) for round_ in rounds]


def _can_share_a_cpu(runners: Runners, pace: Pace, latest: Sequence[Timed]) -> bool:
    """Tell whether each variant has a process of its own, which only ever computes."""
    trial = runners.trial
    # Rounds say more than a warm-up, and may come from another lane or an earlier command.
    has_only_computed = {round_.clock for round_ in trial.results[0].rounds} == {"cpu"}
    return (
        pace.calls is None
        and runners.have_own_workers
        and all(worker.threads == 1 for worker in runners.workers)
        and not trial.needs_wall_clock
        and all(timed.usage.blocked_seconds is not None for timed in latest)
        and (has_only_computed or all(clocks.is_computing_alone([t.usage]) for t in latest))
    )


def _split(calls: list[float], count: int) -> list[list[float]]:
    ends = [part * len(calls) // count for part in range(count + 1)]
    return [calls[ends[part] : ends[part + 1]] for part in range(count)]


def _as_rounds(
    runners: Runners, index: int, slices: turns.Slices, shares_a_cpu: bool = False
) -> list[Round]:
    """Make each variant's round from its slices, in CPU time where that misses nothing."""
    is_computing = all(clocks.is_computing_alone([t.usage for t in own]) for own in slices)
    runners.trial.needs_wall_clock |= not is_computing
    uses_cpu_time = shares_a_cpu or (is_computing and len(slices) > 1)
    is_threaded = any(worker.threads > 1 for worker in runners.workers)
    per = runners.workers[0].load(runners.trial.job).iterations
    return [clocks.as_round(index, own, uses_cpu_time, is_threaded, per) for own in slices]
