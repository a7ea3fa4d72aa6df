"""Work that no change to torch can touch. When its time moves, the machine has moved."""

from __future__ import annotations

import hashlib
import mmap
import statistics
import time

from autograd_bench.worker.timing import loop

_REPEATS = 3
_BLOCK = bytes(range(256)) * 512
_FRESH_BYTES = 2**19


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


def time_each_kind() -> dict[str, float]:
    """Time the control work, and return the seconds of each of its kinds."""
    kinds = {"interpreter": _interpret, "arithmetic": _compute, "memory": _touch_fresh_memory}
    return {
        name: statistics.median(loop.time_calls(work, time.perf_counter_ns, _REPEATS)[0])
        for name, work in kinds.items()
    }
