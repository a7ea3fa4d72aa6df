"""Times builds in turns, until each row is decided or the budget is spent.

`ab` comes here with the builds that it was given, and `compare` with those that its runs kept.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from autograd_bench.builds import unstored_flags
from autograd_bench.comparison import changed_suite, changes, from_turns, needs, table
from autograd_bench.comparison.gate import Account, Gate
from autograd_bench.comparison.request import AbRequest
from autograd_bench.comparison.sampling import EveryRow, UntilDecided
from autograd_bench.engine import checks, instructions, schedule
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.engine.schedule import Capacity, Probe
from autograd_bench.engine.setup import claim_machine
from autograd_bench.engine.supervisor import OutOfTime
from autograd_bench.engine.trials import Trial, between_builds
from autograd_bench.errors import InputError
from autograd_bench.output import conditions, console, saving
from autograd_bench.output.environment import build_line, origin
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.results import likeness, writing
from autograd_bench.results.records import Result, Run
from autograd_bench.stats.intervals import FIRST_LOOK, Interval
from autograd_bench.units import counted, format_duration, format_seconds

Explainer = Callable[[Pool, Sequence[Job], Run, float], None]
"""A function that adds a sentence to each changed row of a run, by a time on the pool's clock."""

# Shares of the budget: the most that loading the builds may take of it, what the first checks and
# the explanations get, and by how much work under way may overrun it.
_FOR_LOADING, _FOR_CHECKS, _FOR_EXPLAINING, _OVERRUN = 0.2, 0.6, 0.2, 0.1
_SECONDS_OF_SILENCE = 5


def compare_builds(
    request: AbRequest,
    stored: Run | None = None,
    deliver: Callable[[Run, list[str]], None] | None = None,
    explain: Explainer | None = None,
) -> Run:
    """Time the request's builds, or add to the stored run.

    `deliver` gets the run and the warnings given so far, also after an interruption, since the
    intervals hold whenever the sampling stops.
    """
    workloads = console.chosen_workloads(request)
    if request.output:
        writing.Output(request.output)  # a bad one is refused before any install
    interpreters = request.interpreters()
    setup = claim_machine(request, interpreters)
    with (
        writing.claimed(request.output, None if stored else console.note) as output,
        Pool(setup, interpreters, request.imports) as pool,
    ):
        settings = setup.settings(request.most_rounds, request.num_iters)
        pool.launch_needed_lanes(len(workloads), request.most_rounds)
        rows = stored and [result.case.row for result in stored.before.results]
        jobs, planned = changed_suite.prepare(pool, request, workloads, settings, rows or None)
        planned.margin = request.margin
        run = _require_resumable(stored, planned, request) if stored else planned
        if output:
            unstored_flags.remember(planned.before, request.arguments)
        warned_of = announce(planned) if console.is_telling else []
        if from_turns.would_gain_from_one_thread(run):
            console.tell(from_turns.ONE_THREAD_ADVICE)
        try:
            with saving.as_it_grows(run, output, "ab") as saver:
                Turns(pool, jobs, run, saver, request.gate, explain=explain).take(request.seconds)
        finally:
            if deliver and (run.finished or any(r.is_measured for r in run.before.results)):
                deliver(run, warned_of)
    return run


def _require_resumable(stored: Run, planned: Run, request: AbRequest) -> Run:
    """Return the stored run, ready to go on, or refuse if it is unlike the planned one."""
    if len(stored.sides) != len(planned.sides):
        raise InputError(f"cannot resume {request.output}: it compares {len(stored.sides)} builds")
    for old, new in zip(stored.sides, planned.sides, strict=True):
        if old.settings.calls is None:  # or the rounds say how the calls are dealt out
            old.settings = replace(old.settings, rounds=new.settings.rounds)
        if obstacle := likeness.obstacle_to_resuming(old, new):
            raise InputError(f"cannot resume {request.output}: {obstacle}")
    stored.margin = planned.margin
    return stored


def announce(run: Run) -> list[str]:
    """Say what each side loaded, and return the warnings that were given."""
    for name, side in zip(_names_of_sides(run), run.sides, strict=True):
        console.note(f"{name}: {build_line(side)} {origin(side)}")
    warnings = list(conditions.paired_warnings(run))
    for warning in warnings:
        console.warning(warning)
    return warnings


def _names_of_sides(run: Run) -> Sequence[str]:
    return run.labels if run.further else ("before", "after")


def check_and_time(
    pool: Pool,
    trials: Sequence[Trial],
    policy: EveryRow,
    listener: Listener,
    probe: Probe | None = None,
    on_count: instructions.Receiver | None = None,
    proof: Probe | None = None,
) -> None:
    """Check the trials, and time them as the policy says, until its deadline.

    The checks leave a share of the time to the rounds, and go on if those end early. `probe`
    follows each model's checks and rounds, and `proof` follows its checks alone.
    """
    run, now = policy.run, pool.launcher.now
    readings = [side.readings for side in run.sides]
    while now() < policy.deadline:
        until = (1 - _FOR_CHECKS) * now() + _FOR_CHECKS * policy.deadline
        unequal = checks.check(pool, trials, listener, proof or probe, until=until)
        run.unequal_data = list(dict.fromkeys([*run.unequal_data, *unequal]))
        changes.note_what_ran(pool, trials, run)
        policy.begin(trials)
        try:
            schedule.run_rounds(pool, trials, policy, listener, readings, probe, on_count)
        finally:
            large = [trial.model for trial in trials if pool.is_too_large_for_two(trial.model)]
            run.by_process = list(dict.fromkeys([*run.by_process, *large]))
        if all(trial.is_checked for trial in trials):
            break


@dataclass
class Turns:
    """One command's timing of a paired run, which saves and shows each verdict at once."""

    pool: Pool
    jobs: Sequence[Job]
    run: Run
    saver: saving.Saver
    gate: Gate = field(default_factory=Gate)
    proof: Probe | None = None
    saved_times: Mapping[Row, Interval] | None = None
    explain: Explainer | None = None

    def __post_init__(self) -> None:
        self._now, self._earlier_seconds = self.pool.launcher.now, self.run.seconds
        self._trials = between_builds(self.jobs, self.pool.interpreters, self.run.sides)
        self._rows = {case.row for job in self.jobs for case in job.cases}
        timeout = self.pool.setup.timeout
        self._policy = UntilDecided(
            self.run, math.inf, timeout, self.gate, self._rows, self.saved_times
        )
        self._step, self._stepped_at = Activity("starting", ""), self._now()
        self._began, self._share_done, self._has_foretold = 0.0, 0.0, False

    def take(self, budget: float, is_only_for_the_gate: bool = False) -> None:
        """Time the rows for a budget of seconds, and for as long again if a gate needs that."""
        for side in self.run.sides:
            side.finished = False
        is_only_for_the_gate |= self.gate.needs_no_times
        if may_go_on := bool(self.gate.fail_on) and budget < math.inf and not is_only_for_the_gate:
            console.tell(
                f"a gate may take twice the budget of {format_duration(budget)} to clear a row"
            )
        if (loading := self._now()) > _FOR_LOADING * budget:
            self._began = loading - _FOR_LOADING * budget
            whole = format_duration(self._began + budget)
            console.tell(
                f"loading the builds took {format_duration(loading)}, so this needs {whole}"
            )
        end = self._began + budget
        self._policy.is_only_for_the_gate = is_only_for_the_gate
        for_explaining = _FOR_EXPLAINING * budget if self.explain and budget < math.inf else 0
        self._time_until(end - for_explaining, budget)
        if may_go_on and (account := self._account()).wants_more_time:
            rows = counted(len(account.in_doubt), "row")
            console.tell(f"the gate has not cleared {rows}, so this takes up to the budget again")
            self._policy.is_only_for_the_gate, end = True, end + budget
            self._time_until(end - for_explaining, budget)
        if self.explain:
            with self._giving_up_at(end + _OVERRUN * budget):
                self.explain(self.pool, self.jobs, self.run, end)
        self.run.finish(self.run.seconds)

    def _account(self) -> Account:
        table = partial(from_turns.comparison, only=self._rows, saved_times=self.saved_times)
        return self.gate.account(table(self.run, self.run.margin))

    def _time_until(self, deadline: float, budget: float) -> None:
        self._share_done = 0.0
        self._policy.deadline, self.pool.while_waiting = deadline, self._break_a_long_silence
        try:
            with self._giving_up_at(deadline + _OVERRUN * budget):
                check_and_time(self.pool, self._trials, self._policy, self._show, proof=self.proof)
        finally:
            self.pool.while_waiting = lambda: None
            self.run.seconds = self._earlier_seconds + self._now()

    @contextlib.contextmanager
    def _giving_up_at(self, moment: float) -> Iterator[None]:
        """End whatever work is still under way at this moment."""
        self.pool.deadline = moment
        try:
            yield
        except OutOfTime:
            self.pool.close()
            console.tell(f"the budget ran out in the middle of {self._step}")
        finally:
            self.pool.deadline = math.inf

    def _break_a_long_silence(self) -> None:
        if (waited := self._now() - self._stepped_at) > _SECONDS_OF_SILENCE:
            seconds = int(waited // _SECONDS_OF_SILENCE * _SECONDS_OF_SILENCE)
            subject = f"{self._step.subject}, for {seconds} s so far"
            self.saver.show(self._with_progress(replace(self._step, subject=subject)))

    def _with_progress(self, step: Activity) -> Activity:
        spent = (self._now() - self._began) / (self._policy.deadline - self._began)
        self._share_done = min(1.0, max(spent, step.share_done, self._share_done))
        return replace(step, share_done=self._share_done)

    def _show(self, step: Activity) -> None:
        """Save the run when due, show its progress, and print each new change or failure."""
        run, policy = self.run, self._policy
        self._step, self._stepped_at = step, self._now()
        run.seconds = self._earlier_seconds + self._now()
        if run.before.readings and (undecided := policy.undecided):
            step = replace(step, stage=f"{step.stage}, {undecided} undecided")
        changed = [entry for entry in policy.take_newly_decided() if entry[1].verdict != "same"]
        self.saver.report(self._with_progress(step), bool(changed) or not run.before.readings)
        for (_, after), decision in changed:
            name = f"{after.case.row} on {self._side_of(after)}" if run.further else after.case.row
            outcome = f"{decision.verdict}, {table.ratio_text(decision.speedup, decision.bounds)}"
            console.tell(f"verdict on {name}: {outcome}")
        for result in filter(lambda result: result.has_failed, step.results):
            console.tell(f"{self._side_of(result)}: {result.case.row}: {result.failure}")
        if step.results and not self._has_foretold and not run.before.readings:
            self._foretell_too_little_time()

    def _foretell_too_little_time(self) -> None:
        """Say as soon as it shows that the calls are too long for every row to get an interval."""
        pairs = [(m.results[0], m.results[1]) for m in self._trials if m.can_run and not m.rounds]
        slowest = max(self._trials, key=lambda trial: trial.seconds_a_call)
        is_quick = slowest.seconds_a_call < _SECONDS_OF_SILENCE / 10
        if is_quick or not pairs or self.gate.needs_no_times:
            return
        capacity = Capacity(len(self.pool.lanes), self.pool.start_up_seconds)
        rounds = needs.seconds_for(
            self._policy.evidence, [(p, FIRST_LOOK) for p in pairs], capacity
        )
        # The rows that are not checked yet are taken to be like those that are.
        untried = sum(not trial.results[0].status for trial in self._trials)
        needed = (self._now() + rounds) * (1 + untried / len(pairs))
        is_known = untried <= len(pairs) or self._now() + rounds > self._policy.deadline
        if is_known and needed > self._policy.deadline:
            self._has_foretold = True
            console.tell(
                f"a call of {slowest.results[0].case.row} takes "
                f"{format_seconds(slowest.seconds_a_call)}, so an interval for every row needs a "
                f"--budget of about {needed:.0f}"
            )

    def _side_of(self, result: Result) -> str:
        sides = zip(_names_of_sides(self.run), self.run.sides, strict=True)
        return next(name for name, side in sides if any(result is own for own in side.results))
