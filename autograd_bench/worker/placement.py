"""Lets two workers that take turns compute on the same CPU.

CPUs of one machine differ from moment to moment, by their clocks and by what runs on their sibling
threads. Pinning would cancel that too, but would also hold a worker on a CPU that turns busy, and
the threads that torch starts later would inherit it.
"""

from __future__ import annotations

import ctypes
import os
import sys

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def current_cpu() -> int | None:
    return int(_LIBC.sched_getcpu()) if _LIBC else None


def move_to(cpu: int | None) -> None:
    """Move this thread there, and leave the scheduler free to move it on."""
    if sys.platform != "linux" or cpu is None or cpu == current_cpu():
        return
    allowed = os.sched_getaffinity(0)
    if cpu in allowed:
        os.sched_setaffinity(0, {cpu})
        os.sched_setaffinity(0, allowed)
