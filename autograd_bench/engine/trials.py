"""What is measured: on each case, a trial between any number of variants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from autograd_bench import protocol
from autograd_bench.engine.handle import call_of
from autograd_bench.engine.launch import Interpreter
from autograd_bench.grouping import grouped
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import Result, Side


@dataclass(frozen=True, eq=False)
class Variant:
    """A build in its environment, and a way of calling. Its samples go to its result."""

    interpreter: Interpreter
    call: protocol.Call
    result: Result


@dataclass(eq=False)
class Trial:
    """One case with the variants that take turns on it. The first is the baseline."""

    job: Job
    variants: Sequence[Variant]
    """A stopping rule may put fewer in their place, but keeps the first."""
    needs_wall_clock: bool = False
    """Whether a call was seen to block, or to use other threads."""
    is_checked: bool = False
    """Whether this command's checks have reached it."""

    @property
    def seconds_a_call(self) -> float:
        """About how long a plain call of the slowest variant took in the checks."""
        return max(result.call_seconds or 0.0 for result in self.results)

    @property
    def results(self) -> list[Result]:
        return [variant.result for variant in self.variants]

    @property
    def interpreters(self) -> list[Interpreter]:
        return list(dict.fromkeys(variant.interpreter for variant in self.variants))

    @property
    def model(self) -> str:
        return self.job.name

    @property
    def rounds(self) -> int:
        return len(self.variants[0].result.rounds)

    @property
    def can_run(self) -> bool:
        return all(result.status == "ok" for result in self.results)


def between_builds(
    jobs: Sequence[Job], interpreters: Sequence[Interpreter], sides: Sequence[Side]
) -> list[Trial]:
    """Return a trial for each case, in which every build makes the same call."""
    results = [{result.case: result for result in side.results} for side in sides]
    return [
        Trial(
            job.as_committed() if results[0][case].is_committed else job,
            [
                Variant(interpreter, call_of(job, case.row), side_results[case])
                for interpreter, side_results in zip(interpreters, results, strict=True)
            ],
        )
        for job in jobs
        for case in job.cases
    ]


def group_by_model(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    return grouped(trials, lambda trial: trial.model)


def interpreters_of(trials: Sequence[Trial]) -> list[Interpreter]:
    return list(dict.fromkeys(each for trial in trials for each in trial.interpreters))


def imports_of_jobs(jobs: Sequence[Job]) -> list[str]:
    """Return the parts of torch that any of the jobs' cases needs."""
    return sorted({part for job in jobs for case in job.cases for part in job.imports(case)})


def imports_of(trials: Sequence[Trial]) -> list[str]:
    return sorted({api for m in trials for r in m.results for api in m.job.imports(r.case)})
