"""Where a stretch of wall time went: to this thread, to other processes, or to waiting.

A thread that never blocks loses wall time only while another process has its CPU. Its CPU time is
then what the wall clock would show on an idle machine. Only Linux tells enough to know that.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from typing import Callable, NamedTuple

from autograd_bench.protocol import Usage

if sys.platform == "linux":
    import resource


class _Counters(NamedTuple):
    wall: float
    cpu: float
    queued: float = 0.0
    """The time for which the thread was ready to run while something else had the CPU."""
    sleeps: float = 0


class Meter:
    """A meter of the time that the thread that creates it runs, sleeps and waits."""

    def __init__(self) -> None:
        self._statistics = _open_scheduler_statistics()
        self._others: set[str] = set()
        self.forget_other_threads()

    def forget_other_threads(self) -> None:
        self._other_threads = time.process_time() - time.thread_time()

    def start(self) -> None:
        self._find_other_threads()
        self._queued_at_first = self._queued_in_all_threads()
        self._start = self._counters()

    def leaving_out(self, work: Callable[[], object]) -> None:
        """Do work that is no part of the calls."""
        before, others = self._counters(), time.process_time() - time.thread_time()
        work()
        spent = (end - start for start, end in zip(before, self._counters()))
        self._start = _Counters(*(start + more for start, more in zip(self._start, spent)))
        self._other_threads += time.process_time() - time.thread_time() - others

    def stop(self, calls: int) -> Usage:
        """Return where the time since `start` went, for a stretch of so many calls."""
        spent = _Counters(*(end - start for start, end in zip(self._start, self._counters())))
        self._find_other_threads()
        earlier = self._other_threads
        self.forget_other_threads()
        seconds = spent.wall
        # Elsewhere the CPU clock may tick coarsely, and the greater of the two would be inflated.
        if self._statistics is not None:
            seconds = max(spent.wall - spent.queued, spent.cpu)
        # Without a sleep, what is left over is time that a hypervisor took.
        blocked = seconds - spent.cpu if spent.sleeps else 0.0
        return Usage(
            calls,
            seconds,
            spent.cpu,
            None if self._statistics is None else blocked,
            max(0.0, self._other_threads - earlier),
            max(0.0, self._queued_in_all_threads() - self._queued_at_first),
        )

    def _find_other_threads(self) -> None:
        """List the other threads.

        Doing so just before the timed calls would disturb their caches.
        """
        threads = () if self._statistics is None else os.listdir("/proc/self/task")
        self._others = {*threads} - {str(threading.get_native_id())}

    def _queued_in_all_threads(self) -> float:
        if self._statistics is None:
            return 0.0
        total = _seconds_queued(self._statistics)
        for thread in self._others:
            path = f"/proc/self/task/{thread}/schedstat"
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as statistics:
                total += _seconds_queued(statistics.fileno())
        return total

    def _counters(self) -> _Counters:
        if sys.platform != "linux" or self._statistics is None:
            return _Counters(time.perf_counter(), time.thread_time())
        used = resource.getrusage(resource.RUSAGE_THREAD)
        queued = _seconds_queued(self._statistics)
        wall, cpu = time.perf_counter(), time.thread_time()
        return _Counters(wall, cpu, queued, used.ru_nvcsw)


def _seconds_queued(statistics: int) -> float:
    return int(os.pread(statistics, 128, 0).split()[1]) / 1e9


def _open_scheduler_statistics() -> int | None:
    with contextlib.suppress(OSError):
        descriptor = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        # A kernel that keeps none shows zeros.
        if os.pread(descriptor, 128, 0).split() != [b"0"] * 3:
            return descriptor
    return None
