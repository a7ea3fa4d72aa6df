"""The timed loop."""

from __future__ import annotations

import statistics
import time
from typing import Callable

import torch

from autograd_bench.worker import pages

Clock = Callable[[], int]
"""Reads nanoseconds, once the device has finished all that it was given."""

# Enough for the interpreter to specialize the code, and for the allocator to settle.
_WARM_UP_CALLS = 20
_WARM_UP_SECONDS = 0.02
# Empty caches cost a call about 0.6 ms, which is 1% of this.
_LONGEST_CALL_TO_REWARM = 0.06
_CALLS_A_TURN, _MOST_TURNS = 10, 100


def clock_for(device: torch.device) -> Clock:
    if device.type != "cuda":
        return time.perf_counter_ns

    def synchronized() -> int:
        torch.cuda.synchronize(device)
        return time.perf_counter_ns()

    return synchronized


def time_calls(
    call: Callable[[], object], clock: Clock, calls: int, seconds: float | None = None
) -> list[float]:
    """The seconds of each of `calls` calls, or of fewer once they add up to `seconds`."""
    samples: list[float] = []
    total = 0.0
    while len(samples) < calls and (seconds is None or total < seconds):
        start = clock()
        call()  # the result is freed here, inside the timed region
        elapsed = max(clock() - start, 1) / 1e9
        samples.append(elapsed)
        total += elapsed
    return samples


def in_turns(works: list[Callable[[], object]], clock: Clock, seconds: float) -> list[float]:
    """The typical time of each, from short turns that together last about `seconds`."""
    turns: list[list[float]] = []
    while seconds > 0 and len(turns) < _MOST_TURNS:
        samples = [time_calls(work, clock, _CALLS_A_TURN, _WARM_UP_SECONDS) for work in works]
        seconds -= sum(map(sum, samples))
        turns.append([statistics.median(of_one) for of_one in samples])
    return [statistics.median(of_one) for of_one in zip(*turns)]


def warm_up(call: Callable[[], object], clock: Clock) -> float:
    """Run the call until it is warm, and return roughly the seconds that it takes."""
    samples = time_calls(call, clock, _WARM_UP_CALLS, _WARM_UP_SECONDS)
    pages.make_private()
    return statistics.median_low(samples)


def rewarm(call: Callable[[], object], estimate: float) -> None:
    """Refill the caches after other work, with an untimed call, if a cold one would show."""
    if estimate < _LONGEST_CALL_TO_REWARM:
        call()
