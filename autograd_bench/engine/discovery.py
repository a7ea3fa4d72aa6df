"""Asks workers what there is to time: a file's getters and their parameters, or the operators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TypeVar

from autograd_bench import protocol
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.setup import START_UP_SECONDS
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.selection import Selection, filtered
from autograd_bench.plan.workloads import Workload, operator_workload

Reply = TypeVar("Reply")


def complete(pool: Pool, selection: Selection, workloads: Sequence[Workload]) -> list[Workload]:
    """Return the workloads with a name for each glob, and with what their getters take."""
    completed: list[Workload] = []
    for _, group in groupby(workloads, key=lambda workload: workload.path):
        first, *others = group
        if first.is_operator:
            completed += map(operator_workload, operator_names(pool, selection.dtype))
        elif first.parameters is None and not first.statement:
            completed += _getters(pool, [first, *others])
        else:
            completed += [first, *others]
    has_grown = any(workload.stands_for_several for workload in workloads)
    return filtered(selection, completed) if has_grown else completed


def operator_names(pool: Pool, dtype: str) -> list[str]:
    """Return the operators that any of the pool's builds can differentiate."""
    try:
        lists = [ask(pool, each, protocol.ListOperators(dtype)) for each in pool.interpreters]
    except CaseFailure as failure:
        raise InputError(f"cannot list torch's operators: {failure.message}") from None
    return sorted({name for names in lists for name in names}, key=str.lower)


def ask(pool: Pool, interpreter: Interpreter, request: protocol.Message[Reply]) -> Reply:
    """Put one question to a worker that needs no model for it."""

    def work(lane: Lane) -> Reply:
        worker = lane.worker(interpreter)
        worker.start()
        if isinstance(request, protocol.ListOperators):  # which may have to import them
            worker.allow(START_UP_SECONDS)
        return worker.ask(request)

    return pool.untimed(work)


def _getters(pool: Pool, workloads: Sequence[Workload]) -> list[Workload]:
    """Return the workloads of one file. The last build is asked, as the file is written for it."""
    first = workloads[0]
    request = partial(protocol.ListGetters, str(first.path), [each.getter for each in workloads])
    has_a_glob = any(workload.stands_for_several for workload in workloads)
    for may_call in (True, False):
        try:
            getters = ask(pool, pool.interpreters[-1], request(may_call))
        except CaseFailure as failure:
            if not has_a_glob:
                return list(workloads)  # each will fail again when it is loaded, and become a row
            cause = failure.message
        else:
            return [
                replace(first, name=name, getter=name, parameters=None if own is None else (*own,))
                for name, own in getters.items()
            ]
    raise InputError(f"cannot import {first.path.name}: {cause}")
