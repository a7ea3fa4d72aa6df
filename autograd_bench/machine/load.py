"""Measures what else the machine did while a case was being timed."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import psutil

from autograd_bench.machine.cgroup import Cgroup
from autograd_bench.machine.host import allowed_cpus, online_cpus, usable_cores
from autograd_bench.results.records import Reading


class _CpuTimes(NamedTuple):
    wall: float
    busy: float
    ours: float
    throttled: float


@cache
def _limits() -> tuple[Cgroup, int, list[int]]:
    return Cgroup(), usable_cores(), online_cpus()


class LoadMeter:
    """A meter of other processes' load, which starts when it is made.

    `workers_cpu_seconds` counts the CPU time of our live workers.
    """

    def __init__(self, workers_cpu_seconds: Callable[[], float]) -> None:
        self._workers_cpu_seconds = workers_cpu_seconds
        self._cgroup, self._cores, self._online = _limits()
        self._clock = round(time.time(), 3)
        self._start = self._read_cpu_times()

    def reading(self, round_index: int, model: str) -> Reading:
        """Return the other load and the throttling since the meter was made."""
        wall, busy, ours, throttled = (
            end - start for start, end in zip(self._start, self._read_cpu_times(), strict=True)
        )
        other_load = max(0.0, busy - ours) / wall
        return Reading(
            round_index, model, self._clock, wall, round(other_load, 3), round(max(0, throttled), 3)
        )

    def _read_cpu_times(self) -> _CpuTimes:
        allowed = set(allowed_cpus())
        each = zip(self._online, psutil.cpu_times(percpu=True), strict=False)
        cpus = [times for cpu, times in each if cpu in allowed]
        stolen = sum(getattr(times, "steal", 0.0) for times in cpus)
        return _CpuTimes(
            wall=time.perf_counter(),
            busy=sum(times.user + times.system + getattr(times, "nice", 0.0) for times in cpus),
            ours=sum(os.times()[:4]) + self._workers_cpu_seconds(),
            throttled=self._cgroup.throttled_seconds() / self._cores + stolen / max(1, len(cpus)),
        )
