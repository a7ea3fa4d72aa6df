"""The workers of `rank`: fresh ones for the uncompiled strategies, and one for each compiled."""

from __future__ import annotations

import random
import shutil
import tempfile
import time
from pathlib import Path

from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.tasks import Api
from autograd_bench.results.contest import Entry
from autograd_bench.runner import machine
from autograd_bench.runner.bench import Bench, Setup
from autograd_bench.runner.builds import Launcher

# Importing torch is most of a small ranking's time, so workers start side by side and then wait.
_MOST_STARTED_AT_ONCE = 3
# A waiting worker's memory is outside the guard's sight.
_LIMIT_FOR_EACH_STARTED = 2**31


class Contestants:
    def __init__(self, setup: Setup, apis: tuple[Api, ...]) -> None:
        self.setup, self._apis = setup, apis
        room = setup.memory_limit // _LIMIT_FOR_EACH_STARTED
        count = max(1, min(machine.usable_cores(), _MOST_STARTED_AT_ONCE, room))
        self._benches = [Bench(Launcher(), setup) for _ in range(count)]
        self._caches: dict[Entry, Path] = {}
        self.restart_the_clock()

    def __enter__(self) -> Contestants:
        self._folder = Path(tempfile.mkdtemp(prefix="autograd-bench-"))
        return self

    def __exit__(self, *_: object) -> None:
        for bench in self._benches:
            bench.retire()
        shutil.rmtree(self._folder, ignore_errors=True)

    def restart_the_clock(self) -> None:
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def has_one_waiting(self) -> bool:
        return any(bench.is_running for bench in self._benches)

    def fresh(self, wanted: int = _MOST_STARTED_AT_ONCE) -> Bench:
        """The same one until it is retired. `wanted` is how many are still to be used in all."""
        if not self.has_one_waiting:
            for bench in self._benches[:wanted]:
                bench.hash_seed = random.getrandbits(32)
                bench.launch(self._apis)
        return next(bench for bench in self._benches if bench.is_running)

    def retire_used(self) -> None:
        for bench in self._benches:
            if not bench.is_fresh:
                bench.retire()

    def wait_for_the_others(self) -> None:
        """Their start-up must not run beside a timed call."""
        for bench in self._benches:
            if bench.is_running:
                bench.start()

    def warm_the_compiler(self, backend: str) -> None:
        """What torch does once for a machine, such as probing the CPU, is no strategy's cost."""
        with self._with_cache(self._folder / "warm") as bench:
            try:
                bench.start()
                bench.ask("try_compiling", backend=backend)
            except CaseFailure as failure:
                raise InputError(f"torch.compile does not work here: {failure.message}") from None

    def compiling(self, entry: Entry) -> Bench:
        """With a cache of its own, so that its first compilation is whole, and later ones quick."""
        if entry not in self._caches:
            self._caches[entry] = self._folder / str(len(self._caches))
            if (self._folder / "warm").exists():
                shutil.copytree(self._folder / "warm", self._caches[entry])
        return self._with_cache(self._caches[entry])

    def _with_cache(self, folder: Path) -> Bench:
        return Bench(Launcher(settings={"TORCHINDUCTOR_CACHE_DIR": str(folder)}), self.setup)
