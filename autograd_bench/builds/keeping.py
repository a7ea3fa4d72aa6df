"""Keeps the build that a run has timed, within the cache's limit on its size."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autograd_bench.builds import cache, files, kept, store, variables
from autograd_bench.builds.kept import KeptRun
from autograd_bench.digests import short_hash
from autograd_bench.engine.file_guard import without_caches
from autograd_bench.engine.launch import Interpreter
from autograd_bench.errors import InputError
from autograd_bench.grouping import grouped
from autograd_bench.output import console
from autograd_bench.plan.request import Request
from autograd_bench.plan.selection import Job
from autograd_bench.plan.workloads import models_folder
from autograd_bench.protocol import UsedFiles
from autograd_bench.results import migration, samples_file
from autograd_bench.results.records import Side
from autograd_bench.units import format_bytes, parse_bytes

LIMIT_VARIABLE, _DEFAULT_LIMIT = "AUTOGRAD_BENCH_CACHE_LIMIT", "20G"
_MOST_OF_THE_FREE_DISK = 1 / 3
_MOST_RUNS = 50
_HEADERS, _ASKED_FOR_AT_IMPORT = "torch/include/", "torch/bin/torch_shm_manager"
_INSTALL_RECORD = re.compile(r"\.(dist|egg)-info[/\\]")
_COMPILERS = ("torch/utils/cpp_extension.py", "torch/_inductor/codecache.py")


@dataclass(frozen=True)
class Observed:
    """What a run's workers have told about the files that they needed."""

    interpreter: Interpreter
    torch_files: dict[str, str]
    """The path of each, by the path that it has in a wheel."""
    used: UsedFiles
    since: float
    """When the run began, in seconds since 1970."""


def size_limit() -> int:
    """Return how much the kept builds may take together, leaving most of the free disk alone."""
    try:
        asked = parse_bytes(os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT)
    except ValueError as error:
        raise InputError(f"{LIMIT_VARIABLE}: {error}") from None
    disk = next(folder for folder in files.folder().parents if folder.exists())
    room = shutil.disk_usage(disk).free + sum(files.sizes().values())
    return min(asked, int(_MOST_OF_THE_FREE_DISK * room))


def keep(side: Side, name: Path, request: Request, jobs: Sequence[Job], observed: Observed) -> None:
    """Copy the run's torch and the other Python files that it imported into the cache, and say so.

    A failure is only reported, since it must not fail the run.
    """
    try:
        with cache.locked():
            cache.make_kept_folder()
            try:
                added = _store_build(side, name, request, jobs, observed)
            except BaseException:
                _remove_all_but(needed_keys(kept.records()))
                raise
    except (OSError, InputError) as error:
        console.tell(
            f"this build was not kept, so `compare` can judge only its saved times: {error}"
        )
    else:
        console.tell(
            f"kept this build for `compare`: {format_bytes(added)} more in {cache.folder()}; "
            "--no-keep skips that"
        )


def _store_build(
    side: Side, name: Path, request: Request, jobs: Sequence[Job], observed: Observed
) -> int:
    """Store the files and then the record, and return the bytes that this added."""
    torch_files = _needed_again(observed, compiles=bool(request.compile))
    own = {*observed.used.own_modules.values(), *observed.used.model_files}
    outside = outside_files(observed.used, [*torch_files.values(), *own])
    for file in (*own, *outside):
        if observed.since < os.stat(file).st_mtime <= time.time():
            raise InputError(f"{file} changed during the run")
    keys = files.keys_of([*torch_files.values(), *own, *outside])
    installed = {n: f for n, f in observed.used.installed_modules.items() if f in outside}
    stored = (*torch_files.values(), *own, *installed.values())
    to_store = {keys[file]: Path(file) for file in stored}
    added = _make_room(
        {key: file.stat().st_size for key, file in to_store.items()}, os.path.abspath(name)
    )
    for key, path in to_store.items():
        files.put(path, key)

    by_folder = grouped(torch_files, lambda place: tuple(place.split("/")[:-1][:2]))
    listings = [{place: keys[torch_files[place]] for place in own} for own in by_folder.values()]
    result = samples_file.digest(side)
    record = KeptRun(
        result=result,
        name=os.path.abspath(name),
        made=time.time(),
        torch=side.build.version,
        torch_digest=side.build.digest,
        torch_folder=side.build.folder,
        python=observed.interpreter.python,
        folder=os.getcwd(),
        torch_listings=list(map(files.put_listing, listings)),
        own_files={file: keys[file] for file in sorted(own)},
        own_modules=observed.used.own_modules,
        outside_listing=files.put_listing({file: keys[file] for file in outside}),
        models_digest=models_digest(),
        variables=variables.record_environment(salt=result),
        read_variables=sorted(observed.used.variables),
        jobs={job.name: kept.storable(job) for job in jobs},
        gpu=-1 if side.device.kind == "cpu" else request.gpu,
        timeout=request.timeout,
        max_memory=request.max_memory,
        torch_paths=files.put_listing(torch_files),
        installed_listing=files.put_listing(installed),
        operators=sorted(observed.used.operators),
    )
    kept.save(record)
    return added


def _needed_again(observed: Observed, compiles: bool) -> dict[str, str]:
    """Return torch's files without its tests, programs and headers, unless the run used those."""
    used = set(observed.used.others)
    compiles |= any(os.path.realpath(observed.torch_files.get(p, "")) in used for p in _COMPILERS)
    spare = ("torch/test/", "torch/bin/", *([] if compiles else [_HEADERS]))
    return {
        place: file
        for place, file in observed.torch_files.items()
        if not place.startswith(spare) or place == _ASKED_FOR_AT_IMPORT or file in used
    }


def outside_files(used: UsedFiles, stored: Iterable[str]) -> list[str]:
    """Return the files that a run used, but for the stored ones, caches and install records."""
    names = {os.path.basename(file) for file in used.others}
    inside = {os.path.realpath(file) for file in stored if os.path.basename(file) in names}
    others = {file for file in without_caches(used.others) if file not in inside}
    # Whoever looks for plugins reads the records of all packages. Their code is what counts.
    return sorted(f for f in others if os.path.isfile(f) and not _INSTALL_RECORD.search(f))


def models_digest() -> str:
    sources = (file.read_bytes() for file in sorted(models_folder().glob("*.py")))
    return short_hash(b"".join(sources))


def _make_room(sizes: Mapping[str, int], name: str) -> int:
    """Drop runs until these files fit, and return the bytes to add.

    Runs whose result file has been replaced go first, and then the least recently used. The last
    run of another name stays, since it is the one that this run will be compared with.
    """
    stored, most, records = files.sizes(), size_limit(), kept.records()
    latest = {record.name: record for record in sorted(records, key=lambda record: record.made)}
    latest.pop(name, None)
    last = max(latest.values(), key=lambda record: record.made, default=None)
    records.sort(key=lambda record: latest.get(record.name) is record)
    keys = {record.result: needed_keys([record]) for record in records}

    def total(staying: Iterable[KeptRun]) -> int:
        needed = set(sizes).union(*(keys[record.result] for record in staying))
        return sum(sizes.get(key) or stored.get(key, 0) for key in needed)

    if (least := total([last] if last else [])) > most:
        beside = " beside the last run's" if last else ""
        raise InputError(
            f"it would take {format_bytes(least)}{beside}, and the limit is {format_bytes(most)}: "
            f"a third of the free disk, or {LIMIT_VARIABLE}; XDG_CACHE_HOME moves the cache"
        )
    for record in [record for record in records if record is not last]:
        if len(records) < _MOST_RUNS and total(records) <= most:
            break
        kept.drop(record)
        records.remove(record)
        if latest.get(record.name) is record and os.path.exists(record.name):
            console.tell(f"to make room, the build of {record.name} is no longer kept")
    store.remove_all_but(
        "kept", [key for each in records for key in (each.torch_tree, each.result)]
    )
    _remove_all_but(set(sizes).union(*(keys[record.result] for record in records)))
    migration.clear_away_old_folders(cache.folder())
    return sum(size for key, size in sizes.items() if key not in stored)


def needed_keys(records: Iterable[KeptRun]) -> set[str]:
    """Return the keys of all stored files that these kept runs use."""
    keys: set[str] = set()
    for record in records:
        with contextlib.suppress(OSError, ValueError):  # a damaged record needs nothing
            keys |= record.stored_keys()
    return keys


def _remove_all_but(needed: set[str]) -> None:
    for key in files.sizes().keys() - needed:
        if files.path_of(key).stat().st_nlink == 1:  # or a snapshot holds it, and its room
            files.path_of(key).unlink()
