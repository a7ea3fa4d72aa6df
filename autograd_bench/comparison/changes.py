"""Which files differ between the builds, and whether the cases run the changed code at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from autograd_bench import protocol
from autograd_bench.builds import snapshots
from autograd_bench.builds.differences import Edits, edits
from autograd_bench.engine import preflight
from autograd_bench.engine.handle import call_of
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.selection import Job, Selection, choose_workloads, plan_jobs
from autograd_bench.protocol import Description
from autograd_bench.results.records import Changes, PairedRun

_MOST_NAMED = 5
# More than a patch. Parsing them would take seconds, and some case is sure to run one.
_MOST_FILES_TO_TRACE = 100
_SUITES = ("overhead", "classic", "modern")  # the quickest first
_NO_CODE = {"torch/version.py"}

_Files = dict[str, list[str]]
"""As in a `Description`."""
_Spans = dict[Interpreter, dict[str, list[list[int]]]]


def record(pool: Pool, jobs: Sequence[Job], run: PairedRun, found: Sequence[Description]) -> None:
    """Give each later build its `changes`."""
    first, *later = pool.interpreters
    old = _files(first, found[0])
    # A GPU's backward pass runs in threads that no trace sees, and compiled code is not the file's.
    can_trace = run.before.device.kind == "cpu" and not jobs[0].backend
    for interpreter, side, description in zip(later, run.sides[1:], found[1:], strict=True):
        new = _files(interpreter, description)
        places = sorted(p for p in old | new if old.get(p, [""])[-1] != new.get(p, [""])[-1])
        is_another_release = _release(description) != _release(found[0])
        if not places or (is_another_release and len(places) > _MOST_FILES_TO_TRACE):
            continue
        sides, warning = {first: old, interpreter: new}, None
        is_a_patch = len(places) <= _MOST_FILES_TO_TRACE and all(p[-3:] == ".py" for p in places)
        if can_trace and is_a_patch:
            warning = _unreached(pool, jobs, sides, [p for p in places if p not in _NO_CODE])
        side.changes = Changes(len(places), places[:_MOST_NAMED], warning)
    pool.first.end_workers()


def _release(description: Description) -> str:
    return description.build.version.partition("+")[0]


def _files(interpreter: Interpreter, description: Description) -> _Files:
    if interpreter.snapshot:
        snapshots.require_intact(interpreter.snapshot, (f for f, _ in description.files.values()))
    if not (project := interpreter.project):
        return description.files
    own = {p: [os.path.join(project.copy, p), digest] for p, digest in project.sources.items()}
    return description.files | own


def _unreached(
    pool: Pool, jobs: Sequence[Job], sides: dict[Interpreter, _Files], places: list[str]
) -> str | None:
    """The warning, if no case runs a changed function."""
    models = {job.workload.path.resolve() for job in jobs}
    files = [[Path(own[p][0]) if p in own else None for own in sides.values()] for p in places]
    # A model's own file is the working tree's on both sides.
    files = [pair for pair in files if not models & set(pair)]
    try:
        found = [edits(*(file.read_bytes() if file else b"" for file in pair)) for pair in files]
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None
    spans = {
        interpreter: {
            str(pair[side]): each.spans[side]
            for pair, each in zip(files, found, strict=True)
            if pair[side] and each.spans[side]
        }
        for side, interpreter in enumerate(sides)
    }
    if not any(spans.values()):
        return "the builds' files differ, but not the code in them" if places else None
    if _is_reached(pool, jobs, spans) is not False:
        return None
    advice = _advice(pool, spans) if all(place.startswith("torch/") for place in places) else None
    return "; ".join(filter(None, [_finding(found), advice]))


def _finding(found: Sequence[Edits]) -> str:
    names = [name for each in found for name in each.names]
    listed = ", ".join([*names[:_MOST_NAMED], *(["..."] if names[_MOST_NAMED:] else [])])
    if any(each.is_beyond_functions for each in found):
        return (
            "no case ran a changed function, so this table shows only what the changed files do "
            "as they are imported"
        )
    return f"no case ran a changed function ({listed}), so this table says nothing about the change"


def _advice(pool: Pool, spans: _Spans) -> str:
    for suite in _SUITES:
        selection = Selection(suite=suite, size="tiny")
        workloads = preflight.with_parameters(pool, choose_workloads(selection))
        if _is_reached(pool, plan_jobs(selection, workloads, "cpu"), spans):
            return f"--suite {suite} does run one"
    return "no built-in suite runs one either, so time it with --stmt"


def _is_reached(pool: Pool, jobs: Sequence[Job], spans: _Spans) -> bool | None:
    """None if no case could be run."""
    answer = None
    for job in jobs:
        answers = pool.with_room(partial(_answers, job, spans), job.name)
        if any(answers):
            return True
        answer = False if answers else answer
    return answer


def _answers(job: Job, spans: _Spans, lane: Lane) -> list[bool]:
    """Of the cases that run, up to the first that reaches the change."""
    answers = []
    for interpreter in filter(spans.get, reversed(spans)):
        worker = lane.worker(interpreter)
        for case in job.cases:
            with contextlib.suppress(CaseFailure):
                worker.choose(job, call_of(job, case.row))
                answers.append(worker.ask(protocol.RunsAnyOf(spans[interpreter])))
                if answers[-1]:
                    return answers
        if not job.shares_its_worker:
            worker.retire()
    return answers
