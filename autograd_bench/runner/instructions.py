"""Counts instructions under Callgrind, which other load on the machine cannot move."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.selection import Job
from autograd_bench.results import callgrind
from autograd_bench.results.anatomy import Anatomy
from autograd_bench.runner.bench import Bench
from autograd_bench.runner.dissecting import Findings
from autograd_bench.runner.rounds import Step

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
    benches: Sequence[Bench], jobs: Sequence[Job], findings: Sequence[Findings]
) -> Iterator[Step]:
    """Add to each anatomy, from workers that are like those of `benches`."""
    rows = [
        (job, case.row)
        for job in jobs
        for case in job.cases
        if all(case.row in of_side.anatomies for of_side in findings)
    ]
    if not rows:
        return
    with contextlib.ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in benches]
        counters = [
            stack.enter_context(_under_callgrind(bench, folder, len(benches)))
            for bench, folder in zip(benches, folders, strict=True)
        ]
        for counter in counters:
            counter.launch(sorted({row.api for _, row in rows}))
        for job, row in rows:
            yield Step("counting instructions", str(row))
            calls = _CALLS if all(_is_light(of_side.anatomies[row]) for of_side in findings) else 1
            for counter, folder, of_side in zip(counters, folders, findings, strict=True):
                with of_side.noting_failure(row):
                    counter.choose(job, row)
                    counter.ask("count_instructions", calls=calls, vgdb=["vgdb", _pipes(folder)])
                    of_side.anatomies[row].instructions = _read_dump(folder, calls)
                for dump in folder.glob("dump.*"):
                    dump.unlink()


def _is_light(anatomy: Anatomy) -> bool:
    """By its counts and not by its time, or other load could change the number of calls."""
    counted = anatomy.counted
    return (
        sum(tally.calls for tally in counted.operators.values()) <= _MOST_OPERATOR_CALLS
        and counted.allocated_bytes <= _MOST_BYTES
        and (anatomy.flops or 0) <= _MOST_FLOPS
    )


def _pipes(folder: Path) -> str:
    return f"--vgdb-prefix={folder / 'pipe'}"


def _under_callgrind(bench: Bench, folder: Path, sharers: int) -> Bench:
    wrapper = (*_VALGRIND, _pipes(folder), f"--callgrind-out-file={folder / 'dump.%p'}")
    # One thread: a waiting one spins for as long as Valgrind's scheduler happens to let it.
    setup = replace(bench.setup, threads=1, memory_limit=bench.setup.memory_limit // sharers)
    counter = Bench(replace(bench.launcher, wrapper=wrapper), setup)
    counter.hash_seed = 0
    return counter


def _read_dump(folder: Path, calls: int) -> dict[str, float]:
    # A dump that was asked for has a number after the process's. A child's last one has none.
    dumps = list(folder.glob("dump.*.*"))
    if len(dumps) != 1:
        raise CaseFailure("failed", f"Callgrind wrote {len(dumps)} dumps in place of one")
    with dumps[0].open(errors="replace") as lines:
        return {name: cost / calls for name, cost in callgrind.self_costs(lines).items()}
