"""The probe of `explain`: each case's counts once, and its profiles in every round."""

from __future__ import annotations

import contextlib
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from autograd_bench import protocol
from autograd_bench.comparison import changes
from autograd_bench.engine import orders, rounds
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.instructions import ByFunction
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.trials import Trial, Variant
from autograd_bench.engine.turns import Failed, Pace
from autograd_bench.errors import CaseFailure
from autograd_bench.explanation.records import CaseProfile
from autograd_bench.plan.case import Row
from autograd_bench.stats.summary import log_time

Taken = TypeVar("Taken")

_SECONDS_BESIDE_FORWARD = 0.05
_SECONDS_A_TURN, _MOST_CALLS_A_TURN = 0.005, 9
_SECONDS_A_ROUND, _MOST_TURNS_A_ROUND = 0.04, 8


@dataclass
class Findings:
    """The profiles that were taken of one build."""

    trace_folder: Path | None = None
    profiles: dict[Row, CaseProfile] = field(default_factory=dict)
    traces: dict[Row, Path] = field(default_factory=dict)
    gaps: dict[Row, str] = field(default_factory=dict)
    """The reason for each case that runs but could not be profiled in full."""

    def note_gap(self, row: Row, failure: CaseFailure) -> None:
        self.gaps.setdefault(row, f"{failure.status}: {failure.message}")


def probe(findings: Sequence[Findings], lane: Lane, trials: Sequence[Trial]) -> None:
    """Profile a trial in the workers that have just timed it.

    The schedule's own rounds give the verdict, and lend their workers to the profilers.
    """
    for trial in trials:
        if all(result.fingerprint for result in trial.results):
            # A lone build has no rounds, as nothing is concluded from its times.
            with_times = len(findings) == 1 or all(result.is_timed for result in trial.results)
            with contextlib.suppress(CaseFailure):
                _Profiling(findings, lane, trial).run(with_times)


def store_instructions(
    findings: Sequence[Findings], trial: Trial, side: int, costs: ByFunction | CaseFailure
) -> None:
    """Store a case's instruction counts beside its profile."""
    row, own = trial.results[side].case.row, findings[side]
    if isinstance(costs, CaseFailure):
        own.note_gap(row, costs)
    elif row in own.profiles:
        own.profiles[row].instructions = costs


class _Profiling:
    def __init__(self, findings: Sequence[Findings], lane: Lane, trial: Trial) -> None:
        self._findings, self._lane, self._trial = findings, lane, trial
        self._row = trial.results[0].case.row
        self._cpu: int | None = None
        self._calls = 1
        self._also = _further_files_to_trace(lane.pool, trial)

    def run(self, with_times: bool) -> None:
        """Take each side's exact costs if they are missing, and then a round of profiles."""
        if any(self._row in findings.gaps for findings in self._findings):
            return
        profiles = [self._take_costs_once(index) for index in range(len(self._findings))]
        if not with_times:
            return
        seconds = max(case_profile.seconds for case_profile in profiles)
        self._calls = min(max(1, round(_SECONDS_A_TURN / seconds)), _MOST_CALLS_A_TURN)
        passes = min(max(1, round(_SECONDS_A_ROUND / seconds)), _MOST_TURNS_A_ROUND)
        each_order = list(islice(orders.never_twice_in_a_row(len(profiles)), max(2, passes)))
        profiled = self._in_turns(each_order[:passes], self._profile)
        is_traced = all(case_profile.traced for case_profile in profiles)
        traced = self._in_turns(each_order, self._trace_lines) if is_traced else []
        with self._lane.pool.lock:
            for index, case_profile in enumerate(profiles):
                case_profile.rounds.append([turn[index] for turn in profiled])
                if whole := [turn[index] for turn in traced if all(turn.values())]:
                    case_profile.traced_rounds.append(list(filter(None, whole)))

    def _in_turns(
        self, each_order: Sequence[Sequence[int]], take: Callable[[Worker], Taken]
    ) -> list[dict[int, Taken]]:
        """Apply `take` to each build's worker, once for each order, and return its results."""
        taken: list[dict[int, Taken]] = [{} for _ in each_order]
        for turn, order in zip(taken, each_order, strict=True):
            for index in order:
                with self._warm_worker(index) as worker:
                    turn[index] = take(worker)
        return taken

    def _profile(self, worker: Worker) -> protocol.Profiled:
        with_python = len(self._findings) > 1
        calls = 1 if worker.load(self._trial.job).needs_single_calls else self._calls
        profiled = worker.remote.profile(calls, self._cpu, with_python)
        self._cpu = profiled.last_cpu
        return profiled

    def _trace_lines(self, worker: Worker) -> protocol.Traced | None:
        return worker.remote.trace_lines(self._also, in_full=False)

    @contextlib.contextmanager
    def _warm_worker(self, index: int) -> Iterator[Worker]:
        variant = self._trial.variants[index]
        worker = self._lane.worker(variant.interpreter)
        try:
            if worker.call is not variant.call:
                worker.choose(self._trial.job, variant.call)
                worker.remote.warm_up(_SECONDS_A_TURN, retains_memory=False)
            yield worker
        except CaseFailure as failure:
            self._findings[index].note_gap(self._row, failure)
            raise
        worker.pause()

    def _take_costs_once(self, index: int) -> CaseProfile:
        """Return a side's profile, taking its exact costs and its trace the first time."""
        findings = self._findings[index]
        if self._row not in findings.profiles:
            with self._warm_worker(index):
                seconds = self._seconds_beside_the_plain_function(self._trial.variants[index])
            with self._warm_worker(index) as worker:
                case_profile = CaseProfile(**vars(worker.remote.measure_costs()), **seconds)
                if len(self._findings) > 1:
                    case_profile.traced = worker.remote.trace_lines(self._also, in_full=True)
                findings.profiles.setdefault(self._row, case_profile)
                if findings.trace_folder:
                    path = findings.trace_folder / f"{uuid.uuid4()}.json"
                    worker.remote.write_trace(str(path))
                    worker.retire()  # a GPU's tracer stays attached, and slows every launch
                    findings.traces[self._row] = path
        return findings.profiles[self._row]

    def _seconds_beside_the_plain_function(self, variant: Variant) -> dict[str, Any]:
        """Time the call in turns with the plain forward pass, and return both times."""
        plain = replace(variant, call=protocol.TaskCall("", "autograd", None))
        trial = Trial(self._trial.job, [variant, plain])
        try:
            both = rounds.time_round(self._lane, trial, Pace(_SECONDS_BESIDE_FORWARD), 0)
        except Failed as failed:
            raise failed.failure from None
        seconds, forward_seconds = (math.exp(log_time(round_)) for round_ in both)
        return {"seconds": seconds, "forward_seconds": forward_seconds}


def _further_files_to_trace(pool: Pool, trial: Trial) -> list[str]:
    """Return what counts as the user's code anywhere: a named package, and torch's edits."""
    first, *others = trial.interpreters
    modules = first.package.modules if first.package else []
    places = changes.differing_places(pool, others[0]) if others else []
    edited = [place for place in places if place.startswith("torch") and place[-3:] == ".py"]
    return [*modules, *(edited if len(edited) <= changes.MOST_FILES_OF_A_PATCH else ())]
