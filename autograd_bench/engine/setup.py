"""From a request to what every worker is given, with the defaults that depend on the machine."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autograd_bench.engine import callgrind
from autograd_bench.engine.launch import Interpreter
from autograd_bench.errors import InputError, require_package
from autograd_bench.machine import allocator, host
from autograd_bench.plan.case import Allocator
from autograd_bench.plan.metrics import METRICS, TIME, Metric
from autograd_bench.plan.request import JudgingRequest, Request
from autograd_bench.privacy import scrub
from autograd_bench.results.records import Settings

# Importing torch from a cold network disk can take minutes, and is no case's fault.
START_UP_SECONDS = 600
_MOST_DEFAULT_THREADS = 10


@dataclass(frozen=True)
class Setup:
    memory_limit: int
    """The most memory that all workers together may use, in bytes."""
    threads: int = 1
    gpu: int = -1
    seed: int = 0
    timeout: float = START_UP_SECONDS
    allocator: Allocator = "system"
    cpus: list[int] | None = None
    metric: Metric = TIME
    counter: str | None = None
    """The versions of what counts an exact metric."""

    def settings(self, rounds: int, calls: int | None = None) -> Settings:
        """Return the settings that a run on this setup stores."""
        own = {name: scrub(value) for name, value in allocator.own_settings(os.environ).items()}
        settings = Settings(self.threads, self.seed, rounds, calls, self.cpus, self.allocator, own)
        settings = replace(settings, metric=self.metric.name, counter=self.counter)
        return replace(settings, rounds=0, calls=None) if self.metric.is_exact else settings


def claim_machine(
    request: Request, interpreters: Sequence[Interpreter] = (), on_all_cores: bool = False
) -> Setup:
    """Return the workers' setup, and pin this process to the chosen CPUs.

    Unless asked, a worker has one thread. Rounds then run side by side, and in CPU time.
    """
    if isinstance(request, JudgingRequest):
        require_package("scipy")  # it is imported only for the first interval
    is_counted = METRICS[request.metric].is_exact
    if is_counted and request.gpu >= 0:
        raise InputError("instructions are counted on the CPU alone; leave out --gpu")
    if request.cpus:
        host.pin_to(request.cpus)
    asked = request.num_threads or host.parse_thread_count(os.environ.get("OMP_NUM_THREADS"))
    usual = min(host.usable_cores(), _MOST_DEFAULT_THREADS) if on_all_cores else 1
    threads = max(request.grid_threads, default=asked or usual)
    # A test chooses its own device, which the checks then observe.
    needs_no_gpu = is_counted or (request.pytest and request.gpu < 0 and request.metric == "time")
    return Setup(
        host.default_memory_limit() if request.max_memory is None else request.max_memory,
        1 if is_counted else threads,
        -1 if needs_no_gpu else request.gpu,
        request.seed,
        request.timeout,
        allocator.choose(
            request.allocator, (each.environment({}) for each in interpreters or [Interpreter()])
        ),
        request.cpus,
        METRICS[request.metric],
        callgrind.versions("--metric instructions") if is_counted else None,
    )
