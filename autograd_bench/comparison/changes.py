"""Which files differ between the builds, and whether the cases run the changed code at all."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from autograd_bench.builds.differences import edits
from autograd_bench.comparison import coverage
from autograd_bench.engine.handle import call_of
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.trials import Trial
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.case import Case
from autograd_bench.plan.selection import Job
from autograd_bench.privacy import scrub
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import Changes, Run, Side
from autograd_bench.units import listed

_MOST_NAMED = 5
# More than a patch. Parsing them would take seconds, and some case is sure to run one.
MOST_FILES_OF_A_PATCH = 100
TOP_LEVEL = "the top level of "
_NO_CODE = {"torch/version.py"}
_INSTALLED = f"-packages{os.sep}"


Survey = tuple[Counts, list[str], list[str]]
"""A call's counts, the edited functions that it ran, and its operators."""


class _File(NamedTuple):
    checksum: str
    runs_as: str
    """The path that its functions report."""
    text: str
    """The path from which its contents can be read."""


def _files_of(pool: Pool, interpreter: Interpreter) -> dict[str, _File]:
    """Return torch's files and the user's own, each by the name that a table gives it."""
    listed_files = pool.descriptions[interpreter].files.items()
    files = {place: _File(checksum, path, path) for place, (path, checksum) in listed_files}
    if project := interpreter.project:
        for place, digest in project.sources.items():
            files[place] = _File(digest, *[os.path.join(project.copy, place)] * 2)
    own = interpreter.restored
    for path in {
        path for each in pool.interpreters if each.restored for path in each.restored.edited
    }:
        copy = own.files[path] if own and path in own.edited else None
        # A copy is named after its contents.
        files[path] = _File(os.path.basename(copy or ""), path, copy or path)
    return files


def differing_places(pool: Pool, interpreter: Interpreter) -> list[str]:
    """Return the files in which a build differs from the pool's first, the user's own first."""
    old, new = (_files_of(pool, each) for each in (pool.interpreters[0], interpreter))
    places = (p for p in old | new if p not in old or p not in new or old[p][0] != new[p][0])
    return sorted(places, key=lambda p: (_INSTALLED in p, not os.path.isabs(p), p))


def differing_sources(pool: Pool, interpreter: Interpreter) -> dict[str, tuple[str, str]]:
    """Return the old and the new text of each source in which two checkouts' libraries differ."""
    old, new = (pool.descriptions[each].sources for each in (pool.interpreters[0], interpreter))
    if not (old and new and any(map(coverage.is_a_library, differing_places(pool, interpreter)))):
        return {}
    places = [p for p in sorted(old | new) if old.get(p, [])[1:] != new.get(p, [])[1:]]
    return {place: (source_text(old, place), source_text(new, place)) for place in places}


def source_text(sources: dict[str, list[str]], place: str) -> str:
    return Path(sources[place][0]).read_text(errors="replace") if place in sources else ""


def _short_name(place: str) -> str:
    """Name a file without its folder or its version, and an installed one with its package."""
    if coverage.is_a_library(place):
        return re.sub(r"(?<=\.so)[.\d]+$", "", os.path.basename(place))
    if _INSTALLED in place:
        return place.rpartition(_INSTALLED)[2]
    return os.path.basename(place) if os.path.isabs(place) else place


def record(pool: Pool, jobs: Sequence[Job], run: Run) -> None:
    """Give each later side its `changes` and `coverage`, and have the checks watch the edits."""
    # A GPU's backward pass runs in threads that no trace sees, and compiled code is not the file's.
    can_trace = run.before.device.kind == "cpu" and not any(job.backend for job in jobs)
    for interpreter, side in zip(pool.interpreters[1:], run.sides[1:], strict=True):
        places = differing_places(pool, interpreter)
        if not all(job.workload.is_an_operator for job in jobs):  # which miss no kernel
            side.coverage = side.coverage or coverage.before_the_checks(
                pool, interpreter, side, places
            )
        is_a_patch = len(places) <= MOST_FILES_OF_A_PATCH
        if places and (is_a_patch or _torch_release(side) == _torch_release(run.before)):
            own = sorted(places, key=coverage.is_a_library)
            names = [
                *dict.fromkeys([*differing_sources(pool, interpreter), *map(_short_name, own)])
            ]
            side.changes = Changes(len(names), names[:_MOST_NAMED])
            if can_trace and is_a_patch:
                functions, is_all = watch_edits(pool, jobs, interpreter)
                side.changes = replace(side.changes, functions=functions if is_all else None)


def _torch_release(side: Side) -> str:
    return side.build.version.partition("+")[0]


def watch_edits(
    pool: Pool, jobs: Sequence[Job], interpreter: Interpreter
) -> tuple[list[str], bool]:
    """Have workers watch the edited functions, name those, and tell if nothing else was edited."""
    places = set(differing_places(pool, interpreter)) - _NO_CODE
    sides = pool.interpreters[0], interpreter
    files, names, is_all = [_files_of(pool, each) for each in sides], [], bool(places)
    for place in sorted(places):
        pair = [own.get(place) for own in files]
        if any(_is_the_benchmark(file, sides, jobs) for file in pair if file):
            continue
        try:
            texts = [Path(file.text).read_bytes() if file else b"" for file in pair]
            found = edits(*texts) if place.endswith(".py") else None
        except (OSError, SyntaxError, ValueError, RecursionError):
            found = None
        is_all &= bool(found)
        names += found.names if found else []
        names += [f"{TOP_LEVEL}{_short_name(place)}"] if found and found.is_beyond_functions else []
        for side, file, spans in zip(sides, pair, found.spans if found else ([], []), strict=True):
            if file and spans:
                pool.edits.setdefault(side, {}).setdefault(file.runs_as, []).extend(spans)
    return names, is_all


def _is_the_benchmark(file: _File, sides: Sequence[Interpreter], jobs: Sequence[Job]) -> bool:
    """Tell whether a project's file defines what is timed, and so is the same on both sides."""
    projects = [side.project for side in sides if side.project]
    paths = {Path(file.runs_as.replace(project.copy, project.tree, 1)) for project in projects}
    return any(job.workload.path.resolve() in paths for job in jobs)


def note_what_ran(pool: Pool, trials: Sequence[Trial], run: Run) -> None:
    """Add what only the checks can show: the functions, operators and package that cases use."""
    for interpreter, side in zip(pool.interpreters, run.sides, strict=True):
        if side.coverage:
            side.coverage = coverage.after_the_checks(pool, interpreter, side.coverage)
        if interpreter.package and (loaded := pool.packages.get(interpreter)):
            name, (text, digest) = interpreter.package.name, loaded
            if not interpreter.project and side.build.project_digest not in (None, digest):
                raise InputError(f"{name} has changed since the stored rounds were made")
            digest = side.build.project_digest or digest
            side.build = replace(side.build, package=scrub(text), project_digest=digest)
        if side.changes and side.changes.functions is not None and not side.changes.warning:
            results = [*run.before.results, *side.results]
            is_seen = all(m.is_checked for m in trials) and any(r.fingerprint for r in side.results)
            # A compiled function runs no frame that the checks could see.
            may_have_run = any(r.runs_an_edit or r.compilations for r in results)
            if is_seen and not may_have_run and not _others_run_an_edit(pool, trials):
                warning = _describe_unreached(side.changes, coverage.command(side))
                side.changes = replace(side.changes, warning=warning)


def _others_run_an_edit(pool: Pool, trials: Sequence[Trial]) -> bool:
    """Watch the cases whose checks were taken from their runs, until one runs an edit."""
    others = [m for m in trials if m.can_run and m.results[0].case not in pool.watched]
    with pool.watching_files():
        for trial in sorted(others, key=lambda trial: trial.seconds_a_call):
            surveyed = pool.untimed(partial(survey, trial.job, trial.results[0].case), trial.model)
            if any(functions for _, functions, _ in surveyed):
                trial.results[-1].runs_an_edit = True
                return True
    return False


def _describe_unreached(changes: Changes, command: str) -> str:
    if not changes.functions:
        return "the builds' files differ, but not the code in them"
    # What runs at import may act through any other code.
    is_sure = not any(name.startswith(TOP_LEVEL) for name in changes.functions)
    warning = (
        f"no case ran a changed function ({listed(changes.functions, _MOST_NAMED)}), so this table "
        f"{'says' if is_sure else 'may say'} nothing about the change"
    )
    is_in_torch = all(place.startswith("torch/") for place in changes.files)
    return f"{warning}; {coverage.ADVICE}{command}" if is_in_torch else warning


def survey(job: Job, case: Case, lane: Lane) -> list[Survey]:
    """Make one call of a case on each build that can run it."""
    found = []
    for worker in map(lane.worker, lane.pool.interpreters):
        with contextlib.suppress(CaseFailure):
            worker.choose(job, call_of(job, case.row))
            found.append(worker.remote.survey())
    return found
