"""Asks workers about the builds and the user's models, so that a bad request is refused early."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from itertools import groupby

from autograd_bench import protocol
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.setup import START_UP_SECONDS
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.machine import host
from autograd_bench.plan import shards
from autograd_bench.plan.case import Shard
from autograd_bench.plan.selection import Job, Selection, plan_jobs
from autograd_bench.plan.workloads import Workload
from autograd_bench.privacy import scrub, scrub_reversibly
from autograd_bench.protocol import Description
from autograd_bench.results.records import Result, Run, Settings


class Unloadable(InputError):
    """A build whose torch cannot be imported, or cannot use the device."""

    def __init__(self, message: str, interpreter: Interpreter) -> None:
        super().__init__(message)
        self.interpreter = interpreter


def identify(pool: Pool, with_digest: bool = True) -> list[Description]:
    """Of each of the pool's builds. The digest reads all of torch, and tells two builds apart."""

    def of_each(lane: Lane) -> list[Description]:
        lane.launch(pool.interpreters)
        return [_identify(lane.worker(each), with_digest) for each in pool.interpreters]

    found = pool.with_room(of_each)
    for interpreter, other in zip(pool.interpreters, found, strict=True):
        if (kind := other.device.kind) != found[0].device.kind:
            which = interpreter.label if len(found) > 2 else "the after build"
            raise Unloadable(
                f"the before build would run on {found[0].device.kind}, and {which} on "
                f"{kind}; --gpu -1 puts both on the CPU",
                interpreter,
            )
    if found[0].device.kind != "cpu":
        pool.keep_to_one_lane()
    return found


def _identify(worker: Worker, with_digest: bool) -> Description:
    interpreter = worker.interpreter
    python, snapshot = interpreter.python, interpreter.snapshot
    try:
        worker.start()
        worker.allow(START_UP_SECONDS)
        found = worker.ask(protocol.Describe(with_digest))
        if snapshot and (strays := worker.ask(protocol.ListFilesOutside(str(snapshot)))):
            raise InputError(f"torch loads {strays[0]} from outside the snapshot {snapshot.parent}")
    except InputError as refusal:
        raise Unloadable(str(refusal), interpreter) from None
    except CaseFailure as failure:
        message = f"cannot load torch under {python}: {failure.message}"
        if "No module named 'torch'" in failure.message:
            message = (
                f"{python} has no torch; install your build there, or run: "
                f"{python} -m pip install torch"
            )
        raise Unloadable(message, interpreter) from None
    build = replace(
        found.build,
        folder=scrub(found.build.folder),
        library_folders=[scrub(folder) for folder in found.build.library_folders],
        environment={name: scrub(value) for name, value in interpreter.settings.items()},
        label=interpreter.label,
    )
    if project := interpreter.project:
        digest = hashlib.sha256(repr(project.sources).encode()).hexdigest()[:12]
        build = replace(build, project=project.state, project_digest=digest)
    return replace(found, build=build)


def with_parameters(pool: Pool, workloads: Sequence[Workload]) -> list[Workload]:
    """The workloads, knowing what their getters take. A missing getter is refused."""
    files = [list(of_one) for _, of_one in groupby(workloads, key=lambda workload: workload.path)]

    def inspect(lane: Lane) -> list[Workload]:
        worker, inspected = lane.worker(pool.interpreters[-1]), []
        for of_file in files:
            inspected += [_inspected(worker, w) if _is_unknown(w) else w for w in of_file]
            if len(files) > 1 and not of_file[0].is_built_in:
                worker.retire()  # a file may change torch's settings for the next
        return inspected

    return pool.with_room(inspect)


def _is_unknown(workload: Workload) -> bool:
    return workload.parameters is None and not workload.statement


def _inspected(worker: Worker, workload: Workload) -> Workload:
    try:
        worker.start()
        names = worker.ask(protocol.ListParameters(str(workload.path), workload.getter))
    except CaseFailure:
        return workload  # it will fail again when it is loaded, and become a row
    return replace(workload, parameters=None if names is None else tuple(names))


def prepare(
    pool: Pool,
    selection: Selection,
    workloads: Sequence[Workload],
    settings: Settings,
    arguments: Sequence[str],
    identified: Sequence[Description] = (),
) -> tuple[list[Job], list[Run]]:
    """The jobs, and for each of the pool's builds a run with no results yet."""
    found = identified or identify(pool)
    jobs, shard = plan_jobs(selection, with_parameters(pool, workloads), found[0].device.kind), None
    if selection.shard:
        jobs, shard = shards.take(jobs, *selection.shard)
    threads = [interpreter.threads(settings.threads) for interpreter in pool.interpreters]
    return jobs, [
        new_run(jobs, replace(settings, threads=count), description, arguments, shard)
        for count, description in zip(threads, found, strict=True)
    ]


def new_run(
    jobs: Sequence[Job],
    settings: Settings,
    description: Description,
    arguments: Sequence[str],
    shard: Shard | None = None,
) -> Run:
    return Run(
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        arguments=[scrub_reversibly(argument) for argument in arguments],
        settings=settings,
        build=description.build,
        device=description.device,
        machine=host.describe(),
        results=[
            Result(case, source_digest=job.workload.source_digest)
            for job in jobs
            for case in job.cases
        ],
        shard=shard,
    )
