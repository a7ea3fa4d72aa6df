"""The cache's records of the runs whose builds it keeps.

A result file may come from a stranger, so it never says what to run. It only finds its record here,
by its digest, and the record has every path, statement and variable.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from autograd_bench.builds import cache, files, store
from autograd_bench.builds.variables import Variable
from autograd_bench.digests import short_hash
from autograd_bench.errors import InputError
from autograd_bench.grouping import grouped
from autograd_bench.plan.case import Case
from autograd_bench.plan.selection import Job
from autograd_bench.plan.workloads import Workload, models_folder
from autograd_bench.results import migration, samples_file
from autograd_bench.results.records import Side
from autograd_bench.results.versioned import Format
from autograd_bench.results.writing import replace_atomically

FORMAT = Format(
    "autograd-bench kept run",
    3,
    "record of a kept run",
    "; run: autograd-bench cache --clear",
    migration.of_kept_run,
)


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
    """The key of a list of all other files that the run used."""
    models_digest: str
    variables: dict[str, Variable]
    read_variables: list[str]
    """The names that its workers' Python looked up, whether they were set or not."""
    jobs: dict[str, Job]
    """The run's jobs without their cases, by the model name of their rows."""
    gpu: int
    timeout: float
    max_memory: int | None
    torch_paths: str | None = None
    """The key of a list of where each of torch's files lay."""
    installed_listing: str | None = None
    """The key of a list of the installed Python modules, which alone of those others are stored."""
    operators: list[str] = field(default_factory=list)
    """The operators that its cases called."""
    move: tuple[str, str] | None = None
    """A folder of the run that has been moved, and its new place. This is never stored."""

    @property
    def torch_tree(self) -> str:
        """A name that all runs of one torch share."""
        return short_hash(sorted(self.torch_listings), 32)

    def torch_files(self) -> dict[str, str]:
        """Return the key of each of torch's files, by the path that it has in a wheel."""
        return {
            place: key
            for part in self.torch_listings
            for place, key in files.read_listing(part).items()
        }

    def jobs_for(self, cases: Iterable[Case]) -> list[Job]:
        """Group cases by their model, and rebuild a job for each group."""
        by_job = grouped(cases, lambda case: case.row.subject)
        return [replace(self.jobs[name], cases=tuple(own)) for name, own in by_job.items()]

    def outside_files(self) -> dict[str, str]:
        """Return the key of each other file that the run used, by its path."""
        return {self._now(f): key for f, key in files.read_listing(self.outside_listing).items()}

    def installed_modules(self) -> dict[str, str]:
        """Return the path of each installed module that is stored, by its name."""
        paths = files.read_listing(self.installed_listing) if self.installed_listing else {}
        return {name: self._now(path) for name, path in paths.items()}

    def python_files(self) -> dict[str, str]:
        """Return the key of each stored Python file that is not torch's, by its path."""
        outside = self.outside_files()
        return {path: outside[path] for path in self.installed_modules().values()} | self.own_files

    def torch_on_disk(self) -> dict[str, str]:
        """Return the key of each of torch's files, by the path that the run found it at."""
        paths = files.read_listing(self.torch_paths) if self.torch_paths else {}
        keys = self.torch_files()
        return {self._now(path): keys[place] for place, path in paths.items()}

    def stored_keys(self) -> set[str]:
        listings = *self.torch_listings, self.outside_listing, self.installed_listing
        stored = *self.torch_files().values(), *self.python_files().values()
        return set(filter(None, [*listings, self.torch_paths, *stored]))

    def with_workloads(self, change: Callable[[Workload], Workload]) -> KeptRun:
        jobs = {n: replace(job, workload=change(job.workload)) for n, job in self.jobs.items()}
        return replace(self, jobs=jobs)

    def moved(self, old: str, new: str) -> KeptRun:
        """Return the record with each path inside a folder leading to that folder's new place."""
        now = (record := replace(self, move=(old, new)))._now
        return replace(
            record.with_workloads(lambda each: replace(each, path=Path(now(str(each.path))))),
            python=now(self.python),
            folder=now(self.folder),
            own_files={now(file): key for file, key in self.own_files.items()},
            own_modules={name: now(file) for name, file in self.own_modules.items()},
            variables={
                n: replace(v, value=v.value and now(v.value)) for n, v in self.variables.items()
            },
        )

    def _now(self, paths: str) -> str:
        """Return a path, or a list of them as in PYTHONPATH, with the moved folder at its place."""
        if not self.move:
            return paths
        (old, new), ends = self.move, re.escape(os.sep + os.pathsep)
        return re.sub(rf"(?<![^{os.pathsep}]){re.escape(old)}(?![^{ends}])", lambda _: new, paths)


def storable(job: Job) -> Job:
    """Return a job without its secrets, and without what only its own run needs."""
    benchmarks = job.workload.benchmarks and job.workload.benchmarks.without_secrets()
    workload = replace(job.workload, benchmarks=benchmarks, source_digest=None, sizes={})
    return replace(job, workload=workload, cases=(), recording=None)


def _in_this_install(workload: Workload) -> Workload:
    """Return a workload with its file, if that is one of ours, where this install has it."""
    is_ours = workload.is_built_in or workload.path.name == "_outside.py"
    is_moved = is_ours and not workload.statement
    return replace(workload, path=models_folder() / workload.path.name) if is_moved else workload


def laid_out(record: KeptRun) -> tuple[Path, Path]:
    """Return the store's entries with a run's torch and with its other Python files."""

    def entry(key: str, keys: dict[str, str]) -> Path:
        def link(draft: Path) -> store.Entry:
            draft.mkdir(mode=0o700)
            files.link_into(draft / "site-packages", keys)
            return store.Entry(record.name, record.torch, kind="kept")

        return store.get_or_make(key, link).resolve() / "site-packages"

    with contextlib.suppress(OSError):
        _file_of(record.result).touch()  # the least recently used runs are dropped first
    own = {key: key for key in record.python_files().values()}
    return entry(record.torch_tree, record.torch_files()), entry(record.result, own)


def _file_of(result: str) -> Path:
    return cache.kept_folder() / "runs" / f"{result}.json"


def comparison_file(before: Side, after: Side) -> Path:
    """Return where `compare` saves the samples of these two runs' builds."""
    name = f"{samples_file.digest(before)}-{samples_file.digest(after)}.json"
    return cache.kept_folder() / "comparisons" / name


def find(run: Side) -> KeptRun | None:
    """Return the cache's record of a run, or None if its build was not kept."""
    file = _file_of(samples_file.digest(run))
    return FORMAT.read(KeptRun, file).with_workloads(_in_this_install) if file.exists() else None


def save(record: KeptRun) -> None:
    replace_atomically(_file_of(record.result), FORMAT.dumps(vars(record)))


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
