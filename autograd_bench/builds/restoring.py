"""Makes kept runs' builds ready to start again, or says what stands in the way.

The danger is a change that lies outside what was kept, since both sides would then time the same
thing. So every other file and variable that a run used has to be as it was.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_bench.builds import files, keeping, kept, variables
from autograd_bench.builds.kept import KeptRun
from autograd_bench.engine.launch import Interpreter, Restored
from autograd_bench.engine.setup import Setup
from autograd_bench.errors import InputError
from autograd_bench.known_variables import OF_THE_SHELL, SETTINGS
from autograd_bench.machine import host
from autograd_bench.plan.benchmarks import Benchmarks
from autograd_bench.plan.case import Case
from autograd_bench.plan.selection import Job
from autograd_bench.plan.workloads import with_source_digest
from autograd_bench.privacy import HIDDEN, scrub
from autograd_bench.results.records import Side

_MAKE_THEM_HERE = "make the runs on this machine with --output, or use autograd-bench ab"
# The threads are the command's, unless a side has a setting for them.
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_VISIBLE_GPUS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class NotRestorable(InputError):
    """A run's build cannot be timed again as it was. The message says why, and what to do."""


@dataclass(frozen=True)
class KeptBuilds:
    """The builds of two runs, or that of one run and the present build."""

    interpreters: Sequence[Interpreter]
    setup: Setup
    record: KeptRun
    """The record of the later run, which has the cases."""

    def jobs(self, cases: Iterable[Case]) -> list[Job]:
        """Rebuild the jobs of these cases. What is not kept must not be edited meanwhile."""
        return [
            job
            if self.interpreters[-1].restored and not job.cases[0].is_alike_on_all_sides
            else replace(job, workload=with_source_digest(job.workload))
            for job in self.record.jobs_for(cases)
        ]


def builds_of(
    runs: Sequence[Side],
    names: Sequence[str],
    memory_limit: int | None = None,
    typed: Benchmarks | None = None,
) -> KeptBuilds:
    """Make the runs' builds ready to take turns. One run is followed by the build as it is now."""
    records = _records_of(runs, names)
    first, last = runs[0].settings, runs[-1].settings
    _require_like_runs(runs, records)
    interpreters = [
        replace(
            _restore(record, name),
            settings={_THREADS[0]: str(run.settings.threads)}
            if first.threads != last.threads
            else {},
            model_files={name: str(job.workload.path) for name, job in record.jobs.items()},
        )
        for run, name, record in zip(runs, names, records, strict=True)
    ]
    if len(runs) == 1:
        interpreters.append(Interpreter(records[0].python, current_folder=records[0].folder))
    if last.cpus:
        host.pin_to(last.cpus)
    allocator = last.allocator if first.allocator == last.allocator else "system"
    limit = memory_limit or records[-1].max_memory or host.default_memory_limit()
    setup = Setup(
        limit,
        last.threads,
        records[-1].gpu,
        last.seed,
        records[-1].timeout,
        allocator,
        last.cpus,
        runs[-1].metric,
    )
    record = _with_its_secrets(records[-1], typed)
    return KeptBuilds(with_their_differences(interpreters), setup, record)


def _with_its_secrets(record: KeptRun, typed: Benchmarks | None) -> KeptRun:
    """Take pytest's arguments from this command, if the run's held a secret and were masked."""
    stored = next(iter(record.jobs.values())).workload.benchmarks
    if not stored or not any(HIDDEN in word for word in stored.arguments):
        return record
    if not typed or typed.without_secrets().arguments != list(stored.arguments):
        raise NotRestorable(
            "the run's --pytest-args hold what may be a secret, and so were not kept; give this "
            "command the same --pytest and --pytest-args"
        )
    whole = replace(stored, arguments=typed.arguments)
    return record.with_workloads(lambda workload: replace(workload, benchmarks=whole))


def build_of(run: Side, name: str) -> Interpreter:
    """Return the interpreter of one kept run. `name` is that of its result file."""
    return _restore(_records_of([run], [name])[0], name)


def _records_of(runs: Sequence[Side], names: Sequence[str]) -> list[KeptRun]:
    found = list(zip(names, map(kept.find, runs), strict=True))
    if not (missing := [name for name, record in found if not record]):
        return [_where_it_lies_now(record, Path(name)) for name, record in found if record]
    subject = (
        f"builds of {' and '.join(missing)} are" if missing[1:] else f"build of {missing[0]} is"
    )
    raise NotRestorable(f"the {subject} not in this user's cache; {_MAKE_THEM_HERE}")


def _require_like_runs(runs: Sequence[Side], records: Sequence[KeptRun]) -> None:
    if len(records) > 1 and records[0].result == records[1].result:
        raise NotRestorable("both files hold the same run; make the second one after the change")
    if any(record.models_digest != keeping.models_digest() for record in records):
        raise NotRestorable("the built-in models have changed since; make the runs again")
    before, after = runs[0].settings, runs[-1].settings
    # A side's own allocator variables make its policy the system's, and are themselves put back.
    has_own_allocator = before.allocator_variables or after.allocator_variables
    for flag, differs in {
        "--seed": before.seed != after.seed,
        "--cpus": before.cpus != after.cpus,
        "--gpu": runs[0].device.name != runs[-1].device.name,
        "--allocator": before.allocator != after.allocator and not has_own_allocator,
    }.items():
        if differs:
            raise NotRestorable(f"the runs differ in {flag}; give both the same")


def _where_it_lies_now(record: KeptRun, result_file: Path) -> KeptRun:
    """Follow a folder that was moved, with the result file or with the current folder in it."""
    if os.path.isdir(record.folder):
        return record
    for was, now in (
        (Path(record.name), result_file.absolute()),
        (Path(record.folder), Path.cwd()),
    ):
        while was.name and was.name == now.name:
            was, now = was.parent, now.parent
        if was.name and os.path.isdir((moved := record.moved(str(was), str(now))).folder):
            return moved
    return record


def _restore(record: KeptRun, name: str) -> Interpreter:
    """Return the interpreter of a kept run, if all else that it used is as it was."""
    if not (os.path.isdir(record.folder) and os.path.isfile(record.python)):
        gone = record.python if os.path.isdir(record.folder) else record.folder
        raise NotRestorable(f"{name} was made with {scrub(gone)}, which is gone; make it again")
    try:
        outside, (torch, own) = record.outside_files(), kept.laid_out(record)
        stored, modules = record.python_files(), record.installed_modules()
        changed = [file for file, key in (outside | stored).items() if not files.has_key(file, key)]
        for file in (file for file in changed if file not in stored):
            raise NotRestorable(
                f"{scrub(file)} has changed since {name} was made, and is no part of the kept "
                "build; make that run again, or give each side its own copy of the file"
            )
    except (OSError, ValueError) as error:
        raise NotRestorable(
            f"the build of {name} cannot be taken from the cache: {error}; make that run again"
        ) from None
    restored = Restored(
        name=name,
        torch_digest=record.torch_digest,
        torch_folder=record.torch_folder,
        variables=variables.restore_environment(record.variables),
        read_variables=record.read_variables,
        files={file: str(own / stored[file]) for file in (*record.own_files, *changed)},
        modules={n: file for n, file in modules.items() if file in changed} | record.own_modules,
        edited=changed,
        outside_files=set(outside),
        operators=record.operators,
    )
    interpreter = Interpreter(
        record.python, {}, torch, restored=restored, current_folder=record.folder
    )
    for lost in _that_matter(variables.lost_names(record.variables, record.result), interpreter):
        raise NotRestorable(
            f"the variable {lost} had another value when {name} was made, which was not kept as "
            "it may be a secret; give both runs and this command one value of it"
        )
    return interpreter


def first_change(record: KeptRun, result_file: Path) -> str | None:
    """Name a file of a run's build that has other contents on disk by now, or return None."""
    record = _where_it_lies_now(record, result_file)

    def is_touched(file: str) -> bool:
        return not os.path.exists(file) or os.stat(file).st_ctime > record.made

    with contextlib.suppress(OSError, ValueError):
        for file, key in (record.python_files() | record.torch_on_disk()).items():
            if is_touched(file) and not files.has_key(file, key):
                return os.path.basename(file)
    return None


def _that_matter(names: Sequence[str], interpreter: Interpreter) -> list[str]:
    if not (restored := interpreter.restored) or not interpreter.snapshot:
        return []
    libraries = [*restored.outside_files, *map(str, interpreter.snapshot.glob("**/lib/*.*"))]
    return variables.that_matter(names, restored.read_variables, filter(os.path.isfile, libraries))


def with_their_differences(interpreters: Sequence[Interpreter]) -> list[Interpreter]:
    """Make each variable in which kept builds differ a setting of its side, so that it shows.

    All sides see the same GPUs: those that this command sees, or else the last side's.
    """
    gpus = {
        name: os.environ.get(name, interpreters[-1].inherited.get(name)) for name in _VISIBLE_GPUS
    }
    interpreters = [each.with_inherited(gpus) for each in interpreters]
    inherited = [interpreter.inherited for interpreter in interpreters]
    names = sorted({name for own in inherited for name in own} - {*_THREADS, *OF_THE_SHELL})
    differing = [name for name in names if len({own.get(name) for own in inherited}) > 1]
    others = [name for name in differing if name not in SETTINGS]
    mattering = {name for each in interpreters for name in _that_matter(others, each)}
    shown = [name for name in differing if name in SETTINGS or name in mattering]
    return [
        replace(each, settings={name: own[name] for name in shown if name in own} | each.settings)
        for each, own in zip(interpreters, inherited, strict=True)
    ]
