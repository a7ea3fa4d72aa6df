"""Counts instructions under Callgrind, which other load on the machine cannot move."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from autograd_bench import protocol
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.schedule import Listener, Step
from autograd_bench.engine.setup import Setup
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.explanation import callgrind
from autograd_bench.explanation.profiling import Findings
from autograd_bench.explanation.records import CaseProfile

# Callgrind runs some fifty times slower. Quick calls are repeated, to even out the allocator.
_CALLS = 50
_MOST_OPERATOR_CALLS, _MOST_BYTES, _MOST_FLOPS = 5000, 2**24, 10**7
_VALGRIND = (
    *("valgrind", "--tool=callgrind", "--quiet", "--instr-atstart=no", "--collect-atstart=no"),
    *("--compress-strings=no", "--compress-pos=no"),
    "--trace-children=yes",  # the interpreter may be a wrapper script
    "--trace-children-skip=*vgdb",
)


def require_valgrind() -> None:
    if not (shutil.which("valgrind") and shutil.which("vgdb")):
        raise InputError(
            "--instructions needs Valgrind; install it with `apt install valgrind` or "
            "`dnf install valgrind`"
        )


def count(
    setup: Setup, matches: Sequence[Match], findings: Sequence[Findings], listener: Listener
) -> None:
    """Add to each case's profile, from workers that are like the matches' own."""
    due = [m for m in matches if all(m.results[0].case.row in f.profiles for f in findings)]
    if not due:
        return
    with contextlib.ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in findings]
        counters = list(map(_under_callgrind, due[0].interpreters, folders))
        pool = stack.enter_context(
            Pool(setup, counters, sorted({m.results[0].case.api for m in due}))
        )
        for done, match in enumerate(due):
            listener(
                Step("counting instructions", str(match.results[0].case.row), (), done / len(due))
            )
            pool.with_room(partial(_count_one, match, folders, findings), match.model)


def _count_one(
    match: Match, folders: Sequence[Path], findings: Sequence[Findings], lane: Lane
) -> None:
    row, counters = match.results[0].case.row, lane.pool.interpreters
    calls = _CALLS if all(_is_light(of_side.profiles[row]) for of_side in findings) else 1
    lane.launch(counters)
    for counter, folder, of_side in zip(counters, folders, findings, strict=True):
        for dump in folder.glob("dump.*"):
            dump.unlink()
        with contextlib.suppress(CaseFailure), of_side.noting_failure(row):
            worker = lane.worker(counter)
            worker.choose(match.job, match.contestants[0].call)
            worker.ask(protocol.CountInstructions(calls, ["vgdb", _pipes(folder)]))
            of_side.profiles[row].instructions = _read_dump(folder, calls)


def _is_light(case_profile: CaseProfile) -> bool:
    """By its counts and not by its time, or other load could change the number of calls."""
    counted = case_profile.counted
    return (
        sum(tally.calls for tally in counted.operators.values()) <= _MOST_OPERATOR_CALLS
        and counted.allocated_bytes <= _MOST_BYTES
        and (case_profile.flops or 0) <= _MOST_FLOPS
    )


def _pipes(folder: Path) -> str:
    return f"--vgdb-prefix={folder / 'pipe'}"


def _under_callgrind(interpreter: Interpreter, folder: Path) -> Interpreter:
    wrapper = (*_VALGRIND, _pipes(folder), f"--callgrind-out-file={folder / 'dump.%p'}")
    # One thread: a waiting one spins for as long as Valgrind's scheduler happens to let it.
    steady = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    return replace(interpreter, wrapper=wrapper, settings=interpreter.settings | steady)


def _read_dump(folder: Path, calls: int) -> dict[str, float]:
    # A dump that was asked for has a number after the process's. A child's last one has none.
    dumps = list(folder.glob("dump.*.*"))
    if len(dumps) != 1:
        raise CaseFailure("failed", f"Callgrind wrote {len(dumps)} dumps in place of one")
    with dumps[0].open(errors="replace") as lines:
        return {name: cost / calls for name, cost in callgrind.self_costs(lines).items()}
