"""`compare`: finds the builds behind saved runs, and has `ab` time them in turns."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_bench.builds import kept, restoring
from autograd_bench.builds.restoring import KeptBuilds, NotRestorable
from autograd_bench.comparison import ab, changes, evidence, from_turns, saved_times, stored_checks
from autograd_bench.comparison.proof import Proof
from autograd_bench.comparison.records import Comparison
from autograd_bench.comparison.request import COMPARE_BUDGET, CompareRequest
from autograd_bench.engine import discovery, preflight
from autograd_bench.engine.launch import Interpreter, Unloadable
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.trials import imports_of_jobs
from autograd_bench.errors import InputError
from autograd_bench.output import console, saving
from autograd_bench.plan.case import Case, Row
from autograd_bench.plan.request import margin_of
from autograd_bench.plan.selection import Selection, choose_workloads, rows_picked
from autograd_bench.plan.validation import MOST_ROUNDS
from autograd_bench.plan.workloads import SUITES
from autograd_bench.results import likeness, writing
from autograd_bench.results.reading import Content, holds_both_error, read_samples, sides_in
from autograd_bench.results.records import Result, Run, Side
from autograd_bench.stats.intervals import Interval
from autograd_bench.stats.verdicts import Reason
from autograd_bench.units import format_duration

Named = Sequence[tuple[str, Content]]
"""The contents of one or two result files, each with its name."""
_TAKEN = "another compare is timing these two runs; when it has ended, this one answers at once"


def of_saved(named: Named, request: CompareRequest) -> Comparison:
    """Return the comparison that files hold, with any turns that an earlier `compare` saved."""
    if len(named) == 1 and len(sides_in(named[0][1])) == 1:
        raise InputError(f"{named[0][0]} holds one run; give the other file too")
    for name, content in named:
        if len(named) == 2 and len(sides_in(content)) > 1:
            raise holds_both_error(name, content)
        if isinstance(content, Run) and content.is_paired:
            if request.budget:
                raise InputError(
                    f"to add to {name}, run: autograd-bench ab --resume --output {name}"
                )
            margin = content.margin if request.threshold is None else request.threshold / 100
            rows = rows_picked([result.case.row for result in content.before.results], request)
            return from_turns.comparison(content, margin, only=rows)
    apart = _by_saved_times(named, request)
    samples = _saved_turns(_runs_in(named)) if request.budget != 0 else None
    return _with_turns(apart, samples) if samples else apart


def of_builds(
    named: Named,
    request: CompareRequest,
    interrupted: Callable[[Comparison], None] = lambda _so_far: None,
) -> Comparison:
    """Compare two runs' builds in turns, or one run's build with the build as it is now.

    Saved turns answer at once, unless a budget or a gate asks for more. Where two builds cannot
    take turns, their saved times are judged. `interrupted` gets the table so far after Ctrl-C.
    """
    runs, names = _runs_in(named), [name for name, _ in named]
    if request.pytest or request.pytest_args:
        request = _with_the_collected_tests(request, runs)
    if len(named) == len(runs) == 1:
        if request.budget == 0 or runs[0].metric.is_exact:
            raise InputError(
                f"{names[0]} holds one run, and no turns are taken; give the other too"
            )
        return _Timing(runs, names, request, interrupted).take_turns(None)
    saved = of_saved(named, request)
    if len(runs) < 2:
        return saved
    timing = _Timing(runs, names, request, interrupted, _by_saved_times(named, request))
    if timing.is_called_for(saved):
        try:
            saved = timing.take_turns(saved)
        except (NotRestorable, Unloadable) as obstacle:
            outcome = "only the saved times were judged" if saved.paired_seconds is None else ""
            warning = f"{outcome or 'no rounds were added'}, as {obstacle}"
            saved = replace(saved, warnings=[warning, *saved.warnings], how_to_go_on=None)
    return replace(saved, warnings=[*_warn_of_a_later_build(runs[1], names), *saved.warnings])


def _with_the_collected_tests(request: CompareRequest, runs: Sequence[Side]) -> CompareRequest:
    """Return the request with the names of the tests that its flags for pytest select."""
    record = kept.find(runs[-1]) if runs else None
    interpreter = Interpreter(record.python) if record else Interpreter()
    tests = discovery.on_one_build(request, interpreter)
    return replace(request, names=[test.name for test in tests])


def _runs_in(named: Named) -> list[Side]:
    return [run.before for _, run in named if isinstance(run, Run) and not run.is_paired]


def _by_saved_times(named: Named, request: CompareRequest) -> Comparison:
    before, after = (side for _, content in named for side in sides_in(content))
    refuse_unmerged(_runs_in(named))
    metric = likeness.require_one_metric([before, after])
    whole = saved_times.comparison(before, after, margin_of(request.threshold, metric.name))
    rows = rows_picked([compared.row for compared in whole.rows], request)
    return replace(whole, rows=[compared for compared in whole.rows if compared.row in rows])


def picked_from(name: str, rows: Sequence[Row], request: Selection) -> set[Row]:
    """Return the rows that the filters pick, or else say how the kept build can time others."""
    try:
        return rows_picked(rows, request)
    except InputError as refusal:
        suites = (suite for suite in SUITES[:-1] if _has_a_model(suite, request.model_filter))
        if not request.model_filter or not (suite := next(suites, None)):
            raise
        words = ["--before", name, "--suite", suite, "--model-filter", request.model_filter]
        command = f"autograd-bench ab {shlex.join(words)}"
        raise InputError(
            f"{name} has no such row, but its build can time it: {command}"
        ) from refusal


def _has_a_model(suite: str, model_filter: str) -> bool:
    with contextlib.suppress(InputError):
        return bool(choose_workloads(Selection(suite=suite, model_filter=model_filter)))
    return False


def refuse_unmerged(sides: Sequence[Side]) -> None:
    """Refuse runs that are different shards of a table."""
    if len({side.shard.index for side in sides if side.shard}) > 1:
        raise InputError("these are different shards; join them with autograd-bench merge")


def _saved_turns(runs: Sequence[Side]) -> Run | None:
    file = kept.comparison_file(*runs) if len(runs) == 2 else None
    return read_samples(file) if file and file.exists() else None


def _intervals_of(apart: Comparison | None) -> dict[Row, Interval]:
    return {row.row: row.interval for row in (apart.rows if apart else ()) if row.interval}


def _with_turns(apart: Comparison, samples: Run) -> Comparison:
    """Return the table of the turns, with the rows that only one of the runs has."""
    rows = {row.row for row in apart.rows}
    how = "compare with a further --budget adds to the samples"
    turns = from_turns.comparison(samples, apart.margin, how, rows, _intervals_of(apart))
    timed = {compared.row: compared for compared in turns.rows}
    return replace(turns, rows=[timed.get(compared.row, compared) for compared in apart.rows])


def _warn_of_a_later_build(after: Side, names: Sequence[str]) -> Iterator[str]:
    if (record := kept.find(after)) and (file := restoring.first_change(record, Path(names[1]))):
        yield (
            f"the build on disk is no longer that of {names[1]}, as {file} has changed; compare "
            f"with {names[0]} alone times the build as it is now"
        )


@dataclass
class _Timing:
    """The turns of two kept builds, or of one and the present build."""

    runs: Sequence[Side]
    names: Sequence[str]
    request: CompareRequest
    interrupted: Callable[[Comparison], None]
    apart: Comparison | None = None
    """The comparison of the two runs' saved times."""

    def is_called_for(self, saved: Comparison) -> bool:
        """Tell whether the builds should take turns, given the table of what is saved."""
        if self.request.budget == 0 or saved.metric.is_exact:
            return False
        wants_more_time = self.request.gate.account(saved).wants_more_time
        if self.request.gate.needs_no_times:
            return wants_more_time
        if saved.paired_seconds is None:
            has_calls = any(row.reason is not Reason.NO_CALLS for row in saved.rows)
            return has_calls and bool(self._cases_to_time())
        return self._lacks_samples(saved) or wants_more_time

    def _lacks_samples(self, saved: Comparison | None) -> bool:
        if not saved or saved.paired_seconds is None or self.request.budget:
            return True
        return any(row.reason is Reason.NOT_TIMED for row in saved.rows)

    def take_turns(self, saved: Comparison | None) -> Comparison:
        """Time the picked rows as `ab` does, and return the table. Two runs' samples are saved."""
        builds = restoring.builds_of(
            self.runs, self.names, self.request.max_memory, self.request.benchmarks
        )
        seconds, cases = self.request.budget or COMPARE_BUDGET, self._cases_to_time()
        jobs = builds.jobs(cases)
        file = kept.comparison_file(*self.runs) if self.apart else None
        with (
            writing.claimed(file, if_taken=_TAKEN) as output,
            Pool(builds.setup, builds.interpreters, imports_of_jobs(jobs)) as pool,
        ):
            console.tell(
                f"the builds now take turns, until each row is decided or for "
                f"{format_duration(seconds)} (--budget); Ctrl-C prints the table so far"
            )
            pool.launch_needed_lanes(len(jobs), MOST_ROUNDS)
            samples = self._samples(pool, builds, cases)
            stored_checks.reuse(pool, self.runs, jobs, samples)
            changes.record(pool, jobs, samples)
            try:
                with saving.as_it_grows(samples, output, "compare") as saver:
                    proof, apart = Proof(pool, self.runs), _intervals_of(self.apart)
                    turns = ab.Turns(pool, jobs, samples, saver, self.request.gate, proof, apart)
                    turns.take(seconds, is_only_for_the_gate=not self._lacks_samples(saved))
            except KeyboardInterrupt:
                if so_far := self._table(samples) if saver.has_results else saved:
                    self.interrupted(so_far)
                raise
        return self._table(samples)

    def _table(self, samples: Run) -> Comparison:
        if self.apart:
            return _with_turns(self.apart, samples)
        return from_turns.comparison(samples, samples.margin, "give compare a larger --budget")

    def _cases_to_time(self) -> list[Case]:
        cases = [result.case for result in self.runs[-1].results]
        if not self.apart:
            rows = picked_from(self.names[0], [case.row for case in cases], self.request)
            return [case for case in cases if case.row in rows]
        rows = {compared.row for compared in self.apart.rows} & self._rows_for_turns()
        return [case for case in cases if case.row in rows]

    def _rows_for_turns(self) -> set[Row]:
        """Return the rows that may run on both builds, and were not seen to give other values."""
        earlier = {r.case: r for r in self.runs[0].results if r.status and not r.is_known_to_fail}
        return {
            new.case.row
            for new in self.runs[1].results
            if new.status == "ok" and new.case in earlier
            if not evidence.from_checks(earlier[new.case], new).values_differ
        }

    def _samples(self, pool: Pool, builds: KeptBuilds, cases: Collection[Case]) -> Run:
        """Return the paired run to add to, in which each case without rounds is to be checked."""
        settings, descriptions = pool.setup.settings(MOST_ROUNDS), preflight.describe_builds(pool)
        rows = self._rows_for_turns() if self.apart else {case.row for case in cases}
        jobs = builds.jobs(r.case for r in self.runs[-1].results if r.case.row in rows)
        shard = self.runs[-1].shard
        shard = shard if shard and len(shard.positions) == len(rows) else None
        flags = [
            word for pair in zip(("--before", "--after"), self.names, strict=False) for word in pair
        ]
        samples = _saved_turns(self.runs) or preflight.new_run(
            pool, jobs, settings, descriptions, flags, shard
        )
        samples.margin, samples.is_of_kept_runs = self.request.margin, True
        for side in samples.sides:
            side.results = [
                Result(result.case) if result.case in cases and not result.rounds else result
                for result in side.results
            ]
        return samples
