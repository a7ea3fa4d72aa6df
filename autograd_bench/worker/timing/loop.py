"""The timed loop."""

from __future__ import annotations

import sys
import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Mapping, Sequence

from autograd_bench.protocol import Slice, Timed
from autograd_bench.worker.timing import heap, pages, placement
from autograd_bench.worker.timing.usage import Meter

if TYPE_CHECKING:
    from autograd_bench.worker.device import Device

Clock = Callable[[], int]
"""A function that returns the time in nanoseconds."""
Work = Callable[[], object]

# Enough for the interpreter to specialize the code.
_WARM_UP_CALLS = 20
MOST_COMPILING_CALLS = 12
"""Torch gives up on a function after 8 compilations, so a call that goes on does so on purpose."""


def compilations() -> int:
    """Return how many graphs torch.compile has made in this process."""
    utils = sys.modules.get("torch._dynamo.utils")
    return int(utils.counters["stats"]["unique_graphs"]) if utils else 0


@dataclass
class Call:
    """One thing to time, as a subject hands it to the loop."""

    run: Work
    prepare: Work | None = None
    """What has to be done before each sample. Nobody times this."""
    repeat: Callable[[int], object] | None = None
    """A function that makes so many calls in a loop of its own."""
    result: Callable[[Sequence[Any]], object] | None = None
    """A function that makes the call at some inputs for its value, where `run` will not do."""
    leaves: Mapping[str, Any] = field(default_factory=dict)
    """The tensors that may get a gradient, beyond those of the subject's state."""
    seconds: float = 0.0
    """How long it took when it was last made with nothing watching."""
    always_compiles: bool = False

    def get_ready(self) -> None:
        if self.prepare:
            self.prepare()

    def in_a_row(self, count: int) -> Work:
        """Return a function that makes several calls in a row."""
        run = self.run

        def calls() -> None:
            for _ in range(count):
                run()

        return partial(self.repeat, count) if self.repeat else calls


def time_calls(
    call: Work,
    clock: Clock,
    calls: int,
    is_over: Callable[[int], bool] = lambda _made: False,
    cpu_clock: Clock = time.thread_time_ns,
    prepare: Work | None = None,
) -> tuple[list[float], list[float]]:
    """Return the wall and CPU time of `calls` calls, or of as many as make the slice be over."""
    wall: list[float] = []
    cpu: list[float] = []
    while len(wall) < calls and not is_over(len(wall)):
        if prepare:
            prepare()
        cpu_start = cpu_clock()
        start = clock()
        call()  # the result is freed here, inside the timed region
        elapsed = clock() - start
        # The CPU clock is read outside the other, so the lesser is free of its cost.
        used = min(cpu_clock() - cpu_start, elapsed)
        wall.append(max(elapsed, 1) / 1e9)
        cpu.append(max(used, 1) / 1e9)
    return wall, cpu


class Timer:
    def __init__(self, device: Device) -> None:
        self._device, self._meter, self._heap = device, Meter(), heap.Heap()

    def time(self, call: Call, asked: Slice) -> Timed:
        """Time a slice that compiles or imports nothing and opens no GPU, unless all calls do."""
        for _ in range(MOST_COMPILING_CALLS):
            before, timed = self._set_up_so_far(), self.time_once(call, asked)
            if call.always_compiles or self._set_up_so_far() == before:
                return timed
        call.always_compiles = True
        return timed

    def _set_up_so_far(self) -> tuple[int, ...]:
        return compilations(), len(sys.modules), len(self._device.gpus_in_use())

    def time_once(self, call: Call, asked: Slice) -> Timed:
        """Time a slice of calls, or of blocks of calls, and note what else the thread did."""
        block, spent = asked.block, time.thread_time if asked.stay else time.perf_counter
        prepare = partial(self._meter.leaving_out, call.prepare) if call.prepare else None
        work = call.in_a_row(block) if block > 1 else call.run
        clock = self._device.clock
        if self._device.was_emptied:
            self._device.was_emptied = False
            time_calls(work, clock, 1, prepare=call.prepare)
        self._meter.start()
        began, end = time.perf_counter(), spent() + (asked.seconds or 0)

        def is_over(made: int) -> bool:
            return bool(asked.seconds) and made >= asked.least_calls and spent() >= end

        wall, cpu = time_calls(work, clock, asked.calls, is_over, prepare=prepare)
        elapsed = time.perf_counter() - began
        usage = self._meter.stop(block * len(wall))
        if self._device.gpus_in_use():  # a thread that waits for one spins, and seems to compute
            usage = replace(usage, blocked_seconds=None)
        if block > 1:
            wall, cpu = ([max(round(x / block, 13), 1e-12) for x in own] for own in (wall, cpu))
        call.seconds = wall[-1]
        duration = max(elapsed - usage.queued_seconds, usage.seconds, 1e-9)
        return Timed(wall, cpu, usage, placement.current_cpu(), duration)

    def warm_up(
        self, call: Call, seconds: float, retains_memory: bool, known: float | None
    ) -> Timed:
        """Call for so long after the first call, then grow the heap and copy library pages.

        A call whose length is `known` is too long to gain from that, and none is made.
        """
        self._meter.forget_other_threads()
        if known:
            self._meter.start()
            usage = replace(self._meter.stop(1), other_threads_seconds=0.0)
            return Timed([known], [known], usage, placement.current_cpu(), known)
        timed = self.time(call, Slice(1))
        # An accelerator's first call loads and tunes its kernels, however long that takes.
        if timed.wall[0] < 2 * seconds or self._device.gpus_in_use():
            timed = self.time(call, Slice(_WARM_UP_CALLS, seconds=seconds))
        if retains_memory:
            self._heap.add_headroom()
        pages.make_private()
        self._meter.forget_other_threads()
        return timed
