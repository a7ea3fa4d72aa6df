"""`run`: an untimed pass, then rounds over the suite in fresh workers."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from autograd_bench.builds import keeping
from autograd_bench.engine import checks, fingerprints, preflight, schedule
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.engine.schedule import Policy
from autograd_bench.engine.setup import claim_machine
from autograd_bench.engine.trials import Trial, between_builds
from autograd_bench.engine.turns import Pace
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.output import conditions, console, saving
from autograd_bench.plan import validation
from autograd_bench.plan.request import Request, checked
from autograd_bench.plan.selection import Job
from autograd_bench.results import classic, likeness, writing
from autograd_bench.results.records import Result, Run

DEFAULT_ROUNDS = 4
# More calls would only sharpen one process's number, while the doubt lies between processes.
_SECONDS_A_ROUND, _SECONDS_A_TINY_ROUND = 0.1, 0.05
_SECONDS_A_LONG_CALL, _ROUNDS_OF_LONG_CALLS = 0.05, 2


@dataclass(frozen=True, kw_only=True)
class RunRequest(Request):
    num_iters: int | None = checked(validation.whole_number(0))
    output: Path | None = None
    no_keep: bool = False

    @property
    def all_rounds(self) -> int:
        count = self.rounds or DEFAULT_ROUNDS
        return count if self.num_iters is None else min(count, self.num_iters)


class _FixedRounds(Policy):
    """A policy that gives every case the same rounds, or half of them if its calls are long."""

    spares_long_calls = False
    """Whether the build is kept, so that its turns will decide and these times only stand in."""

    def is_finished(self, result: Result) -> bool:
        first_call = result.rounds[0].slices[0][0] if result.rounds else 0
        is_long = self.spares_long_calls and first_call > _SECONDS_A_LONG_CALL
        return len(result.rounds) >= (_ROUNDS_OF_LONG_CALLS if is_long else self.rounds)

    def is_open(self, trial: Trial) -> bool:
        # An exact metric has no rounds to finish.
        return trial.can_run and not (self.rounds and self.is_finished(trial.results[0]))

    def pace(self, trial: Trial) -> Pace:
        is_tiny = trial.results[0].case.size == "tiny"
        return Pace(_SECONDS_A_TINY_ROUND if is_tiny else _SECONDS_A_ROUND, least_calls=1)


def time_build(request: RunRequest, stored: Run | None = None, prints_results: bool = False) -> Run:
    """Time the request's cases on this build, or finish a stored run, and keep the build."""
    workloads, setup = console.chosen_workloads(request), claim_machine(request)
    began = time.time()
    with (
        writing.claimed(request.output, None if stored else console.note) as output,
        Pool(setup, [Interpreter()], request.imports) as pool,
    ):
        settings = setup.settings(request.all_rounds, request.num_iters)
        keeps = bool(output and output.samples) and not request.no_keep and request.num_iters != 0
        pool.launch_needed_lanes(len(workloads), settings.rounds)
        jobs, run = preflight.prepare(pool, request, workloads, settings, request.arguments)
        if stored and (obstacle := likeness.obstacle_to_resuming(stored.before, run.before)):
            raise InputError(f"cannot resume {request.output}: {obstacle}")
        run = stored or run
        (side,) = run.sides
        torch_files = _list_torch_files(pool) if keeps else None
        for warning in conditions.setup_warnings(side):
            console.warning(warning)
        policy = _FixedRounds(settings.rounds, calls=settings.calls)
        policy.spares_long_calls = keeps and not request.rounds and settings.calls is None
        with saving.as_it_grows(run, output, "run") as saver:
            _fill(pool, jobs, run, policy, partial(_save_and_print, saver, policy, prints_results))
    for warning in conditions.load_warnings(side):
        console.warning(warning)
    if torch_files and request.output:
        (interpreter,) = pool.interpreters
        observed = keeping.Observed(interpreter, torch_files, pool.used_files[interpreter], began)
        keeping.keep(side, request.output, request, jobs, observed)
    return run


def _list_torch_files(pool: Pool) -> dict[str, str] | None:
    try:
        return preflight.list_files(pool)
    except InputError as error:
        console.note(f"this build will not be kept: {error}")
        return None


def _fill(pool: Pool, jobs: Sequence[Job], run: Run, policy: Policy, listener: Listener) -> None:
    """Add whatever the run still lacks, which is all of it unless it is being resumed."""
    trials, (side,) = between_builds(jobs, pool.interpreters, run.sides), run.sides
    # The checks show which files the models use. Those that a resumed run skips need a call.
    is_resumed = any(result.status for result in side.results)
    checks.check(pool, trials, listener, _call_each if is_resumed else None)
    schedule.run_rounds(pool, trials, policy, listener, [side.readings])
    side.finished = True


def _call_each(lane: Lane, trials: Sequence[Trial]) -> None:
    for trial in (trial for trial in trials if trial.can_run):
        worker = lane.worker(trial.interpreters[0])
        with contextlib.suppress(CaseFailure):
            fingerprints.take(worker, trial.job, trial.results[0].case.row)
            worker.note_used_files()


def _save_and_print(
    saver: saving.Saver, policy: _FixedRounds, prints_results: bool, step: Activity
) -> None:
    done = [r for r in step.results if r.status != "ok" or policy.is_finished(r)]
    # Within a model's round, the samples of quick cases wait for each other.
    is_within_a_round = bool(step.results) and all(result.is_timed for result in step.results)
    saver.report(step, is_urgent=not is_within_a_round)
    for result in done:
        if result.status != "ok":
            console.note(f"{result.case.row}: {result.status}: {result.message}")
        elif prints_results and not saver.record.before.metric.is_exact:
            print(classic.console_line(result), flush=True)
