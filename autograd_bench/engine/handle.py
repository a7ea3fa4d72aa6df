"""A worker as the controller sees it: the right model is loaded, and a spoilt one is replaced."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from autograd_bench import protocol
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.process import Killed, Process
from autograd_bench.engine.setup import START_UP_SECONDS
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.privacy import scrub

if TYPE_CHECKING:
    from autograd_bench.engine.pool import Lane

Reply = TypeVar("Reply")

_SECONDS_A_WAIT = 0.025
_LONGEST_MESSAGE = 800


class TryAgain(Exception):
    """A worker was lost, and its case may not be to blame."""

    def __init__(self, model: str | None, needs_room: bool) -> None:
        self.model, self.needs_room = model, needs_room


class Cancelled(Exception):
    """Ends a lane's work after Ctrl-C, or after an error in another lane."""


def call_of(job: Job, row: Row) -> protocol.Choose:
    return protocol.Choose(row.task, row.api, job.backend)


class Worker:
    """It is a fork of its process where that is safe, and elsewhere the process itself."""

    def __init__(self, lane: Lane, interpreter: Interpreter, seed: int) -> None:
        self._lane, self._pool, self._seed = lane, lane.pool, seed
        self.interpreter, self.setup = interpreter, lane.pool.setup
        self.threads = interpreter.threads(self.setup.threads)
        self.call: protocol.Call | None = None
        self._process: Process | None = None
        self._ready: protocol.Ready | None = None
        self._is_started = self._is_forked = False
        self._model: str | None = None
        self._loaded: tuple[Job, protocol.Loaded] | None = None
        self._unloadable: tuple[Job, CaseFailure] | None = None
        self._seconds_left = self.setup.timeout

    def launch(self) -> None:
        """Have a process, without waiting for it to import torch."""
        if self._process:
            return
        defaults = {"OMP_NUM_THREADS": str(self.threads), "PYTHONHASHSEED": str(self._seed)}
        defaults |= self._pool.allocator_variables
        address_seed = self._seed if self._pool.shares_addresses else None
        self._process = self._pool.launcher.launch(self.interpreter, defaults, address_seed)
        self._pool.processes.add(self._process)
        self.send(protocol.Prepare(self._pool.apis, may_fork=not self.interpreter.wrapper))

    def wait_for_start_up(self) -> None:
        """If it fails, it will fail again for the case that needs it, and become its row."""
        if self._process:
            with contextlib.suppress(CaseFailure):
                self._wait_until_ready()

    def _wait_until_ready(self) -> protocol.Ready:
        if not self._ready:
            self.allow(START_UP_SECONDS)
            self._ready = self.receive(protocol.Prepare)
            if (
                self._pool.stamps.setdefault(self.interpreter, self._ready.stamp)
                != self._ready.stamp
            ):
                raise InputError("torch's files changed in the middle of the run; was it rebuilt?")
        return self._ready

    def start(self) -> None:
        """Have a worker that is ready, and give it the whole time limit."""
        self.launch()
        if not self._is_started:
            setup, ready = self.setup, self._wait_until_ready()
            self.allow(START_UP_SECONDS)
            if ready.can_fork:
                self.ask(protocol.Fork())
                self._is_forked = True
            limit, cpus = setup.memory_limit, self._lane.cpus
            self.ask(protocol.Start(self.threads, setup.gpu, limit, cpus))
            self._is_started = True
            if project := self.interpreter.project:
                self.ask(protocol.EnterProject(project.tree, project.copy, project.roots))
        self.allow(self.setup.timeout)

    def load(self, job: Job) -> protocol.Loaded:
        if self._unloadable and self._unloadable[0] is job:
            raise self._unloadable[1]
        self._model = job.name
        threads = job.cases[0].threads or self.interpreter.threads(self.setup.threads)
        if threads != self.threads:
            self.retire()  # torch sets its inter-op threads once
            self.threads = threads
        self.start()
        if self._loaded and self._loaded[0] is job:
            return self._loaded[1]
        self._loaded = self.call = None
        if job.workload.has_changed():
            raise InputError(f"{job.workload.path.name} changed in the middle of the run")
        try:
            loaded = self.ask(protocol.Load(self.model_of(job, job.arguments), job.tape))
        except CaseFailure as failure:
            # Or a getter that hangs would use up the time limit again for each of its cases.
            self._unloadable = job, failure
            raise
        self._loaded = job, loaded
        self._pool.outputs[self.interpreter, job].append(loaded.output)
        return loaded

    def model_of(self, job: Job, arguments: dict[str, str]) -> protocol.Model:
        found, case, statement = job.workload, job.cases[0], None
        if typed := found.statement:
            code = typed.baseline if self.interpreter.runs_the_baseline else None
            statement = protocol.Statement(typed.setup, code or typed.code)
        # Statements with one setup get the same data.
        name = "" if statement else found.name
        details = job.wrt, self.setup.seed, case.dtype, case.parameters.get("--autocast"), statement
        return protocol.Model(str(found.path), found.getter, name, arguments, *details)

    def choose(self, job: Job, call: protocol.Call) -> None:
        """Make this the call that requests speak of. They share one time limit."""
        self.load(job)
        self.call = None
        self.allow(self.setup.timeout)
        try:
            self.ask(call)
        except CaseFailure as failure:
            if call.backend and failure.tried:
                self.retire()  # a failed compilation can spoil later ones
            raise
        self.call = call

    def allow(self, seconds: float) -> None:
        """The time limit that the next requests share."""
        self._seconds_left = seconds

    def ask(self, request: protocol.Request[Reply]) -> Reply:
        self.send(request)
        return self.receive(type(request))

    def send(self, request: protocol.Request[Any]) -> None:
        assert self._process, "no worker: start, load or choose comes first"
        self._process.send(request)

    def receive(self, _asked: type[protocol.Request[Reply]]) -> Reply:
        with self._replacing_a_spoilt_worker():
            reply = self._next_message()
            if isinstance(reply, protocol.Refusal):
                raise InputError(reply.message)
            if isinstance(reply, protocol.Failure):
                raise CaseFailure(reply.status, reply.message, reply.tried)
        return cast(Reply, reply)

    def pause(self) -> None:
        if self._process and self._is_started:
            self._process.pause()

    def retire(self) -> None:
        """End the worker, so that the next request gets a fresh one."""
        if self._process and self._is_forked:
            self._process.end_fork()
        is_spent = self._is_started and not self._is_forked
        if self._process and (is_spent or not self._process.is_alive):
            self.close()
        self._is_started = self._is_forked = False
        self._loaded = self.call = None

    def close(self) -> None:
        """End its parent too."""
        if self._process:
            if self._is_forked:
                self._process.end_fork()  # which its parent then clears away
            self._process.close()
            self._pool.processes.discard(self._process)
        self._process = self._ready = self._loaded = self.call = None
        self._is_started = self._is_forked = False

    def _next_message(self) -> object:
        assert self._process
        now = self._pool.launcher.now
        deadline = now() + self._seconds_left
        try:
            while True:
                self._pool.guard()  # first, since a stream of quick replies would never get there
                with contextlib.suppress(TimeoutError):
                    return self._process.receive(_SECONDS_A_WAIT)
                if now() > deadline:
                    limit = f"{self.setup.timeout:g} s (--timeout)"
                    cause = f"still running after the limit of {limit}"
                    raise CaseFailure("timeout", cause if self._is_started else "did not start")
        finally:
            self._seconds_left = deadline - now()

    @contextlib.contextmanager
    def _replacing_a_spoilt_worker(self) -> Iterator[None]:
        try:
            yield
        except CaseFailure as failure:
            failure.message = _for_pasting(failure.message)
            if not failure.tried or failure.status == "unsupported":
                raise
            pool, is_killed = self._pool, isinstance(failure, Killed)
            has_company = len(pool.processes) > 1
            # Even a mere exception can leave a mode switched on, or a CUDA context unusable.
            if self._is_started:
                self.retire()
            else:
                self.close()
            if is_killed and self._model not in pool.once_killed:
                pool.once_killed.add(self._model)
                raise TryAgain(self._model, needs_room=False) from None
            if (is_killed or failure.status == "out-of-memory") and has_company:
                raise TryAgain(self._model, needs_room=True) from None
            raise


def _for_pasting(message: str) -> str:
    message = scrub(message)
    return message if len(message) <= _LONGEST_MESSAGE else message[:_LONGEST_MESSAGE] + "..."
