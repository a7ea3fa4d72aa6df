"""`compare` for two runs whose builds were kept: it times those in turns, and saves the samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from autograd_bench.builds import kept
from autograd_bench.builds.restoring import NotRestorable
from autograd_bench.comparison import changes, kept_builds, like_runs, paired, pairing, saved_runs
from autograd_bench.comparison.kept_builds import KeptBuilds
from autograd_bench.comparison.measure import until_decided
from autograd_bench.engine import preflight
from autograd_bench.engine.matches import imports_of_jobs
from autograd_bench.engine.pool import Pool
from autograd_bench.machine import host
from autograd_bench.output import console, saving
from autograd_bench.plan import operators
from autograd_bench.plan.case import Row
from autograd_bench.plan.validation import MOST_ROUNDS
from autograd_bench.protocol import Description
from autograd_bench.results import writing
from autograd_bench.results.reading import read_samples
from autograd_bench.results.records import Result, Run, Side
from autograd_bench.stats import values
from autograd_bench.stats.verdicts import ComparedRow, Comparison
from autograd_bench.units import format_duration

DEFAULT_BUDGET = 480
_HOW_TO_GO_ON = "`compare` with a further --budget adds to the saved samples."


def saved_samples(before: Side, after: Side) -> Run | None:
    file = kept.comparison_file(before, after)
    return read_samples(file) if file.exists() else None


@dataclass(frozen=True)
class Turns:
    """How `compare` may time kept builds."""

    budget: float | None = None
    is_shown: bool = False
    is_for_a_gate: bool = False
    interrupted: Callable[[Comparison], None] = lambda _so_far: None
    """The function that is given the table so far after Ctrl-C."""


def compare(
    apart: Comparison, runs: Sequence[Side], names: Sequence[str], turns: Turns
) -> Comparison:
    """Return the comparison from turns where it can be had, and else `apart`, with the reason.

    Saved samples answer at once, unless a budget asks for more.
    """
    samples = saved_samples(*runs)
    if samples and not turns.budget:
        return merge_with_turns(apart, samples)
    try:
        if like_runs.is_called_for(runs[0], runs[1]):
            again = like_runs.saved_run(*runs) or like_runs.measure(
                runs[0], runs[1], names[1], turns.is_shown
            )
            apart = saved_runs.compare(runs[0], again, apart.margin)
        records = kept_builds.find(runs, names)
        seconds = turns.budget or DEFAULT_BUDGET
        if turns.is_shown:
            console.note(
                "both builds were kept, so they now take turns, until each row is decided or for "
                f"{format_duration(seconds)} (--budget); Ctrl-C prints the table so far"
            )
        builds = kept_builds.restore(runs, names, records)
        timing = _Timing(builds, runs, samples, apart.margin)
        try:
            timing.run(seconds, turns)
        except KeyboardInterrupt:
            turns.interrupted(
                merge_with_turns(apart, timing.samples) if timing.has_rounds else apart
            )
            raise
    except (NotRestorable, preflight.Unloadable) as obstacle:
        if samples:
            so_far = merge_with_turns(apart, samples)
            return replace(so_far, warnings=[f"no rounds were added: {obstacle}", *so_far.warnings])
        reason = f"only the saved times were judged, as {obstacle}"
        return replace(apart, warnings=[reason, *apart.warnings])
    return merge_with_turns(apart, timing.samples)


def merge_with_turns(apart: Comparison, samples: Run) -> Comparison:
    """Return the table of the turns, with the rows that the runs had settled without times."""
    comparison = paired.compare(samples, apart.margin, _HOW_TO_GO_ON)
    from_turns = {row.row: row for row in comparison.rows}
    rows = [
        _unless_saved_times_disagree(from_turns[row.row], row)
        if _is_from_turns(row, from_turns)
        else row
        for row in apart.rows
    ]
    return replace(comparison, rows=rows)


def _is_from_turns(apart: ComparedRow, from_turns: Mapping[Row, ComparedRow]) -> bool:
    return bool(apart.speedup) or (apart.verdict == "unpaired" and apart.row in from_turns)


def _unless_saved_times_disagree(row: ComparedRow, apart: ComparedRow) -> ComparedRow:
    """Withhold a `same` that the saved times deny: the change may lie outside the kept builds."""
    if row.verdict != "same" or apart.verdict not in ("faster", "slower"):
        return row
    note = f"the same in turns, but {apart.verdict} by the saved times, {apart.speedup:.2f}x"
    return replace(
        row,
        verdict="unsure",
        note=note,
        suspected=apart.verdict,
        may_yet_be_decided=False,
        has_few_calls=False,
    )


class _Timing:
    """Times two kept builds in turns, and saves the samples in the cache."""

    def __init__(
        self, builds: KeptBuilds, runs: Sequence[Side], samples: Run | None, margin: float
    ) -> None:
        self._builds, self._is_proven = builds, samples is not None
        self._file = kept.comparison_file(*runs)
        self.samples = samples or Run(list(_without_rounds(runs, builds)), margin)
        self.samples.margin = margin
        for side in self.samples.sides:
            side.finished = False

    @property
    def has_rounds(self) -> bool:
        return any(result.rounds for result in self.samples.before.results)

    def run(self, seconds: float, turns: Turns) -> None:
        """Take turns for up to so many seconds, after proving new builds to be their runs'."""
        builds, samples = self._builds, self.samples
        timed = (new.case for old, new in samples.pairs if pairing.may_be_timed(old, new))
        jobs = builds.jobs(timed)
        with (
            writing.claimed(self._file) as output,
            Pool(builds.setup, builds.interpreters, imports_of_jobs(jobs)) as pool,
        ):
            pool.launch_needed_lanes(len(jobs), MOST_ROUNDS)
            descriptions = preflight.describe_builds(pool)
            started = pool.launcher.now()
            if not self._is_proven:
                self._update_builds(descriptions)
                changes.record(pool, jobs, samples)
            with saving.as_it_grows(samples, output, "compare", turns.is_shown) as saver:
                proof = (
                    None
                    if self._is_proven
                    else builds.proof(pool, {r.case for r in samples.after.results if r.status})
                )
                until_decided(
                    pool,
                    jobs,
                    samples,
                    started,
                    seconds,
                    saver,
                    turns.is_shown,
                    turns.is_for_a_gate,
                    proof,
                )

    def _update_builds(self, descriptions: Sequence[Description]) -> None:
        """Record each side's variables and project digest as the restored builds have them."""
        sides = zip(self.samples.sides, descriptions, strict=True)
        for index, (side, description) in enumerate(sides):
            side.build = replace(
                side.build,
                environment=description.build.environment,
                project_digest=self._builds.digest_beside_torch(index),
            )


def _without_rounds(runs: Sequence[Side], builds: KeptBuilds) -> tuple[Side, Side]:
    """Return the two runs with the rows that both have, and with their checks but no times."""
    results = [{result.case.row: result for result in run.results} for run in runs]
    rows = [row for row in results[0] if row in results[1]]
    for row in rows:
        old, new = (own[row] for own in results)
        is_operator = builds.records[1].jobs[row.subject].suite == operators.SUITE
        if is_operator and old.case == new.case and values.have_other_data(old, new):
            # The builds' sample generators differ. In turns they get one sample, and new checks.
            results[0][row], results[1][row] = Result(old.case), Result(new.case)
    before, after = (
        replace(
            run,
            settings=replace(
                run.settings, rounds=MOST_ROUNDS, calls=None, allocator=builds.setup.allocator
            ),
            machine=host.describe(),
            results=[replace(own[row], rounds=[]) for row in rows],
            readings=[],
            shard=run.shard if runs[0].shard == runs[1].shard else None,
        )
        for run, own in zip(runs, results, strict=True)
    )
    return before, after
