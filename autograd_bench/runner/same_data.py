"""Sees to it that both builds of a paired run get the same data."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import Result
from autograd_bench.runner import fingerprints
from autograd_bench.runner.pair import AFTER, BEFORE, SIDES, Pair


def draws_alike(pair: Pair, job: Job) -> bool:
    """A side that cannot load the model gets that as its rows, and leaves nothing to compare."""
    digests = []
    for side in SIDES:
        try:
            with pair.turn(side) as bench:
                bench.load(job)
                digests.append(bench.ask("data_digest"))
        except CaseFailure:
            return True
    return bool(digests[BEFORE] == digests[AFTER])


def on_tape(pair: Pair, job: Job, folder: Path) -> Job | None:
    """The job, with the before side's draws on a tape for both; None if that does not work."""
    taped = replace(job, tape=str(folder / job.workload.name))
    unplayed = None
    with contextlib.suppress(CaseFailure):
        with pair.turn(BEFORE) as bench:
            bench.load(taped)
        with pair.turn(AFTER) as bench:
            unplayed = bench.load(taped).unplayed
    pair.retire()  # one has recorded and the other played back, so their pasts differ
    return taped if unplayed == 0 else None


def confirm_repeatable(pair: Pair, job: Job, cases: Sequence[tuple[Result, Result]]) -> None:
    """Before a build is blamed for other values, each has to repeat its own in a fresh worker."""
    pair.retire()
    pair.launch(sorted({case.api for case in job.cases}))
    for side in SIDES:
        with pair.turn(side) as bench:
            fingerprints.see_whether_repeatable(bench, job, [case[side] for case in cases])
