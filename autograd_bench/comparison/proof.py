"""Proves that a kept build still does what its run did, so that no change lies outside it."""

from __future__ import annotations

import sysconfig
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.builds import cache, keeping
from autograd_bench.builds.restoring import NotRestorable
from autograd_bench.engine.launch import Restored
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.trials import Trial
from autograd_bench.privacy import scrub
from autograd_bench.results import likeness
from autograd_bench.results.records import Result, Side
from autograd_bench.stats import values


class Proof:
    """A probe that follows a model's checks, and refuses a kept build that fails the proof."""

    def __init__(self, pool: Pool, runs: Sequence[Side]) -> None:
        """Hold the pool's first builds to these runs."""
        self._pool = pool
        self._recorded = [{result.case: result for result in run.results} for run in runs]
        self._seen: list[set[str]] = [set() for _ in runs]

    def __call__(self, _lane: Lane, trials: Sequence[Trial]) -> None:
        for side, interpreter in enumerate(self._pool.interpreters[: len(self._recorded)]):
            kept = interpreter.restored
            assert kept
            # With a recording, a case has other data than its run drew.
            for result in (trial.results[side] for trial in trials if not trial.job.recording):
                recorded = self._recorded[side][result.case]
                if recorded.status == "ok" and result.status != "ok":
                    result.failed_checks = 0  # an edit to the benchmark must not exempt its row
                if change := _change_since(recorded, result):
                    raise NotRestorable(
                        f"on the kept build of {kept.name}, {result.case.row} {change}, so "
                        "something outside that build has changed; make that run again"
                    )
            for file in self._new_files(side, kept):
                raise NotRestorable(
                    f"the kept build of {kept.name} now uses {scrub(file)}, which its run did "
                    "not; make that run again"
                )

    def _new_files(self, side: int, kept: Restored) -> list[str]:
        """Return the files that a side has newly used, but for its run's and ours."""
        pool, seen, pythons = self._pool, self._seen[side], sysconfig.get_path("stdlib")
        with pool.lock:
            used = pool.used_files[pool.interpreters[side]]
            newly_used = replace(used, others=sorted({*used.others} - seen - kept.outside_files))
            seen.update(newly_used.others)
        ours = str(cache.folder().resolve()), str(pool.scratch)
        return [
            file
            for file in keeping.outside_files(newly_used, kept.files)
            if not (file.startswith(ours) or (file.startswith(pythons) and "-packages" not in file))
        ]


def _change_since(recorded: Result, now: Result) -> str | None:
    """Say how a case's checks differ from those of its run, or return None if they do not."""
    if recorded.status != "ok" or likeness.was_redefined(recorded, now):
        return None
    if now.status != "ok":
        return f"now ends as {now.failure}"
    if not (recorded.repeats and now.fingerprint):
        return None
    if not values.is_repeated(recorded, now.fingerprint):
        return "now gives other values"
    # A GPU's libraries choose their workspaces by the memory that is free.
    counts = now.counts if now.case.device == "cpu" else replace(now.counts, peak_bytes=None)
    counts = replace(counts, compilations=None)  # an earlier test may have made some of them
    return "now has other exact counts" if recorded.counts.differs_from(counts) else None
