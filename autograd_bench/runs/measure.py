"""`run`: an untimed pass, then rounds over the suite in fresh workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from autograd_bench.engine import checks, instructions, preflight, same_data, schedule
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match, between_builds, by_model
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.schedule import Listener, Step, Stop
from autograd_bench.engine.setup import claim_machine
from autograd_bench.engine.turns import Pace
from autograd_bench.errors import InputError
from autograd_bench.output import conditions, console, saving
from autograd_bench.plan import validation
from autograd_bench.plan.metrics import INSTRUCTIONS
from autograd_bench.plan.request import Request, checked
from autograd_bench.plan.selection import Job
from autograd_bench.results import classic, likeness, writing
from autograd_bench.results.records import Run

DEFAULT_ROUNDS, _QUICK_ROUNDS = 8, 5
# More calls would only sharpen one process's number, while the doubt lies between processes.
_SECONDS_A_ROUND, _SECONDS_A_TINY_ROUND = 0.15, 0.05
# A shared machine changes pace several times a second, so the control work has to lie close.
_SLICES_A_ROUND = 4


@dataclass(frozen=True, kw_only=True)
class RunRequest(Request):
    num_iters: int | None = checked(validation.whole_number(0))
    output: Path | None = None

    @property
    def all_rounds(self) -> int:
        count = self.rounds or (_QUICK_ROUNDS if self.quick else DEFAULT_ROUNDS)
        return count if self.num_iters is None else min(count, self.num_iters)


class _FixedRounds(Stop):
    def pace(self, match: Match, open_matches: int, seconds_left: float) -> Pace:
        is_tiny = match.results[0].case.size == "tiny"
        seconds = _SECONDS_A_TINY_ROUND if is_tiny else _SECONDS_A_ROUND
        return Pace(seconds, slice_seconds=seconds / _SLICES_A_ROUND, most_slices=_SLICES_A_ROUND)


def measure(
    request: RunRequest,
    stored: Run | None = None,
    shows_progress: bool = True,
    prints_results: bool = False,
) -> Run:
    workloads, setup = console.chosen_workloads(request), claim_machine(request)
    with (
        writing.claimed(request.output) as output,
        Pool(setup, [Interpreter()], request.imports) as pool,
    ):
        settings = setup.settings(request.all_rounds, request.num_iters)
        pool.launch_every_lane(len(workloads), rounds=1)
        jobs, (run,) = preflight.prepare(pool, request, workloads, settings, request.arguments)
        if stored and (obstacle := likeness.obstacle_to_resuming(stored, run)):
            raise InputError(f"cannot resume {request.output}: {obstacle}")
        run = stored or run
        for warning in conditions.setup_warnings(run):
            console.warning(warning)
        stop = _FixedRounds(settings.rounds, calls=settings.calls)
        with saving.as_it_grows(run, output, "run", shows_progress) as saver:
            _fill(pool, jobs, run, stop, partial(_tell, saver, stop, prints_results))
    for warning in conditions.load_warnings(run):
        console.warning(warning)
    return run


def _fill(pool: Pool, jobs: Sequence[Job], run: Run, stop: Stop, listener: Listener) -> None:
    """Whatever the run still lacks, which is all of it unless it is being resumed."""
    matches = between_builds(jobs, pool.interpreters, [run])
    checks.check(pool, matches, listener)
    unproven = [m for m in matches if m.results[0].fingerprint and not m.results[0].repeats]
    if unproven:
        pool.close()  # whether a model repeats its values shows only under another parent
    if not run.settings.rounds:
        for model, of_model in by_model(unproven).items():
            pool.with_room(partial(same_data.confirm_repeatable, matches=of_model), model)
    if run.metric is INSTRUCTIONS:
        pool.close()
        instructions.measure(pool.setup, matches, listener)
    probe = same_data.note_whether_repeatable if unproven else None
    schedule.measure(pool, matches, stop, listener, [run.readings], probe)
    run.finished = True


def _tell(saver: saving.Saver, stop: Stop, prints_results: bool, step: Step) -> None:
    done = [r for r in step.results if r.status != "ok" or len(r.rounds) == stop.rounds]
    # Within a model's round, the samples of quick cases wait for each other.
    is_within_a_round = bool(step.results) and all(result.is_timed for result in step.results)
    saver.report(step, is_urgent=not is_within_a_round)
    for result in done:
        if result.status != "ok":
            console.note(f"{result.case.row}: {result.status}: {result.message}")
        elif prints_results and saver.record.sides[0].metric is not INSTRUCTIONS:
            print(classic.console_line(result), flush=True)
