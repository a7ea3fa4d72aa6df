"""Two builds at work side by side, of which only one computes at a time."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Sequence

from autograd_bench.plan.tasks import Api
from autograd_bench.runner.bench import Bench, Setup
from autograd_bench.runner.builds import Launcher

BEFORE, AFTER = SIDES = (0, 1)


class Pair:
    def __init__(self, before: Launcher, after: Launcher, setup: Setup) -> None:
        self.benches = Bench(before, setup), Bench(after, setup)
        self.benches[BEFORE].companion, self.benches[AFTER].companion = self.benches[::-1]
        self.has_room_for_both = True
        """When false, a side's worker ends before the other side's starts."""

    def __enter__(self) -> Pair:
        return self

    def __exit__(self, *_: object) -> None:
        self.retire()

    def renew(self) -> None:
        """From now on fresh workers, whose dictionaries collide alike."""
        self.retire()
        hash_seed = random.getrandbits(32)
        for bench in self.benches:
            bench.hash_seed = hash_seed

    def launch(self, apis: Sequence[Api], first: int = BEFORE) -> None:
        """Have both workers import torch at once. Nothing is being timed meanwhile."""
        if not self.has_room_for_both:
            return
        # A worker's past shows in its times, so both are fresh or neither is.
        if not all(bench.is_running for bench in self.benches):
            self.retire()
        for side in (first, 1 - first):
            self.benches[side].launch(apis)

    @contextlib.contextmanager
    def turn(self, side: int) -> Iterator[Bench]:
        if not self.has_room_for_both:
            self.benches[1 - side].retire()
        try:
            yield self.benches[side]
        finally:
            self.benches[side].pause()

    def retire(self) -> None:
        for bench in self.benches:
            bench.retire()

    def cpu_seconds(self) -> float:
        return sum(bench.cpu_seconds() for bench in self.benches)
