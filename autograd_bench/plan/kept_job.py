"""A job in the form in which the record of a kept run stores it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograd_bench.plan import validation
from autograd_bench.plan.benchmarks import Benchmarks
from autograd_bench.plan.case import Case
from autograd_bench.plan.selection import Job, format_wrt
from autograd_bench.plan.statements import Statement
from autograd_bench.plan.tasks import Api
from autograd_bench.plan.workloads import Workload, models_folder


@dataclass(frozen=True)
class KeptJob:
    """What a worker needs to load one model or statement again."""

    model: str
    path: str
    getter: str
    arguments: dict[str, str]
    least_arguments: dict[str, str]
    wrt: str
    version: int | None
    suite: str | None
    statement: str | None = None
    setup: str = ""
    imports: list[Api] = field(default_factory=list)
    kind: str = "model"
    benchmarks: Benchmarks | None = None

    @classmethod
    def from_job(cls, job: Job) -> KeptJob:
        workload, statement = job.workload, job.workload.statement or Statement("")
        return cls(
            workload.name,
            str(workload.path),
            workload.getter,
            job.arguments,
            job.least_arguments,
            format_wrt(job.wrt),
            workload.version,
            workload.suite,
            statement.code or None,
            statement.setup,
            list(statement.imports),
            workload.kind,
            workload.benchmarks and workload.benchmarks.without_secrets(),
        )

    @property
    def file(self) -> Path:
        """The model's file. A built-in one is this install's, wherever that lies."""
        path = Path(self.path)
        is_ours = self.version is not None or path.name == "_outside.py"
        return models_folder() / path.name if is_ours and not self.statement else path

    def job(self, cases: Sequence[Case]) -> Job:
        """Rebuild the job, with these cases."""
        statement = None
        if self.statement:
            statement = Statement(self.statement, self.setup, cases[0].api, tuple(self.imports))
        workload = Workload(
            self.model,
            self.file,
            self.getter,
            (),
            version=self.version,
            suite=self.suite,
            statement=statement,
            kind=self.kind,
            benchmarks=self.benchmarks,
        )
        wrt = validation.parse_wrt(self.wrt) if self.wrt else None
        return Job(workload, tuple(cases), self.arguments, self.least_arguments, wrt)
