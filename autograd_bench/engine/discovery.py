"""Asks workers what there is to time: a file's getters and their parameters, or the operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from operator import or_
from typing import TYPE_CHECKING, TypeVar

from autograd_bench import protocol
from autograd_bench.engine.launch import Interpreter, Unloadable
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.setup import START_UP_SECONDS, Setup
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.machine import host
from autograd_bench.plan.selection import Selection, choose_workloads, filtered
from autograd_bench.plan.workloads import Workload, told_apart

if TYPE_CHECKING:
    from autograd_bench.worker.session import TorchSession

Reply = TypeVar("Reply")


def complete(pool: Pool, selection: Selection, workloads: Sequence[Workload]) -> list[Workload]:
    """Return the workloads with a name for each glob, and with what their getters take."""
    completed: list[Workload] = []
    for _, same_file in groupby(workloads, key=lambda workload: workload.path):
        group = list(same_file)
        completed += listed(pool, group, selection.dtype) if group[0].has_to_be_listed else group
    has_grown = any(workload.stands_for_several for workload in workloads)
    return filtered(selection, completed) if has_grown else completed


def on_one_build(selection: Selection, interpreter: Interpreter) -> list[Workload]:
    """Return the workloads that a selection stands for on a build, which is started for this."""
    workloads = choose_workloads(selection)
    with Pool(Setup(host.default_memory_limit()), [interpreter]) as pool:
        try:
            ask(pool, interpreter, lambda remote: remote.describe(with_digest=False))
        except CaseFailure as failure:
            raise unloadable(interpreter, failure) from None
        return complete(pool, selection, workloads)


def unloadable(interpreter: Interpreter, failure: CaseFailure) -> Unloadable:
    """Return the refusal of a build whose worker has failed to start."""
    python = interpreter.python
    if "No module named 'torch'" in failure.message:
        remedy = f"install your build there, or run: {python} -m pip install torch"
        return Unloadable(f"{python} has no torch; {remedy}", interpreter)
    return Unloadable(f"cannot load torch under {python}: {failure.message}", interpreter)


def listed(pool: Pool, workloads: Sequence[Workload], dtype: str = "float32") -> list[Workload]:
    """Return the workloads that those of one file stand for.

    Only the last build is asked about a user's file, since that is written for it.
    """
    first, patterns = workloads[0], [workload.getter for workload in workloads]
    asked = pool.interpreters if first.is_listed_by_each_build else pool.interpreters[-1:]
    seconds = START_UP_SECONDS if first.is_listed_by_each_build else None  # to import them all

    def names_on(
        interpreter: Interpreter, may_call: bool, workload: Workload = first
    ) -> protocol.Names:
        own = replace(workload.source(), dtype=dtype, is_baseline=pool.is_baseline(interpreter))
        try:
            return ask(
                pool,
                interpreter,
                lambda remote: remote.list_subjects(own, patterns, may_call),
                seconds,
            )
        except InputError as refusal:
            if first.is_listed_by_each_build:
                raise Unloadable(str(refusal), interpreter) from None
            raise

    for may_call in (True, False):
        try:
            lists = [names_on(interpreter, may_call) for interpreter in reversed(asked)]
            known = None
            if first.benchmarks and (old := asked[0].project) and old.committed_files is not None:
                first = replace(first, committed_files=old.committed_files)
                committed = replace(first, runs_as_committed=True)
                known = names_on(asked[0], True, committed) if old.committed_files else lists[-1]
        except CaseFailure as failure:
            if not any(workload.stands_for_several for workload in workloads):
                return list(workloads)  # each will fail again when it is loaded, and become a row
            cause = failure.message
        else:
            named = [first.named(*entry) for entry in reduce(or_, [*lists, known or {}]).items()]
            return told_apart(
                [_as_new(w) if known is not None and w.getter not in known else w for w in named]
            )
    raise InputError(f"cannot {first.listing}: {cause}")


def _as_new(workload: Workload) -> Workload:
    return replace(workload, is_new=True, committed_files={})


def ask(
    pool: Pool,
    interpreter: Interpreter,
    question: Callable[[TorchSession], Reply],
    seconds: float | None = None,
) -> Reply:
    """Put one question to a worker that needs no model for it."""

    def work(lane: Lane) -> Reply:
        worker = lane.worker(interpreter)
        worker.start()
        worker.allow(seconds or pool.setup.timeout)
        reply = question(worker.remote)
        worker.retire()  # a user's file may have changed torch's settings
        return reply

    return pool.untimed(work)
