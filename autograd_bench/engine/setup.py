"""From a request to what every worker is given, with the defaults that depend on the machine."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from autograd_bench.engine.launch import Interpreter
from autograd_bench.errors import require_package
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
    dtype: str = "float32"
    seed: int = 0
    timeout: float = START_UP_SECONDS
    allocator: Allocator = "system"
    cpus: list[int] | None = None

    def settings(self, rounds: int, calls: int | None = None) -> Settings:
        own = {name: scrub(value) for name, value in allocator.own_settings(os.environ).items()}
        return Settings(self.threads, self.seed, rounds, calls, self.cpus, self.allocator, own)


def claim_machine(request: Request, interpreters: Sequence[Interpreter] = ()) -> Setup:
    """This also pins the process to the chosen CPUs."""
    if isinstance(request, JudgingRequest):
        require_package("scipy")  # it is imported only for the first interval
    if request.cpus:
        host.pin_to(request.cpus)
    return Setup(
        host.default_memory_limit() if request.max_memory is None else request.max_memory,
        request.num_threads or host.default_threads(),
        request.gpu,
        request.dtype,
        request.seed,
        request.timeout,
        allocator.choose(request.allocator, (each.settings for each in interpreters)),
        request.cpus,
    )
