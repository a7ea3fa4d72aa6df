"""A worker as the controller sees it: the right model is loaded, and a spoilt one is replaced."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from autograd_bench import protocol
from autograd_bench.engine.launch import Interpreter, cache_folder
from autograd_bench.engine.process import Killed, Process
from autograd_bench.engine.setup import START_UP_SECONDS
from autograd_bench.engine.supervisor import Supervisor
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.case import Allocator, Row, Source
from autograd_bench.plan.selection import Job
from autograd_bench.plan.stored_flags import is_a_secret_parameter
from autograd_bench.privacy import is_harmless, scrub, without_secrets, without_tokens

if TYPE_CHECKING:
    from autograd_bench.worker.session import TorchSession

_LONGEST_MESSAGE = 800
_SECONDS_TO_BREAK_OFF, _SECONDS_TO_TEAR_DOWN = 2, 10


class TryAgain(Exception):
    """A worker was lost, and its case may not be to blame."""

    def __init__(self, model: str | None, needs_room: bool) -> None:
        self.model, self.needs_room = model, needs_room


def call_of(job: Job, row: Row) -> protocol.TaskCall:
    return protocol.TaskCall(row.task, row.api, job.backend)


class Worker:
    """A handle on a worker, which is a fork of its parent or, if that is unsafe, the parent."""

    def __init__(
        self, supervisor: Supervisor, interpreter: Interpreter, seed: int, allocator: Allocator
    ) -> None:
        self._supervisor, self._seed, self._allocator = supervisor, seed, allocator
        self.interpreter, self.setup = interpreter, supervisor.setup
        self.cpus: list[int] | None = None
        """The CPUs that its next fork keeps to."""
        self.threads = interpreter.threads(self.setup.threads)
        self.retains_memory = allocator == "retain"
        self.call: protocol.Call | None = None
        self.remote = cast("TorchSession", protocol.Proxy(self._ask))
        """The worker's session. A call of its methods waits for the reply, or raises a failure."""
        self._process: Process | None = None
        self._can_fork: bool | None = None
        self.is_started = self._is_forked = False
        self._is_open = False
        """Whether a subject has something to tear down before the worker ends."""
        self._is_waiting = False
        """Whether a request is still without its reply."""
        self._is_as_loaded = False
        """Whether no call has been chosen, and so none made, since the subject was set up."""
        self._job: Job | None = None
        self._loaded: tuple[Job, protocol.Loaded] | None = None
        self._unloadable: tuple[Job, CaseFailure] | None = None
        self._limit = self.setup.timeout

    def launch(self) -> None:
        """Have a process, without waiting for it to import torch."""
        if self._process:
            return
        self._process = self._supervisor.start_process(
            self.interpreter, self.threads, self._seed, self._allocator
        )
        restored, may_fork = self.interpreter.restored, not self.interpreter.wrapper
        kept = [restored.files, restored.modules] if restored else [{}, {}]
        self.send(protocol.Request("prepare", [self._supervisor.imports, may_fork, *kept]))

    def wait_for_start_up(self) -> None:
        """Wait until the worker is ready.

        A failure is left for the case that needs the worker to report.
        """
        if self._process:
            with contextlib.suppress(CaseFailure):
                self._wait_until_ready()

    def _wait_until_ready(self) -> bool:
        """Wait until the parent has imported torch, and tell whether it can fork."""
        if self._can_fork is None:
            self.allow(START_UP_SECONDS)
            self._can_fork = bool(self.receive())
            self._supervisor.can_fork &= self._can_fork
        return self._can_fork

    def start(self) -> None:
        """Have a worker that is ready, and give it the whole time limit."""
        self.launch()
        if not self.is_started:
            setup, can_fork = self.setup, self._wait_until_ready()
            self.allow(START_UP_SECONDS)
            if can_fork:
                self._ask(protocol.Request("fork"))
                self._is_forked = True
            limit, scratch = setup.memory_limit, str(self._supervisor.scratch)
            self.remote.start(self.threads, setup.gpu, limit, self.cpus, scratch)
            self.is_started = True
            if project := self.interpreter.project:
                self.remote.enter_project(project.tree, project.copy, project.roots)
            if self._supervisor.watches_files:
                self.remote.watch_files(self._supervisor.edits.get(self.interpreter, {}))
        self.allow(self.setup.timeout)

    def load(self, job: Job) -> protocol.Loaded:
        """Have the worker hold this job's model. A worker that held another is replaced."""
        if self._unloadable and self._unloadable[0] is job:
            raise self._unloadable[1]
        own = (self.interpreter.runs_the_baseline and job.first_point) or job
        threads = own.cases[0].threads or self.interpreter.threads(self.setup.threads)
        # Torch sets its inter-op threads once.
        if self._is_used_up_for(job) or threads != self.threads:
            self.retire()
        self._job, self.threads = job, threads
        self.start()
        if self._loaded and self._loaded[0] is job:
            return self._loaded[1]
        self._loaded = self.call = None
        if job.workload.has_changed():
            raise InputError(f"{job.workload.path.name} changed in the middle of the run")
        try:
            source = replace(self.source_of(own, own.arguments), recording=job.recording)
            loaded = self.remote.load(source, self._compiler_cache())
        except CaseFailure as failure:
            # Or a getter that hangs would use up the time limit again for each of its cases.
            self._unloadable = job, failure
            self._is_open |= self.is_started and job.workload.shares_fixtures
            raise
        self._loaded, self._is_open = (job, loaded), self._is_open or loaded.stays_open
        self._is_as_loaded = True
        return loaded

    def _is_used_up_for(self, job: Job) -> bool:
        """Tell whether the worker has held a model that this one must not follow."""
        if not (last := self._job) or last is job:
            return False
        old, new = last.workload, job.workload
        is_harmless = old.is_built_in or old.is_listed_by_each_build
        kept_the_settings = self._loaded and not self._loaded[1].device_settings
        return not (
            last.shares_its_worker
            and old.runs_as_committed == new.runs_as_committed
            and (is_harmless or (old.path == new.path and kept_the_settings))
        )

    def _compiler_cache(self) -> str | None:
        description = self._supervisor.descriptions.get(self.interpreter)
        digest = description and description.build.digest
        if not digest or "TORCHINDUCTOR_CACHE_DIR" in self.interpreter.settings:
            return None
        return str(cache_folder() / "compiled" / digest)

    def source_of(self, job: Job, arguments: dict[str, str]) -> Source:
        """Say what this side's worker has to load for a job, with these arguments."""
        source = job.source(arguments, self.setup.seed, self.interpreter.runs_the_baseline)
        path = self.interpreter.model_files.get(job.name, source.path)
        return replace(
            source, path=path, is_baseline=self._supervisor.is_baseline(self.interpreter)
        )

    def choose(self, job: Job, call: protocol.Call, afresh: bool = False) -> None:
        """Make this the call that requests speak of, and with `afresh` undo all earlier calls."""
        if self.load(job).is_changed_by_calls and afresh and not self._is_as_loaded:
            self._loaded = None
            self.load(job)
        self.call, self._is_as_loaded = None, False
        self.allow(self.setup.timeout)
        try:
            self.remote.choose(call)
        except CaseFailure as failure:
            if call.backend and failure.tried:
                self.retire()  # a failed compilation can spoil later ones
            raise
        self.call = call

    def finish(self, job: Job) -> None:
        """Let a subject that stays open run to its end. A failure there is raised here."""
        self.load(job)
        self._loaded = self.call = None
        self.remote.finish()

    def note_used_files(self) -> None:
        """Add to the pool's list of this build's files, if it keeps one."""
        if self._supervisor.watches_files:
            newly_used = self.remote.list_used_files()
            with self._supervisor.lock:
                self._supervisor.used_files[self.interpreter].add(newly_used)

    def allow(self, seconds: float) -> None:
        """Set the time limit for each of the next requests."""
        self._limit = seconds

    def _ask(self, request: protocol.Request) -> Any:
        self.send(request)
        return self.receive()

    def send(self, request: protocol.Request) -> None:
        assert self._process, "no worker: start, load or choose comes first"
        self._is_waiting = True
        self._process.send(request)

    def receive(self) -> Any:
        """Wait for the next reply. A failure in the worker is raised here."""
        try:
            reply = self._next_message()
            self._is_waiting = False
            if isinstance(reply, Exception):
                raise reply
        except CaseFailure as failure:
            failure.message = _safe_to_show(failure.message, self.interpreter, self._job)
            if failure.tried and failure.status != "unsupported":
                self._retire_after(failure)
            raise
        return reply

    def resident_bytes(self) -> int:
        return self._process.resident_bytes(len(self._supervisor.processes)) if self._process else 0

    def pause(self) -> None:
        if self._process and self.is_started:
            self._process.pause()

    def forget_failures(self) -> None:
        """Let a model that did not load be tried again."""
        self._unloadable = None

    def retire(self, with_its_parent: bool = False) -> None:
        """End the worker, so that the next request gets a fresh one."""
        self._tear_down()
        if self._process and self._is_forked:
            self._process.end_fork()  # which its parent then clears away
        is_spent = self.is_started and not self._is_forked
        if self._process and (with_its_parent or is_spent or not self._process.is_alive):
            self._process.close()
            self._supervisor.processes.discard(self._process)
            self._process = self._can_fork = None
        self.is_started = self._is_forked = False
        self._job = self._loaded = self.call = None

    def _tear_down(self) -> None:
        """Give a subject that stays open the chance to clear up, unless its worker is stuck."""
        is_due, self._is_open = self._is_open, False
        if self._process and is_due and self._process.is_serving(self._is_forked):
            with contextlib.suppress(CaseFailure, TimeoutError):
                if self._is_waiting:
                    self._process.interrupt()
                    while isinstance(
                        self._process.receive(_SECONDS_TO_BREAK_OFF), protocol.StillWorking
                    ):
                        pass
                self.send(protocol.Request("tear_down"))
                self._process.receive(_SECONDS_TO_TEAR_DOWN)

    def _next_message(self) -> object:
        """Wait for a message, and fail at the time limit or the memory limit."""
        assert self._process
        now = self._supervisor.launcher.now
        deadline = now() + self._limit
        while True:
            self._supervisor.guard()  # first, or quick replies would never get there
            with contextlib.suppress(TimeoutError):
                message = self._process.receive(self._supervisor.seconds_a_wait)
                if not isinstance(message, protocol.StillWorking):
                    return message
                deadline = now() + self._limit
            if now() > deadline:
                cause = f"still running after the limit of {self.setup.timeout:g} s (--timeout)"
                raise CaseFailure("timeout", cause if self.is_started else "did not start")

    def _retire_after(self, failure: CaseFailure) -> None:
        """End the worker after a failure, and raise TryAgain if the case may be blameless."""
        is_killed, once_killed = isinstance(failure, Killed), self._supervisor.once_killed
        model = self._job.name if self._job else None
        has_company = len(self._supervisor.processes) > 1
        self._is_open &= failure.status != "out-of-memory"  # it has no room to go on in
        # Even a mere exception can leave a mode switched on, or a CUDA context unusable.
        self.retire(with_its_parent=not self.is_started)
        if is_killed and model not in once_killed:
            once_killed.add(model)
            raise TryAgain(model, needs_room=False) from None
        if (is_killed or failure.status == "out-of-memory") and has_company:
            raise TryAgain(model, needs_room=True) from None


def _safe_to_show(message: str, interpreter: Interpreter, job: Job | None) -> str:
    """Return a failure's message without the secrets that the worker was given."""
    secrets = [
        value for name, value in interpreter.settings.items() if not is_harmless(name, value)
    ]
    for name, encoded in job.arguments.items() if job else ():
        secrets += [encoded.strip("'\"")] if is_a_secret_parameter(name, encoded) else []
    message = without_tokens(scrub(without_secrets(message, secrets)))
    return message if len(message) <= _LONGEST_MESSAGE else message[:_LONGEST_MESSAGE] + "..."
