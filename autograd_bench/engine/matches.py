"""What is measured: on each case, a match between any number of contestants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autograd_bench import protocol
from autograd_bench.engine.handle import call_of
from autograd_bench.engine.launch import Interpreter
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import Result, Side


@dataclass(frozen=True, eq=False)
class Contestant:
    """A build in its environment, and a way of calling. Its samples go to its result."""

    interpreter: Interpreter
    call: protocol.Call
    result: Result


@dataclass(eq=False)
class Match:
    """One case with the contestants that take turns on it. The first is the baseline."""

    job: Job
    contestants: Sequence[Contestant]
    """A stopping rule may put fewer in their place, but keeps the first."""
    needs_wall_clock: bool = False
    """Whether a call was seen to block, or to use other threads."""
    is_checked: bool = False
    """Whether this command's checks have reached it."""

    @property
    def seconds_a_call(self) -> float:
        """About how long a plain call of the slowest contestant took in the checks."""
        return max(result.call_seconds or 0.0 for result in self.results)

    @property
    def results(self) -> list[Result]:
        return [contestant.result for contestant in self.contestants]

    @property
    def interpreters(self) -> list[Interpreter]:
        return list(dict.fromkeys(contestant.interpreter for contestant in self.contestants))

    @property
    def model(self) -> str:
        return self.job.name

    @property
    def rounds(self) -> int:
        return len(self.contestants[0].result.rounds)

    @property
    def can_run(self) -> bool:
        return all(result.status == "ok" for result in self.results)


def between_builds(
    jobs: Sequence[Job], interpreters: Sequence[Interpreter], sides: Sequence[Side]
) -> list[Match]:
    """Return a match for each case, in which every build makes the same call."""
    results = [{result.case: result for result in side.results} for side in sides]
    return [
        Match(
            job.as_committed() if results[0][case].is_committed else job,
            [
                Contestant(interpreter, call_of(job, case.row), side_results[case])
                for interpreter, side_results in zip(interpreters, results, strict=True)
            ],
        )
        for job in jobs
        for case in job.cases
    ]


def group_by_model(matches: Sequence[Match]) -> dict[str, list[Match]]:
    groups: dict[str, list[Match]] = {}
    for match in matches:
        groups.setdefault(match.model, []).append(match)
    return groups


def interpreters_of(matches: Sequence[Match]) -> list[Interpreter]:
    return list(dict.fromkeys(each for match in matches for each in match.interpreters))


def imports_of_jobs(jobs: Sequence[Job]) -> list[str]:
    """Return the parts of torch that any of the jobs' cases needs."""
    return sorted({part for job in jobs for case in job.cases for part in job.imports(case)})


def imports_of(matches: Sequence[Match]) -> list[str]:
    return sorted({api for m in matches for r in m.results for api in m.job.imports(r.case)})
