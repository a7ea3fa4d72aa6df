"""Asks workers about the builds and the user's models, so that a bad request is refused early."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone

from autograd_bench.digests import short_hash
from autograd_bench.engine import discovery
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.launch import Unloadable
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.setup import START_UP_SECONDS
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.machine import gpu, host
from autograd_bench.plan import shards
from autograd_bench.plan.case import Shard
from autograd_bench.plan.metrics import GPU_TIME
from autograd_bench.plan.selection import Job, Selection, plan_jobs
from autograd_bench.plan.stored_flags import words_of
from autograd_bench.plan.workloads import Workload
from autograd_bench.privacy import scrub, shown_variables
from autograd_bench.protocol import Description
from autograd_bench.results.records import Result, Run, Settings, Side

# A build's first start can take far longer than the later ones, as its Python is compiled.
_USUAL_START_UP_SECONDS = 5


def describe_builds(pool: Pool, with_digest: bool = True) -> list[Description]:
    """Have each build describe itself, and set the pool up for their device and files.

    Builds that would run on different kinds of device are refused. The digest reads all of torch,
    and tells two builds apart.
    """

    def describe_each(lane: Lane) -> list[Description]:
        lane.launch(pool.interpreters)
        return [
            _start_and_check_build(lane.worker(each), with_digest) for each in pool.interpreters
        ]

    descriptions = pool.untimed(describe_each)
    pool.start_up_seconds = min(pool.launcher.now(), _USUAL_START_UP_SECONDS)
    for interpreter, other in zip(pool.interpreters, descriptions, strict=True):
        pool.files.watch(file for file, _ in other.files.values())
        pool.descriptions[interpreter] = other
        if (kind := other.device.kind) != descriptions[0].device.kind:
            which = interpreter.label if len(descriptions) > 2 else "the after build"
            raise Unloadable(
                f"the before build would run on {descriptions[0].device.kind}, and {which} on "
                f"{kind}; --gpu -1 puts both on the CPU",
                interpreter,
            )
    if descriptions[0].device.kind != "cpu":
        pool.keep_to_one_lane()
        pool.gpu_uuid = descriptions[0].gpu_uuid
        pool.can_fork = False  # a fork would need a context of its own, and so is no cheaper
    elif pool.setup.metric is GPU_TIME:
        raise InputError("--metric gpu-time needs a GPU, and the cases would run on the CPU")
    return descriptions


def _start_and_check_build(worker: Worker, with_digest: bool) -> Description:
    """Start a worker and describe its build. Raise Unloadable if it is unfit or another."""
    interpreter = worker.interpreter
    snapshot = interpreter.snapshot
    try:
        worker.start()
        worker.allow(START_UP_SECONDS)
        description = worker.remote.describe(with_digest)
        if snapshot and (strays := worker.remote.list_files_outside(str(snapshot))):
            raise InputError(f"torch loads {strays[0]} from outside the snapshot {snapshot.parent}")
    except InputError as refusal:
        raise Unloadable(str(refusal), interpreter) from None
    except CaseFailure as failure:
        raise discovery.unloadable(interpreter, failure) from None

    build = replace(
        description.build,
        folder=scrub(description.build.folder),
        library_folders=[scrub(folder) for folder in description.build.library_folders],
        environment=shown_variables(interpreter.settings),
        label=interpreter.label,
    )
    if restored := interpreter.restored:
        if with_digest and build.digest != restored.torch_digest:
            cause = f"the kept build of {restored.name} is not the one that was timed"
            raise Unloadable(f"{cause}; run `autograd-bench cache --clear`", interpreter)
        edits = sorted(os.path.basename(restored.files[file]) for file in restored.edited)
        digest = short_hash(edits) if edits else None
        build = replace(
            build, folder=restored.torch_folder, library_folders=[], project_digest=digest
        )
    if project := interpreter.project:
        digest = short_hash(project.sources)
        build = replace(build, project=project.state, project_digest=digest)
    if package := interpreter.package:
        if clash := package.clash_with(build.version):
            raise Unloadable(clash, interpreter)
        build = replace(build, package=package.release or package.name)
    driver = description.gpu_uuid and gpu.driver_version(description.gpu_uuid)
    return replace(description, build=build, device=replace(description.device, driver=driver))


def list_files(pool: Pool) -> dict[str, str]:
    """Return all that a copy of the pool's one build needs, by the path that it has in a wheel."""

    try:
        return discovery.ask(pool, pool.interpreters[0], lambda remote: remote.list_files())
    except CaseFailure as failure:
        raise InputError(f"cannot list torch's files: {failure.message}") from None


def prepare(
    pool: Pool,
    selection: Selection,
    workloads: Sequence[Workload],
    settings: Settings,
    arguments: Sequence[str],
) -> tuple[list[Job], Run]:
    """Return the selected jobs, or a shard of them, and a run with no results yet."""
    descriptions = describe_builds(pool)
    workloads = discovery.complete(pool, selection, workloads)
    _require_headers(pool, selection)
    jobs, shard = plan_jobs(selection, workloads, descriptions[0].device.kind), None
    if selection.shard:
        jobs, shard = shards.take(jobs, *selection.shard)
    return jobs, new_run(pool, jobs, settings, descriptions, arguments, shard)


def _require_headers(pool: Pool, selection: Selection) -> None:
    """Refuse to compile C++ on a kept build whose run did not, and so left torch's headers out."""
    for each in pool.interpreters if selection.compile == "inductor" else ():
        if each.restored and each.snapshot and not (each.snapshot / "torch/include").is_dir():
            raise InputError(
                f"the kept build of {each.restored.name} has no headers to compile with; make "
                "that run with --compile, or take a snapshot"
            )


def new_run(
    pool: Pool,
    jobs: Sequence[Job],
    settings: Settings,
    descriptions: Sequence[Description],
    arguments: Sequence[str] = (),
    shard: Shard | None = None,
) -> Run:
    """Return a run with a side for each of the pool's builds, and each case untried."""
    started = datetime.now(timezone.utc).isoformat(timespec="seconds")
    sides = [
        Side(
            started=started,
            arguments=[word.stored for word in words_of(arguments)],
            settings=replace(settings, threads=interpreter.threads(settings.threads)),
            build=description.build,
            device=description.device,
            machine=host.describe(),
            results=_untried_results(jobs),
            shard=shard,
        )
        for interpreter, description in zip(pool.interpreters, descriptions, strict=True)
    ]
    return Run(sides)


def empty_run_for(run: Run, jobs: Sequence[Job]) -> Run:
    """Return a run like this one for the jobs' cases alone, with each of them untried."""
    sides = [
        replace(
            side,
            results=_untried_results(jobs),
            readings=[],
            finished=False,
            shard=None,
            coverage=None,
            changes=None,
        )
        for side in run.sides
    ]
    return Run(sides, run.margin)


def _untried_results(jobs: Sequence[Job]) -> list[Result]:
    return [Result(c, source_digest=job.workload.source_digest) for job in jobs for c in job.cases]
