"""Takes over what the runs' checks found, so that `compare` does not make those calls again.

The quickest task of each model is still checked, to prove that a kept build does what its run did.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.engine.pool import Pool
from autograd_bench.plan.case import Case
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import Result, Run, Side
from autograd_bench.stats import values


def reuse(pool: Pool, runs: Sequence[Side], jobs: Sequence[Job], samples: Run) -> None:
    """Give the untried results of each kept build those of its run, where these can be trusted."""
    stored = [{result.case: result for result in run.results} for run in runs]
    untried = [{r.case: r for r in side.results if not r.status} for side in samples.sides]
    models: dict[str, list[tuple[Job, Case]]] = defaultdict(list)
    for job, case in ((own, case) for own in jobs for case in own.cases if case in untried[0]):
        for side in untried:
            side[case].source_digest = job.workload.source_digest
        # Tests and operators are many, and each is a model of its own.
        key = job.workload.kind if job.workload.is_listed_by_each_build else job.name
        models[key].append((job, case))
    for rows in models.values():
        _, quickest = min(rows, key=lambda row: stored[0][row[1]].call_seconds or 0)
        for job, case in rows:
            results = [own[case] for own in stored]
            if case.row[:2] != quickest.row[:2] and _can_be_trusted(job, results):
                for side, result in zip(untried, results, strict=False):
                    vars(side[case]).update(vars(replace(result, rounds=[], shard=None)))
    for build in pool.interpreters:
        pool.used_files[build].operators.extend(build.restored.operators if build.restored else ())


def _can_be_trusted(job: Job, results: Sequence[Result]) -> bool:
    """Tell whether runs have checked a case as it is now, and so that they can be compared."""
    is_edited = any(
        result.case.is_alike_on_all_sides and result.source_digest != job.workload.source_digest
        for result in results
    )
    is_current = not is_edited and all(r.status == "ok" and r.call_seconds for r in results)
    unchecked = values.why_unchecked(*results) if results[1:] else None
    return is_current and not (unchecked and unchecked.may_hide_a_change)
