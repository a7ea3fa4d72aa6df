"""The untimed pass over a model: does each case run, what are its values, and what does it use?"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from itertools import groupby

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.plan.tasks import TASKS
from autograd_bench.results.records import Fingerprint, Result
from autograd_bench.runner import fingerprints
from autograd_bench.runner.bench import Bench
from autograd_bench.stats.agreement import Prints, is_blurred, mismatch


def check(bench: Bench, job: Job, results: Sequence[Result]) -> Iterator[list[Result]]:
    """Give each result a status, and yield them a task at a time."""
    try:
        loaded = bench.load(job)
    except CaseFailure as failure:
        for result in results:
            result.fail(failure)
        yield list(results)
        return
    for _, of_one_task in groupby(results, key=lambda result: result.case.task):
        group = list(of_one_task)
        prints, failures = _run_once(bench, job, _rows_to_check(job, group))
        measured = fingerprints.with_rounding_noise(bench, job, prints)
        if len(prints) == 2 and (difference := mismatch(*(prints | measured).values())):
            cause = f"torch.autograd.functional and torch.func disagree: {difference}"
            failures |= dict.fromkeys(prints, CaseFailure("wrong", cause))
        for result in group:
            if (row := result.case.row) in prints:
                found = measured.get(row) or fingerprints.with_unknown_noise(prints[row])
                result.fingerprint = Fingerprint(loaded.data, fingerprints.shortened(found))
                result.repeats = job.workload.is_built_in
                count(bench, job, result)
                if row in measured and result.case.dtype != "float64" and is_blurred(found):
                    result.fine_fingerprint = fingerprints.in_float64(bench, job, row, found)
        # All at once and last, so that an interrupted check is made again on both APIs.
        for result in group:
            result.inputs, result.cross_checked = loaded.signature, len(prints) == 2
            result.status = "ok"
            if result.case.row in failures:
                result.fail(failures[result.case.row])
        yield group


def _rows_to_check(job: Job, results: list[Result]) -> list[Row]:
    rows = [result.case.row for result in results]
    stand_in = TASKS[rows[0].task].checked_against
    if stand_in and any(case.api == "func" for case in job.cases):
        rows.append(Row(job.workload.name, stand_in, "func"))
    return rows


def _run_once(
    bench: Bench, job: Job, rows: list[Row]
) -> tuple[dict[Row, Prints], dict[Row, CaseFailure]]:
    prints, failures = {}, {}
    for row in rows:
        try:
            prints[row] = fingerprints.take(bench, job, row)
        except CaseFailure as failure:
            failures[row] = failure
    return prints, failures


def count(bench: Bench, job: Job, result: Result) -> None:
    # The profiler's own appetite, or its absence from a build, costs the figures and not the case.
    with contextlib.suppress(CaseFailure):
        bench.choose(job, result.case.row)
        found = bench.ask("counts")
        result.peak_bytes, result.operator_calls = found["peak_bytes"], found["operator_calls"]
        result.fallbacks = found["fallbacks"]
