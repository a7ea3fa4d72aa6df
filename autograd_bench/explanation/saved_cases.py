"""`explain BEFORE AFTER`: the builds and the cases of two saved runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from autograd_bench.comparison import kept_builds, stored
from autograd_bench.comparison.in_turns import BuildsRequest
from autograd_bench.comparison.kept_builds import KeptBuilds
from autograd_bench.comparison.table import has_changed_counts
from autograd_bench.errors import InputError
from autograd_bench.output import console
from autograd_bench.plan import operators
from autograd_bench.plan.case import Case, Row
from autograd_bench.plan.filters import select
from autograd_bench.plan.selection import Job
from autograd_bench.results import likeness
from autograd_bench.results.reading import read_one_side
from autograd_bench.results.records import Run, Side
from autograd_bench.stats.verdicts import Comparison
from autograd_bench.units import counted

_FLAGS_THAT_APPLY = ("model", "model_filter", "task_filter", "api", "threshold", "rounds", "typed")


def builds_and_jobs(names: Sequence[str], request: BuildsRequest) -> tuple[KeptBuilds, list[Job]]:
    """Return the kept builds, and the cases that the filters pick, or else those that changed."""
    if len(names) != 2:
        raise InputError("give two result files, BEFORE and AFTER; a model is named with --model")
    _refuse_other_flags(request)
    runs = [read_one_side(Path(name)) for name in names]
    records = kept_builds.find(runs, names)
    earlier = {result.case.row: result for result in runs[0].results}
    cases = [
        new.case
        for new in runs[1].results
        if (old := earlier.get(new.case.row)) and not likeness.case_differences(old, new)
    ]
    if not cases:
        raise InputError("the two runs have no case in common")
    is_filtered = request.model or request.model_filter or request.task_filter or request.api
    are_operators = any(job.suite == operators.SUITE for job in records[1].jobs.values())
    cases = (
        _cases_that_filters_pick(cases, request, are_operators)
        if is_filtered
        else _cases_that_changed(cases, runs, request)
    )
    builds = kept_builds.restore(runs, names, records)
    return builds, builds.jobs(cases)


def _refuse_other_flags(request: BuildsRequest) -> None:
    usual = BuildsRequest()
    for field in fields(usual):
        is_given = getattr(request, field.name) != getattr(usual, field.name)
        if is_given and field.name not in _FLAGS_THAT_APPLY:
            flag = field.metadata.get("flag") or "--" + field.name.replace("_", "-")
            raise InputError(
                f"two result files bring their own builds and cases, so leave out {flag}, or name "
                "the files with --before and --after"
            )


def _cases_that_filters_pick(
    cases: list[Case], request: BuildsRequest, are_operators: bool
) -> list[Case]:
    getters = (text.rpartition(":")[2] for text in request.model)
    if text := " ".join([*getters, request.model_filter]).strip():
        names = list(dict.fromkeys(case.model for case in cases))
        models = operators.select(text, names) if are_operators else select(text, names, "model")
        cases = [case for case in cases if case.model in models]
    if request.task_filter:
        tasks = select(request.task_filter, [case.task for case in cases], "task")
        cases = [case for case in cases if case.task in tasks]
    if not (cases := [case for case in cases if case.api in request.apis]):
        raise InputError(f"none of those cases is under --api {request.api}")
    return cases


def _cases_that_changed(
    cases: list[Case], sides: Sequence[Side], request: BuildsRequest
) -> list[Case]:
    comparison = stored.compare([("", Run([side])) for side in sides], request.threshold)
    changed = changed_rows(comparison)
    if picked := [case for case in cases if case.row in changed]:
        console.note(f"explaining the {counted(len(picked), 'row')} that changed")
        return picked
    console.note(
        f"no row is known to have changed, so all {len(cases)} are explained; `compare` finds "
        "those that did, and --model-filter picks some"
    )
    return cases


def changed_rows(comparison: Comparison) -> set[Row]:
    quiet = ("same", "unsure", "unpaired")
    return {
        row.row for row in comparison.rows if row.verdict not in quiet or has_changed_counts(row)
    }
