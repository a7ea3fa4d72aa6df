"""The timed loop."""

from __future__ import annotations

import time
from functools import partial
from typing import Callable

from autograd_bench.protocol import Timed
from autograd_bench.worker.device import Device
from autograd_bench.worker.timing import heap, pages, placement
from autograd_bench.worker.timing.usage import Meter

Clock = Callable[[], int]
"""A function that returns the time in nanoseconds."""
Work = Callable[[], object]

# Enough for the interpreter to specialize the code.
_WARM_UP_CALLS = 20


def in_a_row(call: Work, count: int) -> Work:
    """Return a function that makes several calls in a row.

    A statement has a loop of its own, which costs no call of a function.
    """
    if repeat := getattr(call, "repeat", None):
        return partial(repeat, count)

    def calls() -> None:
        for _ in range(count):
            call()

    return calls


def time_calls(
    call: Work,
    clock: Clock,
    calls: int,
    seconds: float | None = None,
    cpu_clock: Clock = time.thread_time_ns,
    reset: Work | None = None,
    after_each: Callable[[float], None] | None = None,
) -> tuple[list[float], list[float]]:
    """Return the wall and CPU time of `calls` calls, or of fewer once they add up to `seconds`."""
    wall: list[float] = []
    cpu: list[float] = []
    total = 0.0
    while len(wall) < calls and (seconds is None or total < seconds):
        if reset:
            reset()
        cpu_start = cpu_clock()
        start = clock()
        call()  # the result is freed here, inside the timed region
        elapsed = clock() - start
        # The CPU clock is read outside the other, so the lesser is free of its cost.
        used = min(cpu_clock() - cpu_start, elapsed)
        wall.append(max(elapsed, 1) / 1e9)
        cpu.append(max(used, 1) / 1e9)
        total += wall[-1]
        if after_each:
            after_each(cpu[-1])
    return wall, cpu


class Timer:
    def __init__(self, device: Device) -> None:
        self._device, self._clock = device, device.clock
        self._meter = Meter(waits_for_a_device=device.is_accelerator)
        self._heap = heap.Heap()

    def time(
        self,
        call: Work,
        calls: int,
        seconds: float | None = None,
        untimed_calls: int = 0,
        block: int = 1,
        shares_the_cpu: bool = False,
    ) -> Timed:
        """Time a slice of calls after some untimed ones, and note what else the thread did."""
        own_reset = getattr(call, "reset", None)
        reset = own_reset and partial(self._meter.leaving_out, own_reset)
        if block > 1:
            call = in_a_row(call, block)
        if self._device.was_emptied:
            untimed_calls, self._device.was_emptied = max(1, untimed_calls), False
        self._meter.start()
        time_calls(call, self._clock, untimed_calls, reset=reset)
        give_way = placement.GivingWay() if shares_the_cpu else None
        wall, cpu = time_calls(call, self._clock, calls, seconds, reset=reset, after_each=give_way)
        usage = self._meter.stop(block * (untimed_calls + len(wall)))
        if block > 1:
            wall, cpu = ([max(round(x / block, 13), 1e-12) for x in own] for own in (wall, cpu))
        return Timed(wall, cpu, usage, placement.current_cpu(), block)

    def warm_up(self, call: Work, seconds: float, retains_memory: bool) -> Timed:
        """Call until the code is warm, then add headroom to the heap and copy library pages."""
        self._meter.forget_other_threads()
        timed = self.time(call, 1)
        # An accelerator's first call loads and tunes its kernels, however long that takes.
        if timed.wall[0] < 2 * seconds or self._device.is_accelerator:
            timed = self.time(call, _WARM_UP_CALLS, seconds)
        if retains_memory:
            self._heap.add_headroom()
        pages.make_private()
        self._meter.forget_other_threads()
        return timed
