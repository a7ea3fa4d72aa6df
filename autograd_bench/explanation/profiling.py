"""The probe of `explain`: each case's counts once, and its profiles in every round."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograd_bench import protocol
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.instructions import ByFunction
from autograd_bench.engine.matches import Match
from autograd_bench.engine.pool import Lane
from autograd_bench.engine.turns import take_turns
from autograd_bench.errors import CaseFailure
from autograd_bench.explanation.records import CaseProfile
from autograd_bench.plan.case import Row

_SECONDS_BESIDE_FORWARD = 0.2
_SECONDS_A_TURN, _MOST_CALLS_A_TURN = 0.005, 9
_SECONDS_A_ROUND, _MOST_TURNS_A_ROUND = 0.04, 8


@dataclass
class Findings:
    """Of one build."""

    trace_folder: Path | None = None
    profiles: dict[Row, CaseProfile] = field(default_factory=dict)
    traces: dict[Row, Path] = field(default_factory=dict)
    gaps: dict[Row, str] = field(default_factory=dict)
    """Why a case that runs could not be looked into in full."""

    @contextlib.contextmanager
    def noting_failure(self, row: Row) -> Iterator[None]:
        """The failure still ends the work on this case."""
        try:
            yield
        except CaseFailure as failure:
            self.gaps.setdefault(row, f"{failure.status}: {failure.message}")
            raise


def probe(findings: Sequence[Findings], lane: Lane, matches: Sequence[Match]) -> None:
    """The schedule's own rounds give the verdict, and lend their workers to the profilers."""
    for match in matches:
        if all(result.fingerprint for result in match.results):
            # A lone build has no rounds, as nothing is concluded from its times.
            with_times = len(findings) == 1 or all(result.is_timed for result in match.results)
            with contextlib.suppress(CaseFailure):
                _Profiling(findings, lane, match).run(with_times)


def keep(
    findings: Sequence[Findings], match: Match, side: int, found: ByFunction | CaseFailure
) -> None:
    """A case's instructions, beside its profile."""
    row, own = match.results[side].case.row, findings[side]
    if isinstance(found, CaseFailure):
        own.gaps.setdefault(row, f"{found.status}: {found.message}")
    elif row in own.profiles:
        own.profiles[row].instructions = found


class _Profiling:
    def __init__(self, findings: Sequence[Findings], lane: Lane, match: Match) -> None:
        self._findings, self._lane, self._match = findings, lane, match
        self._row = match.results[0].case.row
        self._cpu: int | None = None
        self._calls = 1

    def run(self, with_times: bool) -> None:
        if any(self._row in of_build.gaps for of_build in self._findings):
            return
        profiles = [self._case_profile(index) for index in range(len(self._findings))]
        if not with_times:
            return
        seconds = max(case_profile.seconds for case_profile in profiles)
        self._calls = min(max(1, round(_SECONDS_A_TURN / seconds)), _MOST_CALLS_A_TURN)
        passes = min(max(1, round(_SECONDS_A_ROUND / seconds)), _MOST_TURNS_A_ROUND)
        turns = take_turns(len(profiles), self._one_pass, lambda done: len(done[0]) == passes)
        with self._lane.pool.lock:
            for case_profile, taken in zip(profiles, turns, strict=True):
                case_profile.rounds.append(taken)

    @contextlib.contextmanager
    def _turn(self, index: int) -> Iterator[Worker]:
        contestant = self._match.contestants[index]
        worker = self._lane.worker(contestant.interpreter)
        with self._findings[index].noting_failure(self._row):
            if worker.call is not contestant.call:
                worker.choose(self._match.job, contestant.call)
                worker.ask(protocol.WarmUp(_SECONDS_A_TURN, retains_memory=False))
            yield worker
        worker.pause()

    def _case_profile(self, index: int) -> CaseProfile:
        findings = self._findings[index]
        if self._row not in findings.profiles:
            with self._turn(index) as worker:
                costs = worker.ask(protocol.MeasureCosts(_SECONDS_BESIDE_FORWARD))
                findings.profiles.setdefault(self._row, CaseProfile(**vars(costs)))
                if findings.trace_folder:
                    path = findings.trace_folder / f"{uuid.uuid4()}.json"
                    worker.ask(protocol.WriteTrace(str(path)))
                    findings.traces[self._row] = path
                    worker.retire()  # a GPU's tracer stays attached, and slows every launch
        return findings.profiles[self._row]

    def _one_pass(self, order: Sequence[int]) -> list[protocol.Profiled]:
        found = []
        for index in order:
            with self._turn(index) as worker:
                request = protocol.TakeProfile(self._calls, self._cpu, with_python=len(order) > 1)
                found.append(worker.ask(request))
            self._cpu = found[-1].last_cpu
        return found
