"""A build at work: keeps a worker with the right model loaded, and replaces a spoilt one."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.plan.tasks import Api
from autograd_bench.runner.builds import Launcher
from autograd_bench.runner.process import Killed, WorkerProcess

# Importing torch from a cold network disk can take minutes, and is no case's fault.
_START_UP_SECONDS = 600
_PRIMING_SECONDS = 60
# A GPU sums in a different order each time.
_SAME_OUTPUT = 1e-4


@dataclass(frozen=True)
class Setup:
    """What every worker of a run is given."""

    memory_limit: int
    threads: int = 1
    gpu: int = -1
    dtype: str = "float32"
    seed: int = 0
    timeout: float = _START_UP_SECONDS


class Loaded(NamedTuple):
    signature: str
    """The inputs' types and shapes."""
    unplayed: int
    """Tensors that the job's tape could not supply."""
    data: float
    """Equal, but for rounding, for equal data."""
    output: list[float]
    """The norm of the function's value, and its projections."""


class Crowded(Exception):
    """A worker ran out of memory while its companion held some. Alone, it might fit."""


class Bench:
    def __init__(self, launcher: Launcher, setup: Setup) -> None:
        self.launcher = launcher
        self.setup = setup
        self.companion: Bench | None = None
        """The other side of a paired run, with which this one shares the memory limit."""
        self.hash_seed: int | None = None
        self._outputs: dict[Job, list[list[float]]] = {}
        self._worker: WorkerProcess | None = None
        self._is_started = self._has_loaded = False
        self._can_prime = True
        self._job: Job | None = None
        self._loaded = Loaded("", 0, 0.0, [])
        self._unloadable: tuple[Job, CaseFailure] | None = None
        self._stamp: str | None = None
        self._seconds_left = setup.timeout
        self._retired_cpu_seconds = 0.0

    def __enter__(self) -> Bench:
        return self

    def __exit__(self, *_: object) -> None:
        self.retire()

    @property
    def is_running(self) -> bool:
        return self._worker is not None

    @property
    def is_fresh(self) -> bool:
        """Whether its worker has yet to be asked for a model."""
        return not self._has_loaded

    def launch(self, apis: Sequence[Api] = ()) -> None:
        """Have a worker, without waiting for it to import torch."""
        if self._worker:
            return
        setup = self.setup
        defaults = {"OMP_NUM_THREADS": str(setup.threads)}
        if self.hash_seed is not None:
            defaults["PYTHONHASHSEED"] = str(self.hash_seed)
        self._worker = WorkerProcess(self.launcher, defaults, setup.memory_limit)
        self._worker.send("start", threads=setup.threads, gpu=setup.gpu, dtype=setup.dtype)
        self._worker.send("prime", apis=list(apis) if self._can_prime else [])

    def start(self, apis: Sequence[Api] = ()) -> None:
        """Have a worker that is ready, and give it the whole time limit."""
        self.launch(apis)
        if not self._is_started:
            stamp = self._receive(_START_UP_SECONDS)
            if self._stamp not in (None, stamp):
                raise InputError("torch's files changed in the middle of the run; was it rebuilt?")
            self._stamp, self._is_started = stamp, True
            self._wait_until_primed()
        self._seconds_left = self.setup.timeout

    def _wait_until_primed(self) -> None:
        try:
            self._receive(max(self.setup.timeout, _PRIMING_SECONDS))
        except CaseFailure:
            if not self._can_prime:
                raise
            # A build that dies of any derivative has to do so in a case, to get a row.
            self._can_prime = False
            self.start()

    def load(self, job: Job) -> Loaded:
        """Have the job's model loaded."""
        if self._unloadable and self._unloadable[0] is job:
            raise self._unloadable[1]
        self.start(sorted({case.api for case in job.cases}))
        if self._job is job:
            return self._loaded
        self._job, self._has_loaded = None, True
        if job.workload.has_changed():
            raise InputError(f"{job.workload.path.name} changed in the middle of the run")
        try:
            reply = self.ask("load", model=self.model_of(job, job.arguments), tape_path=job.tape)
        except CaseFailure as failure:
            # Or a getter that hangs would use up the time limit again for each of its cases.
            self._unloadable = job, failure
            raise
        self._job, self._loaded = job, Loaded(**reply)
        self._outputs.setdefault(job, []).append(self._loaded.output)
        return self._loaded

    def model_of(self, job: Job, arguments: dict[str, str]) -> dict[str, object]:
        """The job's model, as a request names it."""
        workload = job.workload
        return {
            "path": str(workload.path),
            "getter": workload.getter,
            "name": workload.name,
            "arguments": arguments,
            "wrt": job.wrt,
            "seed": self.setup.seed,
        }

    def repeats(self, job: Job) -> bool | None:
        """Whether the model had one value each time that it was loaded; None before the second."""
        first, *later = self._outputs.get(job, [[]])
        if not later:
            return None
        return all(math.dist(first, other) <= _SAME_OUTPUT * first[0] for other in later)

    def choose(self, job: Job, row: Row) -> None:
        """Make this the case that `ask` speaks of. Its requests share one time limit."""
        self.load(job)
        self.allow(self.setup.timeout)
        limit = self.setup.memory_limit
        try:
            self.ask("choose", task=row.task, api=row.api, backend=job.backend, memory_limit=limit)
        except CaseFailure as failure:
            if job.backend and failure.tried:
                self.retire()  # a failed compilation can spoil later ones
            raise

    def allow(self, seconds: float) -> None:
        """The time limit that the next requests share."""
        self._seconds_left = seconds

    def ask(self, operation: str, **arguments: object) -> Any:
        assert self._worker, "no worker: start, load or choose comes first"
        asked_at = time.monotonic()
        self._worker.send(operation, **arguments)
        try:
            return self._receive(self._seconds_left)
        finally:
            self._seconds_left -= time.monotonic() - asked_at

    def describe(self, with_digest: bool) -> dict[str, Any]:
        self.start()
        self._seconds_left = _START_UP_SECONDS
        description: dict[str, Any] = self.ask("describe", with_digest=with_digest)
        return description

    def pause(self) -> None:
        if self._worker and self._is_started:
            self._worker.pause()

    def retire(self) -> None:
        """End the worker, so that the next request gets a fresh one."""
        if self._worker:
            self._retired_cpu_seconds = self.cpu_seconds()
            self._worker.close()
        self._worker = self._job = None
        self._is_started = self._has_loaded = False

    def cpu_seconds(self) -> float:
        return self._retired_cpu_seconds + (self._worker.cpu_seconds() if self._worker else 0.0)

    def _receive(self, timeout: float) -> Any:
        assert self._worker
        companion = self.companion._worker if self.companion else None
        try:
            return self._worker.receive(timeout, companion)
        except CaseFailure as failure:
            # Even a mere exception can leave a mode switched on, or a CUDA context unusable.
            if failure.tried and failure.status != "unsupported":
                self.retire()
            lacked_memory = failure.status == "out-of-memory" or isinstance(failure, Killed)
            if failure.tried and lacked_memory and companion:
                raise Crowded from None
            raise
        except TimeoutError:
            limit = f"{self.setup.timeout:g} s (--timeout)" if self._is_started else "start-up"
            self.retire()
            raise CaseFailure("timeout", f"still running after the limit of {limit}") from None
