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
from autograd_bench.plan.request import JudgingRequest, Request
from autograd_bench.privacy import scrub
from autograd_bench.results.records import Settings

# Importing torch from a cold network disk can take minutes, and is no case's fault.
START_UP_SECONDS = 600


@dataclass(frozen=True)
class Setup:
    memory_limit: int
    """For all workers together."""
    threads: int = 1
    gpu: int = -1
    seed: int = 0
    timeout: float = START_UP_SECONDS
    allocator: Allocator = "system"
    cpus: list[int] | None = None
    counter: str | None = None
    """What counts the instructions, where those are the metric."""

    def settings(self, rounds: int, calls: int | None = None) -> Settings:
        own = {name: scrub(value) for name, value in allocator.own_settings(os.environ).items()}
        found = Settings(self.threads, self.seed, rounds, calls, self.cpus, self.allocator, own)
        if not self.counter:
            return found
        return replace(found, rounds=0, calls=None, metric="instructions", counter=self.counter)


def claim_machine(request: Request, interpreters: Sequence[Interpreter] = ()) -> Setup:
    """This also pins the process to the chosen CPUs."""
    if isinstance(request, JudgingRequest):
        require_package("scipy")  # it is imported only for the first interval
    is_counted = request.metric == "instructions"
    if is_counted and request.gpu >= 0:
        raise InputError("instructions are counted on the CPU alone; leave out --gpu")
    if request.cpus:
        host.pin_to(request.cpus)
    threads = max(request.grid_threads, default=request.num_threads or host.default_threads())
    return Setup(
        host.default_memory_limit() if request.max_memory is None else request.max_memory,
        1 if is_counted else threads,
        -1 if is_counted else request.gpu,
        request.seed,
        request.timeout,
        allocator.choose(request.allocator, (each.settings for each in interpreters)),
        request.cpus,
        callgrind.versions("--metric instructions") if is_counted else None,
    )
