"""The ways in which a trial's workers share the machine for one round.

Whoever gets the CPU finds its caches and branch predictor cold, and a first short call takes twice
as long. That cost cancels in a ratio only if the variants' turns last equally long. Turns of one
call each would be quieter, but would read a speedup of 0.5 as 0.67.
"""

from __future__ import annotations

import contextlib
import math
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from autograd_bench import protocol
from autograd_bench.engine import orders
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.pool import Lane
from autograd_bench.engine.trials import Trial, Variant
from autograd_bench.errors import CaseFailure
from autograd_bench.protocol import Timed

Slices = list[list[Timed]]
"""Each variant's slices of calls, in the trial's order."""

# A quick call is timed in blocks of this length, in which reading the clocks costs nothing.
_SECONDS_A_BLOCK = 0.00025
# When sides alternate, a turn has at least this many calls, or whole calls could not even it out.
_SECONDS_A_TURN, _CALLS_A_TURN, _SECONDS_A_LONG_TURN = 0.003, 4, 0.016
_MOST_SAMPLES_A_TURN, _MOST_PASSES, _SLICES_ALONE = 50, 160, 4
_PASSES_ON_A_GPU = 4
BADLY_PLANNED = 4
"""How many times quicker than its warm-up a call may be, before its round is planned anew."""


@dataclass(frozen=True)
class Pace:
    """How long each variant is timed in a round."""

    seconds: float
    least_calls: int = 2
    most_seconds: float = math.inf
    """The least calls are made even if they take longer than `seconds`, up to this."""
    calls: int | None = None
    """An exact number of calls, in place of all the above."""
    spares_first_call: bool = False
    """Whether one call comes before the warm-up, since it may compile or import."""
    known_seconds: float | None = None
    """The length of a call that is too long to gain from a warm-up, and so gets none."""

    def is_reached(self, calls: int, seconds: float) -> bool:
        """Tell whether a round is complete after so many calls, which took so long."""
        if self.calls is not None:
            return calls >= self.calls
        return seconds >= (self.most_seconds if calls < self.least_calls else self.seconds)


class Failed(Exception):
    """A variant failed, and took the trial's round with it."""

    def __init__(self, variant: Variant, failure: CaseFailure) -> None:
        self.variant, self.failure = variant, failure


class Runners:
    """The workers that run one trial in one lane."""

    def __init__(self, lane: Lane, trial: Trial) -> None:
        self.trial = trial
        self.workers = [lane.worker(variant.interpreter) for variant in trial.variants]
        self.have_own_workers = len(trial.interpreters) == len(self.workers)
        self.cpu: int | None = None
        """The CPU of the last call. The next one goes there too, since CPUs differ in speed."""

    @contextlib.contextmanager
    def turn(self, index: int) -> Iterator[Worker]:
        """Give a variant's worker, ready for its call, and charge any failure to it."""
        worker, variant = self.workers[index], self.trial.variants[index]
        try:
            if worker.call is not variant.call:
                worker.choose(self.trial.job, variant.call)
            yield worker
        except CaseFailure as failure:
            raise Failed(variant, failure) from None

    def pause(self, index: int) -> None:
        """Freeze a variant's worker, unless all variants share that worker."""
        if len(self.trial.interpreters) > 1:
            self.workers[index].pause()

    def time_slice(self, index: int, samples: int, block: int) -> Timed:
        """Have one variant time so many blocks of calls, while the others wait."""
        with self.turn(index) as worker:
            timed = worker.remote.time(protocol.Slice(samples, self.cpu, block=block))
        self.pause(index)
        self.cpu = timed.last_cpu
        return timed

    def calls_a_block(self, seconds: float, pace: Pace) -> int:
        """Return how many calls of this length are timed as one sample."""
        loaded = [worker.load(self.trial.job) for worker in self.workers]
        # The classic table of a lone build, or of --num-iters, is about single calls.
        is_classic = len(self.workers) == 1 or pace.calls is not None
        if any(each.needs_single_calls or (is_classic and not each.has_a_loop) for each in loaded):
            return 1
        return math.ceil(_SECONDS_A_BLOCK / seconds)


def alternate(runners: Runners, pace: Pace, warm_ups: Sequence[Timed]) -> Slices:
    """Let the variants take turns of a few milliseconds, each while the others are paused.

    This suits threads, waits and GPUs.
    """
    slices: Slices = [[] for _ in warm_ups]
    lengths = [timed.seconds_a_call for timed in warm_ups]
    samples, spent = 0, 0.0
    for done, order in enumerate(orders.never_twice_in_a_row(len(slices))):
        block = runners.calls_a_block(max(lengths), pace)
        longest = block * max(lengths)
        turn = max(_SECONDS_A_TURN, longest, min(_CALLS_A_TURN * longest, _SECONDS_A_LONG_TURN))
        turn = min(turn, _MOST_SAMPLES_A_TURN * longest)
        # Rounded up or down by chance, so that the turns are equal on average.
        rounding = random.random()
        for index in order:
            own = max(block, runners.calls_a_block(lengths[index], pace) // 2)
            count = max(1, int(turn / (own * lengths[index]) + rounding))
            count = _share_of_fixed_calls(pace, samples, _MOST_PASSES - done) or count
            slices[index].append(runners.time_slice(index, count, own))
        lengths = [statistics.median(timed.seconds_a_call for timed in own[-9:]) for own in slices]
        samples += min(len(own[-1].wall) for own in slices)
        spent += statistics.fmean(own[-1].duration for own in slices)
        if pace.is_reached(samples, spent) or done + 1 == _MOST_PASSES:
            break
    return slices


def _share_of_fixed_calls(pace: Pace, made: int, passes_left: int) -> int | None:
    """Return one slice's share of an exact number of calls, or None if there is no such number."""
    return None if pace.calls is None else max(1, (pace.calls - made) // passes_left)


def together(runners: Runners, pace: Pace, warm_ups: Sequence[Timed]) -> list[Timed]:
    """Run all variants at once on one CPU, until each has used the same CPU time."""
    longest = max(timed.seconds_a_call for timed in warm_ups)
    least = max(1, int(min(pace.least_calls, pace.most_seconds / longest)))
    # First, since asking a worker what it has loaded sets its time limit back.
    blocks = [runners.calls_a_block(timed.seconds_a_call, pace) for timed in warm_ups]
    for worker, timed, block in zip(runners.workers, warm_ups, blocks, strict=True):
        # Each ends at the call that is nearest to the common end.
        seconds = max(pace.seconds, least * longest) - timed.seconds_a_call / 2
        most = max(least, math.ceil(BADLY_PLANNED * seconds / block / timed.seconds_a_call))
        # The limit is for a call, and this is for several that wait for the others' turns.
        worker.allow(worker.setup.timeout + BADLY_PLANNED * len(warm_ups) * (seconds + longest))
        asked = protocol.Slice(most, runners.cpu, True, block, seconds, least)
        worker.send(protocol.Request("time", [asked]))
    received = []
    for index in range(len(warm_ups)):
        with runners.turn(index) as worker:
            received.append(worker.receive())
    return received


def alone(runners: Runners, pace: Pace, warm_up: Timed) -> tuple[list[Timed], dict[str, float]]:
    """Time a lone variant, and return its slices with the seconds of the control work.

    Nobody is there to cancel the machine's drift, so work that does not use torch stands in.
    """

    def time_control() -> dict[str, float]:
        with runners.turn(0) as worker:
            return worker.remote.time_control(runners.cpu)

    slices, controls, samples, spent = [warm_up], [time_control()], 0, 0.0
    for left in range(_SLICES_ALONE, 0, -1):
        length = slices[-1].seconds_a_call
        block = runners.calls_a_block(length, pace)
        count = min(round(pace.seconds / _SLICES_ALONE / block / length), _MOST_SAMPLES_A_TURN)
        count = _share_of_fixed_calls(pace, samples, left) or max(1, count)
        slices.append(runners.time_slice(0, count, block))
        controls.append(time_control())
        samples, spent = samples + count, spent + slices[-1].duration
        if pace.is_reached(samples, spent):
            break
    control = {kind: statistics.geometric_mean(c[kind] for c in controls) for kind in controls[0]}
    return slices[1:], control


def on_the_gpu(runners: Runners, samples: int) -> list[list[list[float]]]:
    """Return each variant's slices of GPU time, from turns under the profiler."""
    slices: list[list[list[float]]] = [[] for _ in runners.workers]
    calls = min(math.ceil(samples / _PASSES_ON_A_GPU), _MOST_SAMPLES_A_TURN // 2)
    for order in islice(orders.never_twice_in_a_row(len(slices)), min(samples, _PASSES_ON_A_GPU)):
        for index in order:
            with runners.turn(index) as worker:
                slices[index].append([max(x, 1e-9) for x in worker.remote.time_on_gpu(calls)])
            runners.pause(index)
    return slices
