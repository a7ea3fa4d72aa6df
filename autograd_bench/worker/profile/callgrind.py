"""Has Callgrind, under which this worker runs, count some calls and nothing else."""

from __future__ import annotations

import gc
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Callable

import torch

from autograd_bench.errors import CaseFailure

_MOST_WARM_UP_CALLS = 20
_CALLS_TO_SETTLE_A_THREAD = 5


def count(call: Callable[[], object], calls: int, vgdb: list[str]) -> None:
    """Leaves the counts in Callgrind's next dump."""
    if not torch._C._valgrind_supported_platform():
        raise CaseFailure("failed", f"torch {torch.__version__} was built without Valgrind's hooks")
    for _ in range(min(calls, _MOST_WARM_UP_CALLS)):
        call()
    _instrument("on", vgdb)
    try:
        # Callgrind missed the start of this thread's stack, and books some functions' costs to
        # their neighbours. It sees a new thread whole.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_collect, call, calls).result()
    finally:
        _instrument("off", vgdb)


def _collect(call: Callable[[], object], calls: int) -> None:
    for _ in range(min(calls, _CALLS_TO_SETTLE_A_THREAD)):
        call()
    gc.collect()
    torch._C._valgrind_toggle()
    try:
        for _ in range(calls):
            call()
    finally:
        torch._C._valgrind_toggle_and_dump_stats()


def _instrument(state: str, vgdb: list[str]) -> None:
    """Importing torch with the instrumentation on would take minutes."""
    command = [*vgdb, f"--pid={os.getpid()}", "--max-invoke-ms=0", "instrumentation", state]
    process = subprocess.Popen(command)
    # Valgrind hears a command only while its program runs, and waking it would need ptrace.
    while process.poll() is None:
        pass
    if process.returncode:
        raise CaseFailure(
            "failed", f"vgdb could not reach Callgrind (exit status {process.returncode})"
        )
