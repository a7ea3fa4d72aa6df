"""`explain`: profiles of one build, or of two in the rounds that give their verdict."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from autograd_bench.builds import compiled_edits
from autograd_bench.comparison import ab, changed_suite, changes, coverage, from_turns
from autograd_bench.comparison.hidden_costs import CALLS_IN_A_ROW
from autograd_bench.comparison.records import ComparedRow, Comparison
from autograd_bench.comparison.request import AB_BUDGET, COMPARE_BUDGET, BuildsRequest
from autograd_bench.comparison.sampling import EveryRow
from autograd_bench.comparison.table import tally
from autograd_bench.engine import callgrind, checks, instructions, preflight
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.scratch import temporary_folder
from autograd_bench.engine.setup import claim_machine
from autograd_bench.engine.trials import Trial, between_builds
from autograd_bench.engine.turns import Pace
from autograd_bench.errors import InputError
from autograd_bench.explanation import breakdown_text, causes_text, profiling, saved_cases
from autograd_bench.explanation.causes import Explanation, explain
from autograd_bench.explanation.profiling import Findings
from autograd_bench.explanation.records import CompiledEdits
from autograd_bench.output import conditions, console, progress, saving
from autograd_bench.plan import validation
from autograd_bench.plan.request import checked
from autograd_bench.plan.selection import Job, with_only_rows
from autograd_bench.plan.workloads import CHANGED
from autograd_bench.results.records import Run

DEFAULT_ROUNDS = 5
_MOST_ROWS_UNSCREENED, _MOST_ROWS_OF_A_SUITE = 200, 12
# Callgrind makes a call some fifty times slower.
_MOST_SECONDS_TO_COUNT = 0.1
_NEEDS_VALGRIND = "with Valgrind installed, this would name the C++ function"
_NO_TIME = "The budget left no time to explain it; autograd-bench explain can"
_SECONDS_A_CASE, _MOST_SECONDS_A_CASE = 0.15, 1.0


@dataclass(frozen=True, kw_only=True)
class ExplainRequest(BuildsRequest):
    rounds: int = checked(validation.round_count, DEFAULT_ROUNDS)
    instructions: bool = False
    trace: Path | None = None
    runs: list[str] = field(default_factory=list)
    """One or two result files, whose kept builds and cases replace the flags for those."""
    saved: Comparison | None = None
    """A comparison of the same builds, whose changed rows are the ones to explain."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "after", self.after[-1:])  # as with any flag given twice
        if self.instructions and max(self.grid_threads, default=1) > 1:
            raise InputError("instructions are counted on one thread; leave the threads out")


@dataclass
class Explained:
    run: Run
    findings: list[Findings]
    screen: Comparison | None = None
    """The comparison that picked the run's rows, and whose verdicts they keep."""
    edits: CompiledEdits | None = None

    def comparison(self) -> Comparison:
        return self.screen or from_turns.comparison(self.run, self.run.margin)

    def text(self, format_name: str, aligned: bool) -> str:
        """Return the explanation as Markdown or as JSON."""
        gaps = {row: gap for findings in self.findings for row, gap in findings.gaps.items()}
        about_gaps = [f"{row} could not be profiled in full: {gap}" for row, gap in gaps.items()]
        if not self.run.is_paired:
            warnings = [*conditions.setup_warnings(self.run.before), *about_gaps]
            parts = self.run.before, self.findings[0].profiles, warnings
            if format_name == "json":
                return breakdown_text.as_json(*parts)
            return breakdown_text.as_markdown(*parts, aligned)
        comparison = self.comparison()
        explanations = self.explanations(comparison)
        comparison = replace(comparison, warnings=[*comparison.warnings, *about_gaps])
        if format_name == "json":
            return causes_text.as_json(comparison, explanations)
        return causes_text.as_markdown(comparison, explanations, aligned)

    def explanations(self, comparison: Comparison) -> list[Explanation]:
        rows, (old, new) = {result.case.row for result in self.run.before.results}, self.findings
        return [
            explain(
                compared, old.profiles.get(compared.row), new.profiles.get(compared.row), self.edits
            )
            for compared in comparison.rows
            if compared.row in rows
        ]

    @property
    def traces(self) -> dict[str, Path]:
        labels = ["before: ", "after: "] if len(self.findings) > 1 else [""]
        return {
            f"{label}{row}": file
            for label, findings in zip(labels, self.findings, strict=True)
            for row, file in findings.traces.items()
        }


class _ShortRounds(EveryRow):
    def pace(self, trial: Trial) -> Pace:
        return Pace(_SECONDS_A_CASE, CALLS_IN_A_ROW, _MOST_SECONDS_A_CASE)


def explain_cases(request: ExplainRequest, deliver: Callable[[Explained], None]) -> Run:
    """Profile the request's cases. `deliver` gets what was found, even after an interruption."""
    if request.instructions:
        callgrind.versions("--instructions")
    if request.runs:
        builds, jobs = saved_cases.builds_and_jobs(request.runs, request)
        interpreters, setup = builds.interpreters, builds.setup
    else:
        workloads = console.chosen_workloads(request)
        is_paired = request.names_a_build or request.packages
        interpreters = request.interpreters() if is_paired else [Interpreter()]
        setup = claim_machine(request, interpreters)
    with contextlib.ExitStack() as stack:
        traces = Path(stack.enter_context(temporary_folder())) if request.trace else None
        pool = stack.enter_context(Pool(setup, interpreters, request.imports))
        settings = setup.settings(request.rounds if len(interpreters) > 1 else 1)
        if request.runs:
            run = preflight.new_run(pool, jobs, settings, preflight.describe_builds(pool))
        elif len(interpreters) > 1:
            rows = request.saved and [compared.row for compared in request.saved.rows]
            jobs, run = changed_suite.prepare(pool, request, workloads, settings, rows or None)
        else:
            jobs, run = preflight.prepare(pool, request, workloads, settings, request.arguments)
        if request.instructions and run.before.device.kind != "cpu":
            raise InputError("--instructions counts on the CPU alone; add --gpu -1")
        run.margin = request.margin
        explained = Explained(run, [Findings(traces) for _ in run.sides])
        if run.is_paired:
            ab.announce(run)
            explained.edits = _compiled_edits(pool, 1, run, _NEEDS_VALGRIND)
            if screen := _screen_rows(pool, jobs, run, request):
                jobs = _largest_first(jobs, [row for row in screen.rows if row.has_changed])
                explained.screen, explained.run = screen, preflight.empty_run_for(run, jobs)
        try:
            trials = _check_and_profile(pool, jobs, explained)
            due = trials if request.instructions else _in_compiled_code(explained, trials)
            _count_instructions(pool, due, explained)
        finally:
            if explained.run.finished or explained.findings[-1].profiles:
                deliver(explained)
    return explained.run if jobs else run


def _compiled_edits(pool: Pool, index: int, run: Run, way_to_tell: str) -> CompiledEdits | None:
    """Return how a build's libraries differ from the first's, if that is by a patch."""
    places = changes.differing_places(pool, other := pool.interpreters[index])
    is_a_patch = len(places) <= changes.MOST_FILES_OF_A_PATCH
    if not (is_a_patch and any(map(coverage.is_a_library, places))):
        return None
    functions = {
        name.rpartition("::")[2]: os.path.basename(place)
        for place, texts in changes.differing_sources(pool, other).items()
        for name in compiled_edits.edited(*texts)
        if name and not place.endswith((".yaml", ".py"))
    }
    can_count = run.before.device.kind == "cpu"
    return CompiledEdits(
        coverage.changed_formulas(pool, other), functions, way_to_tell if can_count else None
    )


def _in_compiled_code(explained: Explained, trials: Sequence[Trial]) -> list[Trial]:
    """Return the quick cases whose change lies in C++, where Callgrind can name the function."""
    if not (explained.edits and explained.edits.way_to_tell and callgrind.is_installed()):
        return []
    explanations = explained.explanations(explained.comparison())
    rows = {each.compared.row for each in explanations if each.is_in_compiled_code}
    own = [m for m in trials if m.results[0].case.row in rows]
    if due := [m for m in own if m.seconds_a_call < _MOST_SECONDS_TO_COUNT]:
        console.note("counting instructions, to name the C++ function; Ctrl-C prints the rest now")
    explained.edits = replace(
        explained.edits, way_to_tell="--instructions would name the C++ function"
    )
    return due


def _largest_first(jobs: Sequence[Job], rows: Sequence[ComparedRow]) -> list[Job]:
    sizes = {row.row: row.size for row in rows}
    return sorted(with_only_rows(jobs, sizes), key=lambda j: -max(sizes[c.row] for c in j.cases))


def _screen_rows(
    pool: Pool, jobs: Sequence[Job], run: Run, request: ExplainRequest
) -> Comparison | None:
    """Return a comparison that picks the few rows worth explaining, if one is saved or needed."""
    if request.saved and request.saved.samples:
        builds = [
            [(s.build.digest, s.build.project_digest) for s in r.sides]
            for r in (run, request.saved.samples)
        ]
        if all(
            new[0] == old[0] and new[1] in (None, old[1]) for new, old in zip(*builds, strict=False)
        ):
            return request.saved
        console.warning(
            "a build has changed since the saved comparison, so the rows are timed again"
        )
    is_of_a_suite = len(request.runs) == 1 or request.suite == CHANGED
    most = _MOST_ROWS_OF_A_SUITE if is_of_a_suite else _MOST_ROWS_UNSCREENED
    if len(run.before.results) <= most or len(request.runs) == 2:
        return None
    console.note(f"first, {len(run.before.results):,} rows take turns, to find those that changed")
    screen = preflight.empty_run_for(run, jobs)
    for side in screen.sides:
        side.settings = replace(side.settings, rounds=validation.MOST_ROUNDS)
    with saving.as_it_grows(screen, None, "explain") as saver:
        ab.Turns(pool, jobs, screen, saver).take(COMPARE_BUDGET if is_of_a_suite else AB_BUDGET)
    comparison = from_turns.comparison(screen, run.margin)
    return replace(comparison, warnings=[f"of all rows, {tally(comparison)}", *comparison.warnings])


def add_summaries(pool: Pool, jobs: Sequence[Job], run: Run, deadline: float) -> None:
    """Explain the rows of a finished comparison that changed, and keep a sentence for each."""
    whole = from_turns.comparison(run, run.margin)
    for index, comparison in enumerate(whole.by_build().values() if run.further else [whole], 1):
        changed = (row for row in comparison.rows if row.verdict in ("slower", "faster", "differs"))
        if not (own_jobs := _largest_first(jobs, list(changed))):
            continue
        pair = preflight.empty_run_for(run, own_jobs)
        del pair.sides[index + 1 :], pair.sides[1:index]
        explained = Explained(pair, [Findings(), Findings()])
        explained.edits = _compiled_edits(pool, index, run, "explain can name the C++ function")
        for side in explained.run.sides:
            side.settings = replace(side.settings, rounds=DEFAULT_ROUNDS, calls=None, metric="time")
        try:
            with pool.timing_only([pool.interpreters[0], pool.interpreters[index]]):
                _check_and_profile(pool, own_jobs, explained, deadline)
        finally:  # the budget may end in the middle
            results = {result.case.row: result for result in run.sides[index].results}
            for explanation in explained.explanations(comparison):
                row = explanation.compared.row
                was_tried = explanation.profiles or any(row in f.gaps for f in explained.findings)
                is_due = not was_tried and explanation.compared.verdict != "differs"
                results[row].summary = _NO_TIME if is_due else causes_text.sentence(explanation)


def _check_and_profile(
    pool: Pool, jobs: Sequence[Job], explained: Explained, deadline: float = math.inf
) -> list[Trial]:
    run, probe = explained.run, partial(profiling.probe, explained.findings)
    trials = between_builds(jobs, pool.interpreters, run.sides)
    with progress.shown() as show:
        if run.is_paired:
            ab.check_and_time(pool, trials, _ShortRounds(run, deadline), show, probe)
        else:
            pool.keep_to_one_lane()  # its times are shown, and nothing cancels a neighbour's work
            checks.check(pool, trials, show, probe, compares_values=False)
    run.finish(pool.launcher.now())
    return trials


def _count_instructions(pool: Pool, trials: Sequence[Trial], explained: Explained) -> None:
    rows = set.intersection(*(set(own.profiles) for own in explained.findings))
    due = [trial for trial in trials if trial.results[0].case.row in rows]
    with progress.shown() as show:
        store = partial(profiling.store_instructions, explained.findings)
        instructions.count(pool, due, show, store)
