"""Makes one call of each case that has had its checks, to see that it still does what it did."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from autograd_bench import protocol
from autograd_bench.engine import fingerprints
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.matches import Contestant, Match, group_by_model
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.selection import Job
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import Fingerprint, Result
from autograd_bench.stats import values


def first_change(lane: Lane, matches: Sequence[Match]) -> tuple[Contestant, str] | None:
    """Return a contestant that no longer gives its counts and values, and what it does instead."""
    job = matches[0].job
    job = replace(job, tape=None) if job.tape else job  # its own run drew its own data
    for interpreter in matches[0].interpreters:
        worker = lane.worker(interpreter)
        own = (each for m in matches for each in m.contestants if each.interpreter is interpreter)
        for contestant in (each for each in own if each.result.status == "ok"):
            # A first call may fill a cache, and the recorded counts are a second call's.
            if _describe_change(worker, job, contestant) and (
                change := _describe_change(worker, job, contestant)
            ):
                return contestant, change
        worker.pause()
    return None


def _describe_change(worker: Worker, job: Job, contestant: Contestant) -> str | None:
    """Make a stored case's call again, and say how it differs now, or return None."""
    result = contestant.result
    try:
        data = worker.load(job).data
        worker.choose(job, contestant.call)
        again = worker.ask(protocol.Repeat())
        worker.note_used_files()
    except CaseFailure as failure:
        return f"now ends as {failure.status}: {failure.message}"
    if not result.repeats:
        return None
    if not values.is_repeated(result, Fingerprint(data, again.tensors, has_gradients=True)):
        return "now gives other values"
    return None if _has_counts(result, again.counts) else "now has other exact counts"


def _has_counts(result: Result, counts: Counts) -> bool:
    """Tell whether the counts are those that the result has. An older record may lack some."""
    recorded = {name: count for name, count in vars(result.counts).items() if count is not None}
    if result.case.device != "cpu":  # its libraries choose workspaces by the memory that is free
        recorded.pop("peak_bytes", None)
    return recorded.items() <= vars(counts).items()


def confirm_values(pool: Pool, matches: Sequence[Match], listener: Listener) -> None:
    """Note whether the first build gives each case the same values under another parent.

    A model with unseeded data gives other values in every process, and no build is to blame.
    """

    def confirm(matches: Sequence[Match], lane: Lane) -> None:
        for match in matches:
            first = match.contestants[0]
            with contextlib.suppress(CaseFailure):
                worker = lane.worker(first.interpreter)
                data = worker.load(match.job).data
                tensors = fingerprints.take(worker, match.job, first.result.case.row)
                first.result.repeats = values.is_repeated(
                    first.result, Fingerprint(data, list(tensors), has_gradients=True)
                )

    if matches:
        pool.lanes[0].renew()
    for model, own in group_by_model(matches).items():
        pool.untimed(partial(confirm, own), model)
        listener(Activity("checking", model, [match.results[0] for match in own if match.can_run]))
