"""Has Callgrind, under which this worker runs, count some calls and nothing else."""

from __future__ import annotations

import gc
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import torch

from autograd_bench.errors import CaseFailure
from autograd_bench.worker.timing.loop import Call

_MOST_WARM_UP_CALLS = 64
_is_instrumenting = False


def count(call: Call, calls: int, vgdb: list[str]) -> None:
    """Count a call's instructions, and leave the counts in Callgrind's next dump.

    Callgrind missed the start of this thread's stack, and books some functions' costs to their
    neighbours. It sees a new thread whole, but that lacks the modes which a setup may have set.
    """
    if not torch._C._valgrind_supported_platform():
        raise CaseFailure("failed", f"torch {torch.__version__} was built without Valgrind's hooks")
    call.run()
    instrument(True, vgdb)
    if call.repeat or call.prepare:
        _count_after_a_warm_up(call, calls)
    else:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_count_after_a_warm_up, call, calls).result()


def _count_after_a_warm_up(call: Call, calls: int) -> None:
    call.get_ready()
    call.in_a_row(min(calls, _MOST_WARM_UP_CALLS))()
    work = call.in_a_row(calls)
    call.get_ready()
    gc.collect()
    torch._C._valgrind_toggle()
    try:
        work()
    finally:
        torch._C._valgrind_toggle_and_dump_stats()


def instrument(is_on: bool, vgdb: list[str]) -> None:
    """Switch Callgrind's instrumentation on or off.

    Importing torch with the instrumentation on would take minutes.
    """
    global _is_instrumenting
    if is_on == _is_instrumenting:
        return
    _is_instrumenting, state = is_on, "on" if is_on else "off"
    command = [*vgdb, f"--pid={os.getpid()}", "--max-invoke-ms=0", "instrumentation", state]
    process = subprocess.Popen(command)
    # Valgrind hears a command only while its program runs, and waking it would need ptrace.
    while process.poll() is None:
        pass
    if process.returncode:
        raise CaseFailure(
            "failed", f"vgdb could not reach Callgrind (exit status {process.returncode})"
        )
