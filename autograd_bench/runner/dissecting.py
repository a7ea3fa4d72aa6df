"""The schedule of `explain`: each case's counts once, and its profiles in rounds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.results.anatomy import Anatomy, Profile, Turn
from autograd_bench.results.decoding import decode
from autograd_bench.results.records import Result, Run
from autograd_bench.runner import checking, fingerprints
from autograd_bench.runner.bench import Bench
from autograd_bench.runner.pair import SIDES, Pair
from autograd_bench.runner.rounds import Step, may_share_its_worker
from autograd_bench.runner.slices import ResultPair

_SECONDS_BESIDE_FORWARD = 0.2
_SECONDS_A_TURN, _MOST_CALLS_A_TURN = 0.005, 9
_SECONDS_A_ROUND, _MOST_TURNS_A_ROUND = 0.04, 8


@dataclass
class Findings:
    """Of one build."""

    trace_folder: Path | None = None
    anatomies: dict[Row, Anatomy] = field(default_factory=dict)
    traces: dict[Row, Path] = field(default_factory=dict)
    gaps: dict[Row, str] = field(default_factory=dict)
    """Why a case that runs could not be looked into in full."""

    @contextlib.contextmanager
    def noting_failure(self, row: Row) -> Iterator[None]:
        try:
            yield
        except CaseFailure as failure:
            self.gaps.setdefault(row, f"{failure.status}: {failure.message}")


def _dissect(bench: Bench, job: Job, row: Row, findings: Findings) -> None:
    with findings.noting_failure(row):
        bench.choose(job, row)
        seconds, forward = bench.ask("beside_forward", seconds=_SECONDS_BESIDE_FORWARD)
        found = bench.ask("dissect") | {"seconds": seconds, "forward_seconds": forward}
        findings.anatomies[row] = decode(Anatomy, found)
        if findings.trace_folder:
            path = findings.trace_folder / f"{len(findings.traces)}.json"
            bench.ask("trace", path=str(path))
            findings.traces[row] = path


def _turn(bench: Bench, seconds: float, cpu: int | None, with_python: bool) -> tuple[Turn, int]:
    calls = min(max(1, round(_SECONDS_A_TURN / seconds)), _MOST_CALLS_A_TURN)
    reply = bench.ask("profile_turn", calls=calls, cpu=cpu, with_python=with_python)
    return Turn(decode(Profile, reply["profile"]), reply["python"]), reply["cpu"]


def _turns_a_round(seconds: float) -> int:
    return min(max(1, round(_SECONDS_A_ROUND / seconds)), _MOST_TURNS_A_ROUND)


def of_one_build(bench: Bench, jobs: Sequence[Job], run: Run, findings: Findings) -> Iterator[Step]:
    """Nothing is concluded from its times, so one worker for each model is enough."""
    for job in jobs:
        results = [result for result in run.results if result.case in job.cases]
        for result in results:
            yield Step("profiling", str(result.case.row))
            _profile_alone(bench, job, result, findings)
        if not may_share_its_worker(job, results):
            bench.retire()
    run.finished = True


def _profile_alone(bench: Bench, job: Job, result: Result, findings: Findings) -> None:
    row = result.case.row
    try:
        fingerprints.take(bench, job, row)
    except CaseFailure as failure:
        result.fail(failure)
        return
    result.status = "ok"
    checking.count(bench, job, result)
    _dissect(bench, job, row, findings)
    if anatomy := findings.anatomies.get(row):
        with findings.noting_failure(row):
            bench.choose(job, row)
            turns = range(_turns_a_round(anatomy.seconds))
            anatomy.rounds.append([_turn(bench, anatomy.seconds, None, False)[0] for _ in turns])


def inspect_pair(
    pair: Pair, findings: Sequence[Findings], job: Job, cases: Sequence[ResultPair]
) -> None:
    """For two builds `ab`'s schedule gives the verdict, and lends its workers to the profilers."""
    for before, after in cases:
        if before.fingerprint and after.fingerprint:
            is_timed = before.is_timed and after.is_timed
            pair.with_room_for(
                partial(_profile_both, pair, job, before.case.row, findings, is_timed)
            )


def _profile_both(
    pair: Pair, job: Job, row: Row, findings: Sequence[Findings], with_times: bool
) -> None:
    for side, of_side in zip(SIDES, findings, strict=True):
        if row not in of_side.anatomies and row not in of_side.gaps:
            with pair.turn(side) as bench:
                _dissect(bench, job, row, of_side)
    if not with_times or any(row in of_side.gaps for of_side in findings):
        return
    anatomies = [of_side.anatomies[row] for of_side in findings]
    seconds = max(anatomy.seconds for anatomy in anatomies)
    order = sorted(SIDES, reverse=len(anatomies[0].rounds) % 2 == 1)
    turns: list[list[Turn]] = [[] for _ in SIDES]
    cpu = None
    for _ in range(_turns_a_round(seconds)):
        for side in order:
            with findings[side].noting_failure(row), pair.turn(side) as bench:
                bench.choose(job, row)
                turn, cpu = _turn(bench, seconds, cpu, with_python=True)
                turns[side].append(turn)
            if row in findings[side].gaps:
                return
        order.reverse()
    for anatomy, taken in zip(anatomies, turns, strict=True):
        anatomy.rounds.append(taken)
