"""Which files differ between the builds, and whether the cases run the changed code at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from autograd_bench import protocol
from autograd_bench.builds.differences import Edits, edits
from autograd_bench.comparison import coverage
from autograd_bench.engine.handle import call_of
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.selection import Job, Selection, choose_workloads, plan_jobs
from autograd_bench.privacy import scrub
from autograd_bench.protocol import Description
from autograd_bench.results.records import Changes, Run, Side

_MOST_NAMED = 5
# More than a patch. Parsing them would take seconds, and some case is sure to run one.
MOST_FILES_OF_A_PATCH = 100
_SUITES = ("overhead", "classic", "modern")  # the quickest first
_NO_CODE = {"torch/version.py"}

_Files = dict[str, list[str]]
"""Each file's path and checksum, as a `Description` lists them."""
_Spans = dict[Interpreter, dict[str, list[list[int]]]]


def record(pool: Pool, jobs: Sequence[Job], run: Run) -> None:
    """Give each later side its `changes`, and its `coverage` if its compiled code differs."""
    first, *later = pool.interpreters
    # A GPU's backward pass runs in threads that no trace sees, and compiled code is not the file's.
    can_trace = run.before.device.kind == "cpu" and not jobs[0].backend
    for interpreter, side in zip(later, run.sides[1:], strict=True):
        sides = {
            each: _files_of_build(each, pool.descriptions[each]) for each in (first, interpreter)
        }
        places = differing_places(*sides.values())
        own_places = _own_files_that_differ(first, interpreter)
        if not jobs[0].workload.is_operator:
            side.coverage = coverage.before_the_checks(pool, interpreter, side, places)
        is_another_release = _torch_release(side) != _torch_release(run.before)
        is_a_patch = len(places) <= MOST_FILES_OF_A_PATCH
        if (places or own_places) and (is_a_patch or not is_another_release):
            warning = None
            if can_trace and is_a_patch and not own_places and all(p[-3:] == ".py" for p in places):
                warning = _warn_if_unreached(
                    pool, jobs, sides, [p for p in places if p not in _NO_CODE]
                )
            places = own_places + places
            side.changes = Changes(len(places), places[:_MOST_NAMED], warning)


def differing_places(old: _Files, new: _Files) -> list[str]:
    return sorted(p for p in old | new if old.get(p, [""])[-1] != new.get(p, [""])[-1])


def note_what_ran(pool: Pool, run: Run) -> None:
    """Add what only the checks can show: the operators and the package that the cases use."""
    for interpreter, side in zip(pool.interpreters, run.sides, strict=True):
        if side.coverage:
            side.coverage = coverage.after_the_checks(pool, interpreter, side.coverage)
        if interpreter.package and (loaded := pool.packages.get(interpreter)):
            name, digest = interpreter.package.name, side.build.project_digest
            if not interpreter.project and digest not in (None, loaded.digest):
                raise InputError(f"{name} has changed since the stored rounds were made")
            side.build = replace(
                side.build,
                package=f"{name} {loaded.version} from {scrub(loaded.folder)}",
                project_digest=digest or loaded.digest,
            )


def _own_files_that_differ(*sides: Interpreter) -> list[str]:
    """Return the user's files in which kept builds differ. A copy is named after its contents."""
    old, new = (
        {file: os.path.basename(side.restored.files[file]) for file in side.restored.edited}
        if side.restored
        else {}
        for side in sides
    )
    return sorted(os.path.basename(file) for file in old | new if old.get(file) != new.get(file))


def _torch_release(side: Side) -> str:
    return side.build.version.partition("+")[0]


def _files_of_build(interpreter: Interpreter, description: Description) -> _Files:
    if not (project := interpreter.project):
        return description.files
    own = {p: [os.path.join(project.copy, p), digest] for p, digest in project.sources.items()}
    return description.files | own


def _warn_if_unreached(
    pool: Pool, jobs: Sequence[Job], sides: dict[Interpreter, _Files], places: list[str]
) -> str | None:
    """Return a warning if no case runs a changed function."""
    trees = [side.project for side in sides if side.project]
    models = {
        Path(str(job.workload.path.resolve()).replace(project.tree, project.copy, 1))
        for job in jobs
        for project in trees
    }
    files = [[Path(own[p][0]) if p in own else None for own in sides.values()] for p in places]
    # A model's own file is the working tree's on both sides.
    files = [pair for pair in files if not models & set(pair)]
    try:
        file_edits = [
            edits(*(file.read_bytes() if file else b"" for file in pair)) for pair in files
        ]
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None
    spans = {
        interpreter: {
            str(pair[side]): each.spans[side]
            for pair, each in zip(files, file_edits, strict=True)
            if pair[side] and each.spans[side]
        }
        for side, interpreter in enumerate(sides)
    }
    if not any(spans.values()):
        return "the builds' files differ, but not the code in them" if places else None
    if _is_reached(pool, jobs, spans) is not False:
        return None
    advice = (
        _suggest_a_suite(pool, spans)
        if all(place.startswith("torch/") for place in places)
        else None
    )
    return "; ".join(filter(None, [_describe_unreached_edits(file_edits), advice]))


def _describe_unreached_edits(file_edits: Sequence[Edits]) -> str:
    names = [name for each in file_edits for name in each.names]
    listed = ", ".join([*names[:_MOST_NAMED], *(["..."] if names[_MOST_NAMED:] else [])])
    if any(each.is_beyond_functions for each in file_edits):
        return (
            "no case ran a changed function, so this table shows only what the changed files do "
            "as they are imported"
        )
    return f"no case ran a changed function ({listed}), so this table says nothing about the change"


def _suggest_a_suite(pool: Pool, spans: _Spans) -> str:
    for suite in _SUITES:
        selection = Selection(suite=suite, size="tiny")
        workloads = choose_workloads(selection)
        if _is_reached(pool, plan_jobs(selection, workloads, "cpu"), spans):
            return f"--suite {suite} does run one"
    return "nor does a built-in model, so try --suite operators, or time it with --stmt"


def _is_reached(pool: Pool, jobs: Sequence[Job], spans: _Spans) -> bool | None:
    """Tell whether any case runs the change, or return None if no case could be run."""
    answer = None
    for job in jobs:
        answers = pool.untimed(partial(_ask_each_case, job, spans), job.name)
        if any(answers):
            return True
        answer = False if answers else answer
    return answer


def _ask_each_case(job: Job, spans: _Spans, lane: Lane) -> list[bool]:
    """Ask each case whether it runs the change, and stop at the first that does."""
    answers = []
    for interpreter in filter(spans.get, reversed(spans)):
        worker = lane.worker(interpreter)
        for case in job.cases:
            with contextlib.suppress(CaseFailure):
                worker.choose(job, call_of(job, case.row))
                answers.append(worker.ask(protocol.RunsAnyOf(spans[interpreter])))
                if answers[-1]:
                    return answers
    return answers
