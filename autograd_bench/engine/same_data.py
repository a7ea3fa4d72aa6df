"""Sees to it that all builds of a comparison get the same data."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.selection import Job


def ensure(lane: Lane, job: Job, interpreters: Sequence[Interpreter]) -> Job | None:
    """Return a job that gives all builds the same data, or None if not even a recording does."""
    recorded = replace(job, recording=job.recording or str(lane.pool.scratch / uuid.uuid4().hex))
    if job.first_point:  # whose data is meant to be other data
        return job
    if job.workload.is_an_operator:  # one build makes its sample for all, which saves time too
        return recorded
    if len(interpreters) == 1 or job.recording or _draw_alike(lane, job, interpreters):
        return job
    unreplayed = None
    with contextlib.suppress(CaseFailure):
        unreplayed = sum(lane.worker(each).load(recorded).unreplayed for each in interpreters)
    lane.end_workers()  # the first has recorded and the others played back, so their pasts differ
    return recorded if unreplayed == 0 else None


def _draw_alike(lane: Lane, job: Job, interpreters: Sequence[Interpreter]) -> bool:
    """Tell whether the builds draw the same data.

    A build that cannot load the model gets that as its rows, and leaves nothing to compare.
    """
    digests = set()
    for interpreter in interpreters:
        worker = lane.worker(interpreter)
        try:
            worker.load(job)
            digests.add(worker.remote.subject.digest_of_data())
        except CaseFailure:
            return True
        worker.pause()
    return len(digests) == 1
