"""Counts instructions under Callgrind, which other load on the machine cannot move.

Torch takes half a minute to import there, so each build has one process for all its cases.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from autograd_bench.engine import callgrind
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.engine.trials import Trial, imports_of, interpreters_of
from autograd_bench.errors import CaseFailure

ByFunction = dict[str, callgrind.Cost]
"""What each native function costs in one call."""
Receiver = Callable[[Trial, int, ByFunction | CaseFailure], None]
"""A function that takes the outcome for one variant of a trial, by its index."""

_STAGE = "counting instructions"
# A quick call is repeated, which dilutes the switch and any rare step. This takes about 0.3 s.
_INSTRUCTIONS_A_CASE, _MOST_CALLS = 2**24, 2**12
# How long these search depends on addresses, and so on all that the process has done before. They
# are the allocators of glibc and Python, and Python's dict lookups with its cache of attributes.
_SEARCHES = re.compile(
    r"malloc|free|_int_(malloc|free|memalign|realloc).*|malloc_consolidate|unlink_chunk.*"
    r"|sysmalloc.*|_mid_memalign.*|_PyObject_(Malloc|Realloc|Free)|pymalloc_.*"
    r"|_Py_dict_lookup|unicodekeys_lookup_.*|lookdict.*|_PyDict_GetItem_KnownHash"
    r"|find_name_in_mro.*|_PyType_Lookup.*"
)


def total(costs: ByFunction) -> float:
    return sum(cost.own for cost in costs.values())


def count_missing(
    pool: Pool, trials: Sequence[Trial], listener: Listener, also: Receiver | None = None
) -> None:
    """Count the instructions of each result that has no count yet, and store that."""

    def store(trial: Trial, index: int, costs: ByFunction | CaseFailure) -> None:
        if isinstance(costs, CaseFailure):
            trial.results[index].fail(costs)
        else:
            trial.results[index].instructions = max(1.0, round(total(costs), 1))
        if also:
            also(trial, index, costs)
        if index == len(trial.results) - 1:
            row, share = trial.results[0].case.row, due.index(trial) / len(due)
            listener(Activity(_STAGE, str(row), trial.results, share))

    due = [m for m in trials if m.can_run and not all(r.instructions for r in m.results)]
    count(pool, due, listener, store)


def count(pool: Pool, trials: Sequence[Trial], listener: Listener, receive: Receiver) -> None:
    """Count the instructions of each variant, in workers that run under Callgrind."""
    if not trials:
        return
    pool.close()
    folders = {each: Path(tempfile.mkdtemp(dir=pool.scratch)) for each in interpreters_of(trials)}
    counters = {each: _under_callgrind(each, folder) for each, folder in folders.items()}
    with Pool(pool.setup, list(counters.values()), imports_of(trials)) as counting:
        for done, trial in enumerate(trials):
            row = str(trial.results[0].case.row)
            listener(Activity(_STAGE, row, (), done / len(trials)))
            own = [(counters[each], folders[each]) for each in trial.interpreters]
            outcomes = counting.untimed(partial(_count_each, trial, own), trial.model)
            for index, costs in enumerate(outcomes):
                receive(trial, index, costs)


def _under_callgrind(interpreter: Interpreter, folder: Path) -> Interpreter:
    # One thread: a waiting one spins for as long as Valgrind's scheduler happens to let it.
    steady = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    settings = interpreter.settings | steady
    return replace(interpreter, wrapper=callgrind.wrapper(folder), settings=settings)


def _count_each(
    trial: Trial, counters: Sequence[tuple[Interpreter, Path]], lane: Lane
) -> list[ByFunction | CaseFailure]:
    """Return each build's instruction counts for a case, or its failure."""
    lane.launch(lane.pool.interpreters)
    costs: list[ByFunction | CaseFailure] = []
    for counter, folder in counters:
        try:
            costs.append(_count_one(lane.worker(counter), trial, folder))
        except CaseFailure as failure:
            costs.append(failure)
    return costs


def _count_one(worker: Worker, trial: Trial, folder: Path) -> ByFunction:
    """Count the instructions of one variant.

    One call's count says how many to make: its time would depend on other load.
    """
    worker.choose(trial.job, trial.variants[0].call)
    costs = _count_calls(worker, 1, folder)
    fitting = min(int(_INSTRUCTIONS_A_CASE / max(1, total(costs))), _MOST_CALLS)
    if fitting > 1 and not worker.load(trial.job).needs_single_calls:
        costs = _count_calls(worker, 2 ** (fitting.bit_length() - 1), folder)
    if not trial.job.shares_its_worker:  # or the next model would load many times slower
        worker.remote.instrument(False, callgrind.remote_control(folder))
    return costs


def _count_calls(worker: Worker, calls: int, folder: Path) -> ByFunction:
    """Count so many calls, and return each native function's instructions for one."""
    for dump in folder.glob("dump.*"):
        dump.unlink()
    worker.remote.count_instructions(calls, callgrind.remote_control(folder))
    # A dump that was asked for has a number after the process's. A child's last one has none.
    dumps = list(folder.glob("dump.*.*"))
    if len(dumps) != 1:
        raise CaseFailure("failed", f"Callgrind wrote {len(dumps)} dumps in place of one")
    with dumps[0].open(errors="replace") as lines:
        costs = callgrind.costs(lines, calls).items()
    return {name: cost for name, cost in costs if not _SEARCHES.fullmatch(name)}
