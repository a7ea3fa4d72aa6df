"""Lets workers that take turns compute on the same CPU.

CPUs of one machine differ from moment to moment, by their clocks and by what runs on their sibling
threads. Pinning would cancel that too, but would also hold a worker on a CPU that turns busy, and
the threads that torch starts later would inherit it.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
from typing import Iterator

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def current_cpu() -> int | None:
    return int(_LIBC.sched_getcpu()) if _LIBC else None


def keep_to(cpus: list[int] | None) -> None:
    """Restrict this process to some CPUs, including the threads that start later."""
    if sys.platform == "linux" and cpus:
        os.sched_setaffinity(0, cpus)


@contextlib.contextmanager
def on(cpu: int | None, stay: bool = False) -> Iterator[None]:
    """Move this thread to a CPU. Unless it is to stay, the scheduler is free to move it on."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux" and cpu is not None and (stay or cpu != current_cpu()):
            allowed = os.sched_getaffinity(0)
            if cpu in allowed:
                os.sched_setaffinity(0, {cpu})
                stack.callback(os.sched_setaffinity, 0, allowed)
            if not stay:
                stack.close()
        _send_other_threads_away()
        yield


def _send_other_threads_away() -> None:
    """Move the other threads off this thread's CPU.

    Threads that wake together often land on one CPU, where one spins until the next tick.
    """
    if sys.platform != "linux":
        return
    for thread in {*map(int, os.listdir("/proc/self/task"))} - {threading.get_native_id()}:
        with contextlib.suppress(OSError):  # it has ended, or may run nowhere else
            allowed = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, allowed - {current_cpu() or 0})
            os.sched_setaffinity(thread, allowed)
