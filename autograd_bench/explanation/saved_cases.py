"""`explain BEFORE [AFTER]`: the builds and the cases of saved runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from autograd_bench.builds import restoring
from autograd_bench.builds.restoring import KeptBuilds
from autograd_bench.comparison import compare
from autograd_bench.comparison.request import BuildsRequest, CompareRequest
from autograd_bench.errors import InputError
from autograd_bench.output import console
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.results import likeness
from autograd_bench.results.reading import read_one_side
from autograd_bench.results.records import Run, Side
from autograd_bench.units import counted

_FLAGS_THAT_APPLY = ("model", "model_filter", "task_filter", "api", "threshold", "rounds", "typed")


def builds_and_jobs(names: Sequence[str], request: BuildsRequest) -> tuple[KeptBuilds, list[Job]]:
    """Return the kept builds, and the cases that the filters pick, or else those that changed."""
    if len(names) > 2:
        raise InputError("give one or two result files; a model is named with --model")
    _refuse_other_flags(request)
    runs = [read_one_side(Path(name)) for name in names]
    builds = restoring.builds_of(runs, names)
    earlier = {result.case.row: result for result in runs[0].results}
    cases = [
        new.case
        for new in runs[-1].results
        if (old := earlier.get(new.case.row)) and not likeness.case_differences(old, new)
    ]
    if not cases:
        raise InputError("the two runs have no case in common")
    rows = [case.row for case in cases]
    is_filtered = request.model or request.model_filter or request.task_filter or request.api
    if is_filtered or len(runs) == 1:
        picked = compare.picked_from(names[0], rows, request)
    else:
        picked = _rows_that_changed(rows, runs, request)
    return builds, builds.jobs(case for case in cases if case.row in picked)


def _refuse_other_flags(request: BuildsRequest) -> None:
    usual = BuildsRequest()
    for field in fields(usual):
        is_given = getattr(request, field.name) != getattr(usual, field.name)
        if is_given and field.name not in _FLAGS_THAT_APPLY:
            flag = field.metadata.get("flag") or "--" + field.name.replace("_", "-")
            raise InputError(
                f"result files bring their own builds and cases, so leave out {flag}, or name "
                "the files with --before and --after"
            )


def _rows_that_changed(rows: list[Row], sides: Sequence[Side], request: BuildsRequest) -> set[Row]:
    named = [("", Run([side])) for side in sides]
    comparison = compare.of_saved(named, CompareRequest(threshold=request.threshold))
    if changed := {compared.row for compared in comparison.rows if compared.has_changed} & {*rows}:
        console.note(f"explaining the {counted(len(changed), 'row')} that changed")
        return changed
    console.note(
        f"no row is known to have changed, so all {len(rows)} are explained; `compare` finds "
        "those that did, and --model-filter picks some"
    )
    return set(rows)
