"""The untimed pass: does each case run, what are its values, and what does it use?"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from autograd_bench import protocol
from autograd_bench.engine import fingerprints, same_data, second_check
from autograd_bench.engine.handle import Worker, call_of
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.engine.schedule import Probe
from autograd_bench.engine.trials import Trial, group_by_model
from autograd_bench.errors import CaseFailure
from autograd_bench.grouping import grouped
from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import GPU_TIME
from autograd_bench.plan.selection import Job
from autograd_bench.plan.tasks import STEP, TASKS
from autograd_bench.results.counts import AMOUNTS, Counts
from autograd_bench.results.records import Result
from autograd_bench.stats import values
from autograd_bench.stats.agreement import Sketches, are_equal, is_noisy, mismatch

# Work that grows is looked at ever further apart, since a cache may fill up and start over.
_LOOKS_THAT_SHOW_GROWTH, _MOST_LOOKS, _SECONDS_TO_LOOK, _BEYOND_DOUBT = 4, 11, 0.5, 1000


def check(
    pool: Pool,
    trials: Sequence[Trial],
    listener: Listener,
    probe: Probe | None = None,
    compares_values: bool = True,
    until: float = math.inf,
) -> list[str]:
    """Give each result a status, and return the models whose data differs between the builds.

    No model is begun after the time `until`. `probe` follows the checks of each.
    """
    unequal_data: list[str] = []
    checked: list[Trial] = []

    def check_model(own: list[Trial], listener: Listener, lane: Lane) -> None:
        if not _check_model(lane, own, listener, compares_values):
            unequal_data.append(own[0].model)
        if own[0] not in checked:
            if probe:
                probe(lane, own)
            checked.extend(own)
        if not own[0].job.shares_its_worker:
            lane.end_workers()

    def check_all(due: Sequence[Trial], listener: Listener, until: float = math.inf) -> None:
        work = {m: partial(check_model, own, listener) for m, own in group_by_model(due).items()}
        pool.deal_out(work, lambda: not checked or pool.launcher.now() < until)

    with pool.watching_files() if compares_values else contextlib.nullcontext():
        check_all([m for m in trials if not m.is_checked], listener, until)
        with second_check.of_failed_baselines(checked if compares_values else []) as again:
            check_all(again, lambda step: listener(replace(step, results=())))
    _confirm_values(pool, [m for m in checked if compares_values and _may_be_blamed(m)], listener)
    for trial in checked:
        pool.forget_shortage(trial.model)
        trial.is_checked = True
    return unequal_data


def _check_model(
    lane: Lane, trials: Sequence[Trial], listener: Listener, compares_values: bool
) -> bool:
    """Check one model's cases, and return whether all builds have the same data."""
    job, interpreters = trials[0].job, trials[0].interpreters
    lane.one_at_a_time = lane.pool.is_too_large_for_two(job.name)
    with lane.pool.lock:
        listener(Activity("checking", job.name))
    lane.launch(interpreters)
    alike = same_data.ensure(lane, job, interpreters)
    for trial in trials:
        trial.job = job = alike or job

    untried = [trial for trial in trials if any(r.status is None for r in trial.results)]
    every_check = [
        _TaskCheck(job, task, interpreter, [trial.results[side] for trial in own])
        for side, interpreter in enumerate(interpreters)
        for task, own in grouped(untried, lambda trial: trial.results[0].case.task).items()
    ]
    # With a recording, a case has other data than its run drew.
    due = [each for each in every_check if job.recording or not each.recall()]
    for each in due:
        each.run_once(lane)
    by_task = grouped(every_check, lambda each: each.task)
    is_settled = {task: _agree_plainly(own) for task, own in by_task.items()}
    for each in due:
        if compares_values and not is_settled[each.task]:
            each.allow_for_rounding(lane)

    # All at once and last, so that an interrupted check is made again on every API and build.
    results = [result for each in due for result in each.results]
    lane.pool.files.require_unchanged(may_skip=not any(each.failures for each in due))
    with lane.pool.lock:
        for each in due:
            each.conclude()
        listener(Activity("checking", job.name, results))
    return alike is not None


def _may_be_blamed(trial: Trial) -> bool:
    """Tell whether other values could make the case `differs`, now or beside a later run."""
    first, *others = trial.results
    seems_to_differ = any(values.may_differ(first, other) for other in others)
    return bool(first.fingerprint) and not first.repeats and (seems_to_differ or not others)


def _confirm_values(pool: Pool, trials: Sequence[Trial], listener: Listener) -> None:
    """Note whether the first build gives each case the same values under another parent.

    A model with unseeded data gives other values in every process, and no build is to blame.
    """

    def confirm(trials: Sequence[Trial], lane: Lane) -> None:
        for trial in trials:
            first = trial.variants[0]
            with contextlib.suppress(CaseFailure):
                worker = lane.worker(first.interpreter)
                data = worker.load(trial.job).data
                tensors = fingerprints.take(worker, trial.job, first.result.case.row)
                again = fingerprints.to_store(data, tensors)
                first.result.repeats = values.is_repeated(first.result, again)

    if trials:
        pool.lanes[0].close()
    for model, own in group_by_model(trials).items():
        pool.untimed(partial(confirm, own), model)
        listener(Activity("checking", model, [trial.results[0] for trial in own if trial.can_run]))


@dataclass
class _TaskCheck:
    """The check of one task on one build, under each API."""

    job: Job
    task: str
    interpreter: Interpreter
    results: list[Result]
    sketches: dict[Row, Sketches] = field(default_factory=dict)
    failures: dict[Row, CaseFailure] = field(default_factory=dict)
    settled: dict[Row, protocol.Settled] = field(default_factory=dict)
    loaded: protocol.Loaded | None = None
    where_modes_part: str | None = None

    def recall(self) -> bool:
        """Take the fingerprints from the results, if a run has already checked them all."""
        is_checked = all(r.status == "ok" and r.fingerprint for r in self.results)
        for result in self.results if is_checked else ():
            assert result.fingerprint
            self.sketches[result.case.row] = result.fingerprint.of_every_call()
        return is_checked

    def run_once(self, lane: Lane) -> None:
        """Run the task under each API, and take its fingerprints and its counts."""
        worker = lane.worker(self.interpreter)
        for row in self._rows_to_run():
            try:
                self.loaded = worker.load(self.job)
                sketches = fingerprints.take(worker, self.job, row)
                self.settled[row], self.sketches[row] = worker.remote.settle(), sketches
                self._note_what_was_loaded(lane, worker)  # the next call may end the worker
            except CaseFailure as failure:
                self.failures[row] = failure
        self._require_own_copy_of_project(worker)
        for result in self._results_that_ran():
            self._watch(lane, worker, result)
        try:
            if self.sketches and self.loaded and self.loaded.stays_open:
                worker.finish(self.job)
        except CaseFailure as failure:  # such as a test's assertion
            self.failures = dict.fromkeys(self.sketches, failure) | self.failures
        worker.pause()

    def _watch(self, lane: Lane, worker: Worker, result: Result) -> None:
        """Give a result what only watched calls show. If they fail, it loses no more than that."""
        row, settled = result.case.row, self.settled[result.case.row]
        result.call_seconds, result.compile_seconds = settled.seconds, settled.compile_seconds
        result.remark = settled.remark
        lane.pool.late_imports[self.interpreter, result.case] = settled.imports
        try:
            worker.choose(self.job, call_of(self.job, row))
            result.counts = worker.remote.count()
            if not self.job.workload.is_built_in and (growth := _growth(worker, result)):
                self.failures[row] = growth
        except CaseFailure as failure:
            missing = f"no exact counts, as {'the profiled call failed: ' * failure.tried}"
            result.remark = "; ".join(filter(None, [settled.remark, missing + failure.message]))
        result.compilations = settled.compilations
        if lane.pool.setup.metric is GPU_TIME and not result.launches:
            self.failures.setdefault(row, CaseFailure("unsupported", "no kernel of it was seen"))
        with contextlib.suppress(CaseFailure):
            if worker.call:
                result.runs_an_edit = bool(lane.pool.edits and worker.remote.edits_run())
                lane.pool.watched.add(result.case)
                worker.note_used_files()

    def _require_own_copy_of_project(self, worker: Worker) -> None:
        if (project := self.interpreter.project) and self.sketches:
            with contextlib.suppress(CaseFailure):
                if self.failures:  # which ended the worker, and what its calls had imported
                    fingerprints.take(worker, self.job, next(iter(self.sketches)))
                worker.remote.prove_project(
                    str(self.job.workload.path), project.changed, project.uncompiled
                )

    def _note_what_was_loaded(self, lane: Lane, worker: Worker) -> None:
        worker.note_used_files()
        if (package := self.interpreter.package) and self.interpreter not in lane.pool.packages:
            loaded = worker.remote.find_package(package.name, package.modules, package.folder)
            lane.pool.packages[self.interpreter] = loaded

    def allow_for_rounding(self, lane: Lane) -> None:
        """Measure the rounding noise, and fail the task if its APIs disagree by more."""
        worker = lane.worker(self.interpreter)
        measured = fingerprints.with_rounding_noise(worker, self.job, self.sketches)
        by_api = map(fingerprints.without_changes, (self.sketches | measured).values())
        if len(self.sketches) == 2 and (difference := mismatch(*by_api)):
            cause = f"torch.autograd.functional and torch.func disagree: {difference}"
            if TASKS[self.task].uses_forward_mode:
                with contextlib.suppress(CaseFailure):
                    worker.load(self.job)
                    self.where_modes_part = worker.remote.where_modes_part()
            if not self.where_modes_part:
                self.failures |= dict.fromkeys(self.sketches, CaseFailure("wrong", cause))
        for result in self._results_that_ran():
            row = result.case.row
            with_noise = measured.get(row)
            self.sketches[row] = with_noise or fingerprints.with_unknown_noise(self.sketches[row])
            may_be_finer = result.case.dtype != "float64" and not result.case.baseline
            if may_be_finer and with_noise is not None and is_noisy(with_noise):
                result.fine_fingerprint = fingerprints.in_float64(worker, self.job, row, with_noise)
        worker.pause()

    def conclude(self) -> None:
        """Write what the check found into the results."""
        for result in self.results:
            row, result.status = result.case.row, "ok"
            result.cross_checked = len(self.sketches) == 2 and not self.where_modes_part
            if self.loaded:
                result.inputs, result.message = self.loaded.signature, self.loaded.note
                result.device_settings = self.loaded.device_settings
                result.has_only_a_tiny_sample = self.loaded.has_only_a_tiny_sample
                result.wrt = self.loaded.wrt and (
                    "parameters" if row.task == STEP else self.loaded.wrt
                )
            if self.where_modes_part:
                result.message = f"the two APIs give different values: {self.where_modes_part}"
            if self.loaded and row in self.sketches:
                result.fingerprint = fingerprints.to_store(self.loaded.data, self.sketches[row])
                result.repeats = self.job.workload.is_known_to_repeat
            if row in self.failures:
                result.fail(self.failures[row])

    def _results_that_ran(self) -> list[Result]:
        return [result for result in self.results if result.case.row in self.sketches]

    def _rows_to_run(self) -> list[Row]:
        rows = [result.case.row for result in self.results]
        stand_in = TASKS[self.task].checked_against
        if stand_in and any(case.api == "func" for case in self.job.cases):
            rows.append(rows[0]._replace(task=stand_in, api="func"))
        return rows


def _agree_plainly(task_checks: Sequence[_TaskCheck]) -> bool:
    """Tell whether the results agree so closely that rounding need not be measured.

    A lone build's values are stored for an unknown other.
    """
    every = [sketches for task in task_checks for sketches in task.sketches.values()]
    is_whole = len(task_checks) > 1 and not any(task.failures for task in task_checks)
    return is_whole and all(are_equal(every[0], other) for other in every[1:])


def _growth(worker: Worker, result: Result) -> CaseFailure | None:
    """Return a failure if a case's counts grow from call to call, and go on growing."""
    counts, seconds = [result.counts], result.call_seconds or 0
    if seconds > _SECONDS_TO_LOOK:
        return None
    while len(counts) < _LOOKS_THAT_SHOW_GROWTH or (
        len(counts) < _MOST_LOOKS
        and seconds * 2 ** len(counts) < _SECONDS_TO_LOOK
        and (counts[-1].peak_bytes or 0) <= _BEYOND_DOUBT * (counts[0].peak_bytes or 1)
    ):
        counts.append(worker.remote.count(after=2 ** (len(counts) - 1)))
        if not _describe_growth(counts):
            return None
    return CaseFailure(
        "failed",
        f"its work grows with each call, so it has no one time ({_describe_growth(counts)}); "
        "start each call from the same state",
    )


def _describe_growth(counts: Sequence[Counts]) -> str | None:
    """Name the first count that grew with every call, or return None."""
    for amount in AMOUNTS:
        figures = [amount.of(each) or 0 for each in counts]
        if all(old < new for old, new in pairwise(figures)):
            return f"{amount.label}: from {amount.text(counts[0])} to {amount.text(counts[-1])}"
    return None
