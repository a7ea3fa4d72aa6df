"""Two builds at work side by side, of which only one computes at a time."""

from __future__ import annotations

import contextlib
import random
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from autograd_bench.plan.tasks import Api
from autograd_bench.runner.bench import Bench, Crowded, Setup
from autograd_bench.runner.builds import Launcher
from autograd_bench.runner.machine import thread_count

BEFORE, AFTER = SIDES = (0, 1)
Outcome = TypeVar("Outcome")


def _bench(launcher: Launcher, setup: Setup) -> Bench:
    # A worker sets its threads itself, which would override these without a word.
    asked = (launcher.settings.get(name) for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"))
    threads = next(filter(None, map(thread_count, asked)), setup.threads)
    return Bench(launcher, replace(setup, threads=threads))


class Pair:
    def __init__(self, before: Launcher, after: Launcher, setup: Setup) -> None:
        self.benches = _bench(before, setup), _bench(after, setup)
        self.benches[BEFORE].companion, self.benches[AFTER].companion = self.benches[::-1]
        self._has_room_for_both = True

    def __enter__(self) -> Pair:
        self.tapes = Path(tempfile.mkdtemp(prefix="autograd-bench-"))
        """A folder for the data that both sides are to get."""
        return self

    def __exit__(self, *_: object) -> None:
        self.retire()
        shutil.rmtree(self.tapes, ignore_errors=True)

    def renew(self) -> None:
        """From now on fresh workers, whose dictionaries collide alike."""
        self.retire()
        hash_seed = random.getrandbits(32)
        for bench in self.benches:
            bench.hash_seed = hash_seed

    def launch(self, apis: Sequence[Api], first: int = BEFORE) -> None:
        """Have both workers import torch at once. Nothing is being timed meanwhile."""
        if not self._has_room_for_both:
            return
        # A worker's past shows in its times, so both are fresh or neither is.
        if not all(bench.is_running for bench in self.benches):
            self.retire()
        for side in (first, 1 - first):
            self.benches[side].launch(apis)

    @contextlib.contextmanager
    def turn(self, side: int) -> Iterator[Bench]:
        if not self._has_room_for_both:
            self.benches[1 - side].retire()
        try:
            yield self.benches[side]
        finally:
            self.benches[side].pause()

    @contextlib.contextmanager
    def one_at_a_time(self) -> Iterator[None]:
        """Within this, a side's worker ends before the other side's starts."""
        self.retire()
        self._has_room_for_both = False
        try:
            yield
        finally:
            self._has_room_for_both = True
            self.retire()

    def with_room_for(self, work: Callable[[], Outcome]) -> Outcome:
        """Do untimed work with both workers alive; or, if they do not fit, again one at a time."""
        try:
            return work()
        except Crowded:
            with self.one_at_a_time():
                return work()

    def retire(self) -> None:
        for bench in self.benches:
            bench.retire()

    def cpu_seconds(self) -> float:
        return sum(bench.cpu_seconds() for bench in self.benches)
