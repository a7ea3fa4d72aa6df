"""The owner of all worker processes: it deals out the cores, and guards the memory.

A lane is a share of the cores with one worker for each interpreter, driven by a thread of its own.
"""

from __future__ import annotations

import contextlib
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from autograd_bench.engine.file_guard import FileGuard
from autograd_bench.engine.handle import TryAgain, Worker
from autograd_bench.engine.launch import Interpreter, Launcher
from autograd_bench.engine.scratch import temporary_folder
from autograd_bench.engine.setup import Setup
from autograd_bench.engine.supervisor import Supervisor
from autograd_bench.machine import gpu
from autograd_bench.plan.metrics import TIME
from autograd_bench.results.records import GpuState

Outcome = TypeVar("Outcome")

# A verdict takes about this many rounds, and more lanes would only compete for the memory bus.
_MOST_LANES = 8
_MOST_ROUNDS_STARTED_AHEAD = 4
# Torch takes a third of this, and the rest leaves room for a model.
_BYTES_FOR_A_WORKER = 2**30
_SECONDS_BETWEEN_LOOKS_AT_THE_GPU = 5


class Lane:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.cpus: list[int] | None = None
        self.is_used = False
        """Whether its parents have had their round."""
        self.one_at_a_time = False
        """Whether a worker has to end before another starts, for want of memory."""
        self._current = _Parents()
        self._spares: deque[_Parents] = deque()

    def worker(self, interpreter: Interpreter) -> Worker:
        """Return this lane's worker for a build. If memory is short, the others end first."""
        if self.one_at_a_time:
            self.keep_only([interpreter])
        return self._worker(self._current, interpreter)

    def launch(self, interpreters: Iterable[Interpreter], rounds: int = 1) -> None:
        """Have them all import torch at once; for later rounds too, if there are idle cores."""
        if self.one_at_a_time:
            return
        if not self._spares and not self._current.workers:
            self._spares += (_Parents() for _ in range(rounds - 1))
        for interpreter in interpreters:
            for parents in (self._current, *islice(self._spares, rounds - 1)):
                self._worker(parents, interpreter).launch()

    def wait_for_start_ups(self) -> None:
        """Wait until every worker has started, since a start-up would disturb a timed call."""
        for parents in (self._current, *self._spares):
            for worker in parents.workers.values():
                worker.wait_for_start_up()

    def renew(self) -> None:
        """Replace the parent processes, so that later workers have new memory layouts.

        They share a seed, for their hashes and addresses.
        """
        self.keep_only([])
        self._current = self._spares.popleft() if self._spares else _Parents()
        self.is_used = False

    def end_workers(self) -> None:
        """End all workers, but keep the parent processes that can fork new ones."""
        for worker in self._current.workers.values():
            worker.retire()

    def keep_only(self, interpreters: Sequence[Interpreter]) -> None:
        """End this lane's processes of all other builds."""
        workers = self._current.workers
        for interpreter in [other for other in workers if other not in interpreters]:
            workers.pop(interpreter).close()

    def close(self) -> None:
        for _ in range(1 + len(self._spares)):
            self.renew()

    @property
    def has_spares(self) -> bool:
        return bool(self._spares)

    def _worker(self, parents: _Parents, interpreter: Interpreter) -> Worker:
        if interpreter not in parents.workers:
            parents.workers[interpreter] = Worker(self.pool, interpreter, parents.seed)
        parents.workers[interpreter].cpus = self.cpus
        return parents.workers[interpreter]


@dataclass
class _Parents:
    seed: int = field(default_factory=lambda: random.getrandbits(32))
    workers: dict[Interpreter, Worker] = field(default_factory=dict)


class Pool(Supervisor):
    def __init__(
        self,
        setup: Setup,
        interpreters: Sequence[Interpreter],
        imports: Sequence[str] = (),
        launcher: Launcher | None = None,
    ) -> None:
        super().__init__(setup, interpreters, imports, launcher or Launcher())
        self.files = FileGuard()
        self.gpu_uuid: str | None = None
        self.start_up_seconds = 0.0
        """How long a lane has lately waited for fresh parents."""
        self.while_waiting: Callable[[], None] = lambda: None
        """What to do twice a second for as long as the lanes work."""
        self._cores = self.launcher.usable_cores()
        self._workers_that_fit = setup.memory_limit // _BYTES_FOR_A_WORKER
        threads = max(interpreter.threads(setup.threads) for interpreter in interpreters)
        count = min(
            self._cores // threads, self._workers_that_fit // len(interpreters), _MOST_LANES
        )
        self.lanes = [Lane(self) for _ in range(max(1, count))]
        self._most_lanes: dict[str | None, int] = {}
        """The lane limit of each model that ran out of memory; 0 means one worker at a time."""
        self._next_look_at_the_gpu = 0.0
        # Its threads last: on Linux a process dies with the thread that started it.
        self._threads = futures.ThreadPoolExecutor(len(self.lanes))

    def __enter__(self) -> Pool:
        self._scratch = temporary_folder()
        self.scratch = Path(self._scratch.name)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._threads.shutdown()
        self._scratch.cleanup()

    def close(self) -> None:
        for lane in self.lanes:
            lane.close()

    def launch_needed_lanes(self, models: int, rounds: int) -> None:
        """On the CPU, launch the lanes early, so that they start while the first one is busy."""
        if self.setup.gpu < 0:
            for lane in self.lanes[: max(models, rounds)] if len(self.lanes) > 1 else ():
                lane.launch(self.interpreters)

    @contextlib.contextmanager
    def watching_files(self) -> Iterator[None]:
        """Have new workers note the files that they use, and then guard all but the models' own."""
        self.end_workers()
        self.watches_files = True
        try:
            yield
        finally:
            self.watches_files = False
        for used in self.used_files.values():
            self.files.watch(file for file in used.others if file not in used.model_files)

    @contextlib.contextmanager
    def timing_only(self, interpreters: Sequence[Interpreter]) -> Iterator[None]:
        """Act for a while as a pool of these builds alone, whose metric is time."""
        usual = self.interpreters, self.setup
        self.close()
        self.interpreters, self.setup = interpreters, replace(self.setup, metric=TIME)
        try:
            yield
        finally:
            self.interpreters, self.setup = usual

    def end_workers(self) -> None:
        """Make each next worker a fresh one. The parents stay, where they can fork."""
        for lane in self.lanes:
            lane.end_workers()

    def keep_to_one_lane(self) -> None:
        for lane in self.lanes[1:]:
            lane.close()
        del self.lanes[1:]

    def count_lanes(self, models: Iterable[str | None]) -> int:
        """Return how many lanes the cores and the memory allow for these models."""
        return max(1, min(len(self.lanes), self._lanes_that_fit(models)))

    def lanes_for(self, models: Iterable[str | None], most: int) -> list[Lane]:
        """Return up to `most` lanes, each with its share of the cores."""
        count = min(most, self.count_lanes(models))
        cores = self.launcher.cores()
        share = len(cores) // count
        for index, lane in enumerate(self.lanes[:count]):
            own = [cpu for core in cores[index * share :][:share] for cpu in core]
            if lane.cpus != (cpus := own if count > 1 else None):
                lane.end_workers()
                lane.cpus = cpus
        if self._most_lanes:
            for lane in self.lanes[count:]:
                lane.close()
        return self.lanes[:count]

    def rounds_to_start(self, models: Iterable[str | None], interpreters: int, most: int) -> int:
        """Return how many rounds' parents to start at once, as loading torch uses one core."""
        if self._lanes_that_fit(models) <= _MOST_LANES:
            return 1
        workers = min(self._cores, self._workers_that_fit // 2)
        return max(1, min(workers // interpreters, _MOST_ROUNDS_STARTED_AHEAD, most))

    def forget_shortage(self, model: str) -> None:
        """Lift the lane limits that a shortage of memory set, once its cause has ended."""
        self._most_lanes.pop(model, None)

    def is_too_large_for_two(self, model: str | None) -> bool:
        """Tell whether two workers of a model have been found not to fit in memory."""
        return self._lanes_that_fit([model]) == 0

    def _lanes_that_fit(self, models: Iterable[str | None]) -> int:
        return min(self._most_lanes.get(model, _MOST_LANES + 1) for model in (None, *models))

    def in_parallel(self, lanes: Sequence[Lane], work: Callable[[Lane], None]) -> bool:
        """Spread work over the lanes, and return False if a lane had to give up.

        If it lacked memory, the next attempt has more room.
        """
        has_company = len(self.processes) > len(self.interpreters) or lanes[0].has_spares
        retries: list[TryAgain] = []

        def attempt(lane: Lane) -> None:
            try:
                work(lane)
            except TryAgain as retry:
                lane.close()
                retries.append(retry)
            finally:
                lane.one_at_a_time = False

        self._run_all([self._threads.submit(attempt, lane) for lane in lanes])
        for model in {retry.model for retry in retries if retry.needs_room}:
            self._most_lanes[model] = max(
                len(lanes) // 2, int(has_company and model not in self._most_lanes)
            )
        return not retries

    def untimed(
        self,
        work: Callable[[Lane], Outcome],
        model: str | None = None,
        alone: Interpreter | None = None,
    ) -> Outcome:
        """Do work in the first lane, and again with less company for as long as it lacks memory.

        With `alone`, the lane's processes of any other interpreter end first.
        """
        outcomes: list[Outcome] = []

        def attempt(lane: Lane) -> None:
            lane.one_at_a_time = self.is_too_large_for_two(model)
            if alone:
                lane.keep_only([alone])
            outcomes.append(work(lane))

        while not self.in_parallel(self.lanes[:1], attempt):
            self.close()
        return outcomes[0]

    def _run_all(self, running: list[futures.Future[None]]) -> None:
        """Run each lane's work in a thread.

        The first error, or Ctrl-C, stops every lane before it changes another record.
        """
        try:
            pending = set(running)
            while pending:  # Windows sees Ctrl-C only between waits
                done, pending = futures.wait(pending, 0.5, futures.FIRST_EXCEPTION)
                for future in done:
                    future.result()
                with self.lock:
                    self.while_waiting()
        finally:
            self._is_cancelled = True
            futures.wait(running)
            self._is_cancelled = False

    def gpu_state(self) -> GpuState | None:
        """Ask nvidia-smi, unless that has just been done: it takes tenths of a second."""
        if not self.gpu_uuid or self.launcher.now() < self._next_look_at_the_gpu:
            return None
        self._next_look_at_the_gpu = self.launcher.now() + _SECONDS_BETWEEN_LOOKS_AT_THE_GPU
        return gpu.state(self.gpu_uuid, len(self.processes))
