"""The owner of all worker processes: it deals out the cores, and guards the memory.

A lane is a share of the cores with one worker for each interpreter, driven by a thread of its own.
"""

from __future__ import annotations

import contextlib
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from autograd_bench.engine.file_guard import FileGuard
from autograd_bench.engine.handle import TryAgain, Worker
from autograd_bench.engine.launch import Interpreter, Launcher
from autograd_bench.engine.scratch import temporary_folder
from autograd_bench.engine.setup import Setup
from autograd_bench.engine.supervisor import Supervisor
from autograd_bench.machine import gpu
from autograd_bench.plan.case import Allocator
from autograd_bench.plan.metrics import TIME
from autograd_bench.results.records import GpuState

Outcome = TypeVar("Outcome")

_MOST_PARENTS_STARTED_AHEAD = 4
# Torch takes a third of this, and the rest leaves room for a model.
_BYTES_FOR_A_WORKER = 2**30
_SHARE_OF_MEMORY_FOR_IDLE_PARENTS = 0.25
_SECONDS_BETWEEN_LOOKS_AT_THE_GPU = 5


@dataclass(eq=False)
class Parents:
    """A parent process for each build. They share a seed, for their hashes and addresses."""

    allocator: Allocator
    seed: int = field(default_factory=lambda: random.getrandbits(32))
    workers: dict[Interpreter, Worker] = field(default_factory=dict)

    def worker(self, pool: Pool, interpreter: Interpreter) -> Worker:
        if interpreter not in self.workers:
            self.workers[interpreter] = Worker(pool, interpreter, self.seed, self.allocator)
        return self.workers[interpreter]

    def keep_only(self, interpreters: Sequence[Interpreter]) -> None:
        """End the processes of all other builds."""
        for interpreter in [other for other in self.workers if other not in interpreters]:
            self.workers.pop(interpreter).retire(with_its_parent=True)


class Lane:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.cpus: list[int] | None = None
        self.one_at_a_time = False
        """Whether a worker has to end before another starts, for want of memory."""
        self.parents = Parents(pool.setup.allocator)

    def worker(self, interpreter: Interpreter) -> Worker:
        """Return this lane's worker for a build. If memory is short, the others end first."""
        if self.one_at_a_time:
            self.parents.keep_only([interpreter])
        worker = self.parents.worker(self.pool, interpreter)
        worker.cpus = self.cpus
        return worker

    def launch(self, interpreters: Iterable[Interpreter]) -> None:
        """Have them all import torch at once."""
        for interpreter in () if self.one_at_a_time else interpreters:
            self.worker(interpreter).launch()

    def wait_for_start_ups(self) -> None:
        """Wait until every worker has started, since a start-up would disturb a timed call."""
        is_alone = len(self.pool.lanes) == 1
        for parents in (self.parents, *(self.pool.idle_parents if is_alone else ())):
            for worker in parents.workers.values():
                worker.wait_for_start_up()

    def end_workers(self) -> None:
        """End all workers, but keep the parent processes that can fork new ones."""
        for worker in self.parents.workers.values():
            worker.retire()
            worker.forget_failures()

    def close(self) -> None:
        """End the parent processes, so that later workers have new memory layouts."""
        self.parents.keep_only([])
        self.parents = Parents(self.pool.setup.allocator)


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
        count = min(self._cores // threads, self._workers_that_fit // len(interpreters))
        self.lanes = [Lane(self) for _ in range(max(1, count))]
        self.idle_parents: list[Parents] = []
        """The live parents that no lane is using."""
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
        self.close_idle_parents()

    def close_idle_parents(self) -> None:
        while self.idle_parents:
            self.idle_parents.pop().keep_only([])

    def has_too_many_idle_parents(self) -> bool:
        """Tell whether they take more than their share of the memory, or any while it is short."""
        workers = (worker for parents in self.idle_parents for worker in parents.workers.values())
        share = 0 if self._most_lanes else _SHARE_OF_MEMORY_FOR_IDLE_PARENTS
        return sum(worker.resident_bytes() for worker in workers) > share * self.setup.memory_limit

    def launch_needed_lanes(self, models: int, rounds: int) -> None:
        """On the CPU, launch the lanes early, so that they start while the first one is busy."""
        if len(self.lanes) > 1 and not gpu.may_be_taken(self.setup.gpu):
            for lane in self.lanes[: models * max(1, min(rounds, _MOST_PARENTS_STARTED_AHEAD))]:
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

    def start_ahead(self, interpreters: Sequence[Interpreter], most: int) -> None:
        """Start further parents for a lone lane, whose other cores would idle as torch loads."""
        if len(self.lanes) == 1 and not self._most_lanes:
            fitting = min(self._cores, self._workers_that_fit // 2) // len(interpreters)
            for _ in range(min(fitting, _MOST_PARENTS_STARTED_AHEAD, most) - 1):
                self.idle_parents.append(parents := Parents(self.lanes[0].parents.allocator))
                for interpreter in interpreters:
                    parents.worker(self, interpreter).launch()

    def forget_shortage(self, model: str) -> None:
        """Lift the lane limits that a shortage of memory set, once its cause has ended."""
        self._most_lanes.pop(model, None)

    def is_too_large_for_two(self, model: str | None) -> bool:
        """Tell whether two workers of a model have been found not to fit in memory."""
        return self._lanes_that_fit([model]) == 0

    def _lanes_that_fit(self, models: Iterable[str | None]) -> int:
        return min(self._most_lanes.get(model, len(self.lanes)) for model in (None, *models))

    def in_parallel(self, lanes: Sequence[Lane], work: Callable[[Lane], None]) -> bool:
        """Spread work over the lanes, and return False if a lane had to give up.

        If it lacked memory, the next attempt has more room.
        """
        has_company = len(self.processes) > len(self.interpreters) or bool(self.idle_parents)
        retries: list[TryAgain] = []

        def attempt(lane: Lane) -> None:
            try:
                work(lane)
            except TryAgain as retry:
                lane.close()
                retries.append(retry)
            finally:
                lane.one_at_a_time = False

        self.lanes_at_work = len(lanes)
        self._run_all([self._threads.submit(attempt, lane) for lane in lanes])
        for model in {retry.model for retry in retries if retry.needs_room}:
            self.close_idle_parents()
            self._most_lanes[model] = max(
                len(lanes) // 2, int(has_company and model not in self._most_lanes)
            )
        return not retries

    def deal_out(
        self, work: Mapping[str, Callable[[Lane], None]], has_time: Callable[[], bool]
    ) -> int:
        """Give each model's work to the next free lane while there is time; count those left."""
        waiting = deque(work)

        def pull(lane: Lane) -> None:
            while has_time():
                with self.lock:
                    if not waiting:
                        break
                    model = waiting.popleft()
                try:
                    work[model](lane)
                except TryAgain:
                    waiting.appendleft(model)
                    raise
            lane.end_workers()  # the profiler has been in them

        while waiting and has_time():
            self.in_parallel(self.lanes_for(waiting, len(waiting)), pull)
        return len(waiting)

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
                lane.parents.keep_only([alone])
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
        workers = (worker for lane in self.lanes for worker in lane.parents.workers.values())
        return gpu.state(self.gpu_uuid, sum(worker.is_started for worker in workers))
