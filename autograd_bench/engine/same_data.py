"""Sees to it that all builds of a comparison get the same data."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench import protocol
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match
from autograd_bench.engine.pool import Lane
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.selection import Job


def ensure(lane: Lane, job: Job, interpreters: Sequence[Interpreter]) -> Job | None:
    """The job, with a tape if the builds draw differently; None if not even that works."""
    if len(interpreters) == 1 or job.tape or _draw_alike(lane, job, interpreters):
        return job
    taped = replace(job, tape=str(lane.pool.scratch / uuid.uuid4().hex))
    unplayed = None
    with contextlib.suppress(CaseFailure):
        unplayed = sum(lane.worker(each).load(taped).unplayed for each in interpreters)
    lane.end_workers()  # the first has recorded and the others played back, so their pasts differ
    return taped if unplayed == 0 else None


def _draw_alike(lane: Lane, job: Job, interpreters: Sequence[Interpreter]) -> bool:
    """A build that cannot load the model gets that as its rows, and leaves nothing to compare."""
    digests = set()
    for interpreter in interpreters:
        worker = lane.worker(interpreter)
        try:
            worker.load(job)
            digests.add(worker.ask(protocol.DigestData()))
        except CaseFailure:
            return True
        worker.pause()
    return len(digests) == 1


def confirm_repeatable(lane: Lane, matches: Sequence[Match]) -> None:
    """Before a build is blamed for other values, it has to repeat its own in a fresh process."""
    lane.renew()
    lane.launch(matches[0].interpreters)
    for interpreter in matches[0].interpreters:
        with contextlib.suppress(CaseFailure):
            lane.worker(interpreter).load(matches[0].job)
    note_whether_repeatable(lane, matches)


def note_whether_repeatable(lane: Lane, matches: Sequence[Match]) -> None:
    """A model with unseeded data gives other values in every process, and no build is to blame."""
    job = matches[0].job
    for contestant in (contestant for match in matches for contestant in match.contestants):
        if (repeats := lane.pool.repeats(contestant.interpreter, job)) is not None:
            contestant.result.repeats = repeats or job.workload.is_built_in
