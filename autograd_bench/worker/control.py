"""Work that no change to torch can touch. When its time moves, the machine has moved."""

from __future__ import annotations

import hashlib
import mmap
import statistics
import time
from typing import Callable

from autograd_bench.worker import timing

_REPEATS = 3
_BLOCK = bytes(range(256)) * 512
_FRESH_BYTES = 2**19
# A shared machine changes pace several times a second, so the control work has to lie close.
_SLICES_A_ROUND = 4


def _interpret() -> None:
    table = {}
    for number in range(1000):
        table[number % 97] = (str(number), [number] * 3)


def _compute() -> None:
    hashlib.blake2b(_BLOCK).digest()


def _touch_fresh_memory() -> None:
    # Mapped directly: through malloc, this would change how the next tensors are allocated.
    with mmap.mmap(-1, _FRESH_BYTES) as pages:
        for _ in range(_FRESH_BYTES // len(_BLOCK)):
            pages.write(_BLOCK)


def _measure() -> dict[str, float]:
    """Seconds for each of the things that a case's time is made of."""
    kinds = {"interpreter": _interpret, "arithmetic": _compute, "memory": _touch_fresh_memory}
    return {
        name: statistics.median(timing.time_calls(work, time.perf_counter_ns, _REPEATS))
        for name, work in kinds.items()
    }


def time_among_control(
    call: Callable[[], object], clock: timing.Clock, calls: int, seconds: float | None
) -> tuple[list[list[float]], dict[str, float]]:
    """Slices of timed calls, and the typical time of the control work around them."""
    estimate = timing.warm_up(call, clock)
    slices: list[list[float]] = []
    controls = [_measure()]
    for slices_left in range(min(calls, _SLICES_A_ROUND), 0, -1):
        timing.rewarm(call, estimate)
        share = None if seconds is None else seconds / slices_left
        slices.append(timing.time_calls(call, clock, calls // slices_left, share))
        controls.append(_measure())
        calls -= len(slices[-1])
        if seconds is not None and (seconds := seconds - sum(slices[-1])) <= 0:
            break
    typical = {kind: statistics.geometric_mean(c[kind] for c in controls) for kind in controls[0]}
    return slices, typical
