"""The untimed pass over a model: does each case run, is it finite, and do the two APIs agree?"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.plan.tasks import TASKS
from autograd_bench.results.records import Result
from autograd_bench.runner.bench import Bench
from autograd_bench.stats.agreement import Fingerprint, TensorPrint, mismatch, rounding_noise


def check(
    bench: Bench, job: Job, results: Sequence[Result], with_peaks: bool
) -> Iterator[list[Result]]:
    """Give each result a status, and yield them a task at a time."""
    try:
        signature = bench.load(job).signature
    except CaseFailure as failure:
        for result in results:
            result.fail(failure)
        yield list(results)
        return
    for _, of_one_task in groupby(results, key=lambda result: result.case.task):
        group = list(of_one_task)
        failures = _check_task(bench, job, group)
        for result in group:
            result.inputs, result.status = signature, "ok"
            if result.case.row in failures:
                result.fail(failures[result.case.row])
            elif with_peaks:
                _measure_peak(bench, job, result)
        yield group


def _check_task(bench: Bench, job: Job, results: list[Result]) -> dict[Row, CaseFailure]:
    rows = [result.case.row for result in results]
    stand_in = TASKS[rows[0].task].checked_against
    if stand_in and any(case.api == "func" for case in job.cases):
        rows.append(Row(job.workload.name, stand_in, "func"))

    prints: dict[Row, Fingerprint] = {}
    failures: dict[Row, CaseFailure] = {}
    for row in rows:
        try:
            bench.choose(job, row)
            prints[row] = _fingerprint(bench.ask("fingerprint"))
        except CaseFailure as failure:
            failures[row] = failure
    if len(prints) < 2:
        return failures

    for result in results:
        result.cross_checked = True
    if mismatch(*prints.values()):
        # Rare, so only now is it worth more calls to see whether rounding could explain it.
        noises = [_noise(bench, job, row, found) for row, found in prints.items()]
        if difference := mismatch(*prints.values(), noises=noises):
            cause = f"torch.autograd.functional and torch.func disagree: {difference}"
            failures |= dict.fromkeys(rows, CaseFailure("wrong", cause))
    return failures


def _noise(bench: Bench, job: Job, row: Row, found: Fingerprint) -> list[float]:
    try:
        bench.choose(job, row)
        nudged = [_fingerprint(reply) for reply in bench.ask("nudged_fingerprints")]
    except CaseFailure:
        nudged = []
    return rounding_noise(found, nudged)


def _fingerprint(reply: list[dict[str, Any]]) -> Fingerprint:
    return [TensorPrint(**tensor) for tensor in reply]


def _measure_peak(bench: Bench, job: Job, result: Result) -> None:
    # The profiler's own appetite, or its absence from a build, costs the figure and not the case.
    with contextlib.suppress(CaseFailure):
        bench.choose(job, result.case.row)
        result.peak_bytes = bench.ask("peak_bytes")
