"""The cache's records of the runs whose builds it keeps.

A result file may come from a stranger, so it never says what to run. It only finds its record here,
by its digest, and the record has every path, statement and variable.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograd_bench.builds import cache, store
from autograd_bench.builds.variables import Variable
from autograd_bench.digests import short_hash
from autograd_bench.engine.setup import Setup
from autograd_bench.errors import InputError
from autograd_bench.machine import host
from autograd_bench.plan import validation
from autograd_bench.plan.case import Case
from autograd_bench.plan.selection import Job, format_wrt
from autograd_bench.plan.statements import Statement
from autograd_bench.plan.tasks import Api
from autograd_bench.plan.workloads import Workload, models_folder
from autograd_bench.results import samples_file
from autograd_bench.results.records import Settings, Side
from autograd_bench.results.versioned import Format
from autograd_bench.results.writing import replace_atomically

FORMAT = Format(
    "autograd-bench kept run", 1, "record of a kept run", "; run: autograd-bench cache --clear"
)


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
        )
        wrt = validation.parse_wrt(self.wrt) if self.wrt else None
        return Job(workload, tuple(cases), self.arguments, self.least_arguments, wrt)


@dataclass(frozen=True)
class KeptRun:
    result: str
    """The digest of its result file."""
    name: str
    """The `--output` that the run was given."""
    made: float
    """The time at which the run was kept, in seconds since 1970."""
    torch: str
    torch_digest: str
    torch_folder: str
    python: str
    folder: str
    """The current folder, from which the run opened its data."""
    torch_listings: list[str]
    """The keys of lists of torch's files, one for each folder, so that builds share most."""
    own_files: dict[str, str]
    """The key of each of the user's Python files that the run imported, by its path."""
    own_modules: dict[str, str]
    """The path of each of those that is a module, by its name."""
    outside_listing: str
    """The key of a list of all other files that the run used. They are not stored."""
    models_digest: str
    variables: dict[str, Variable]
    jobs: dict[str, KeptJob]
    """The run's jobs, by the model name of their rows."""
    gpu: int
    timeout: float
    max_memory: int | None

    @property
    def torch_tree(self) -> str:
        """A name that all runs of one torch share."""
        return short_hash(sorted(self.torch_listings), 32)

    def torch_files(self) -> dict[str, str]:
        """Return the key of each of torch's files, by the path that it has in a wheel."""
        return {
            place: key
            for part in self.torch_listings
            for place, key in store.read_listing(part).items()
        }

    def jobs_for(self, cases: Iterable[Case]) -> list[Job]:
        """Group cases by their model, and rebuild a job for each group."""
        by_job: dict[str, list[Case]] = {}
        for case in cases:
            by_job.setdefault(case.row.subject, []).append(case)
        return [self.jobs[name].job(own) for name, own in by_job.items()]

    def setup(self, settings: Settings) -> Setup:
        """Return the workers' setup for timing this build again, with these settings."""
        limit = self.max_memory or host.default_memory_limit()
        return Setup.from_settings(settings, limit, self.gpu, self.timeout)

    def stored_keys(self) -> set[str]:
        listings = {*self.torch_listings, self.outside_listing}
        return listings | {*self.torch_files().values(), *self.own_files.values()}


def _file_of(result: str) -> Path:
    return cache.kept_folder() / "runs" / f"{result}.json"


def comparison_file(before: Side, after: Side) -> Path:
    """Return where `compare` saves the samples of these two runs' builds."""
    name = f"{samples_file.digest(before)}-{samples_file.digest(after)}.json"
    return cache.kept_folder() / "comparisons" / name


def find(run: Side) -> KeptRun | None:
    """Return the cache's record of a run, or None if its build was not kept."""
    file = _file_of(samples_file.digest(run))
    return FORMAT.read(KeptRun, file) if file.exists() else None


def save(record: KeptRun) -> None:
    replace_atomically(_file_of(record.result), FORMAT.dumps(vars(record)))


def mark_as_used(record: KeptRun) -> None:
    with contextlib.suppress(OSError):
        _file_of(record.result).touch()


def records() -> list[KeptRun]:
    """Return the records that can be read, the least recently used first."""
    readable = []
    for file in sorted(_file_of("").parent.glob("[!.]*.json"), key=lambda f: f.stat().st_mtime):
        with contextlib.suppress(InputError):
            readable.append(FORMAT.read(KeptRun, file))
    return readable


def drop(record: KeptRun) -> None:
    """Remove the record and its comparisons. Its files go when nothing else needs them."""
    _file_of(record.result).unlink(missing_ok=True)
    for file in (cache.kept_folder() / "comparisons").glob(f"*{record.result}*"):
        file.unlink(missing_ok=True)
