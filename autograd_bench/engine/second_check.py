"""Checks a case again in fresh processes, before its baseline's failure can exempt it from a gate.

A benchmark that was edited is then run as it was committed, since the edit may be what fails.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autograd_bench.engine.trials import Trial
from autograd_bench.errors import ABSENT, UNCOLLECTED
from autograd_bench.results.records import Result

# A lone run does not pay for these twice. `compare` tries such a case again if it matters.
_COSTLY = ("timeout", "out-of-memory")


@contextlib.contextmanager
def of_failed_baselines(checked: Sequence[Trial]) -> Iterator[list[Trial]]:
    """Yield the trials to check again, made untried, and then weigh the two checks."""
    for trial in checked:
        if trial.job.workload.is_new and _is_uncollected(first := trial.results[0]):
            first.status, first.message = "unsupported", ABSENT
    # The APIs of a task are checked against each other.
    tasks = {(m.model, m.results[0].case.task) for m in checked if _may_be_exempt(m)}
    again = [m for m in checked if (m.model, m.results[0].case.task) in tasks]
    earlier = [(trial.job, [replace(result) for result in trial.results]) for trial in again]
    for trial in again:
        trial.job = trial.job.as_committed()
        for result in trial.results:
            vars(result).update(vars(Result(result.case, source_digest=result.source_digest)))
    try:
        yield again
    finally:
        for trial, (job, results) in zip(again, earlier, strict=True):
            if not _second_stands(trial, results):
                trial.job = job
                for result, first in zip(trial.results, results, strict=True):
                    vars(result).update(vars(first))


def _is_uncollected(result: Result) -> bool:
    return result.status == "failed" and str(result.message).startswith(UNCOLLECTED)


def _may_be_exempt(trial: Trial) -> bool:
    first, *others = trial.results
    if first.status == "ok" or first.is_absent or first.failed_checks != 1:
        return False
    if not others:
        return first.status not in _COSTLY
    return any(other.status in {"ok", "unsupported"} - {first.status} for other in others)


def _second_stands(trial: Trial, earlier: Sequence[Result]) -> bool:
    """Tell whether the second check's results stand, and count a second failure in the first's."""
    first, second = earlier[0], trial.results[0]
    is_committed = trial.job.workload.runs_as_committed
    # A file that the old build cannot import says nothing of the test in it.
    if second.status not in (None, "ok") and (is_committed or not _is_uncollected(second)):
        first.failed_checks += first.status != "ok"
    stands = len(earlier) > 1 and first.status != "ok" and trial.can_run
    remark = f"timed as committed, since the old build cannot run the edit ({first.message})"
    for result in trial.results if stands and is_committed else ():
        result.is_committed, result.remark = True, remark
    return stands
