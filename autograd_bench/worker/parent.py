"""A process that has imported torch, and hands out fresh workers by forking."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
from typing import BinaryIO, Callable

from autograd_bench import protocol
from autograd_bench.worker import kept_files, lifetime, used_files
from autograd_bench.worker.server import Channel, Session
from autograd_bench.worker.timing import heap


def serve(requests: BinaryIO, replies: BinaryIO, load: Callable[[], type[Session]]) -> None:
    """Import what the controller asks for, and then fork its workers, or else be the worker."""
    channel = Channel(requests, replies)
    session_type, can_fork = _prepare(load, *channel.receive().args)
    channel.send(can_fork)
    if not can_fork:
        session_type(channel).carry_on()
    while True:
        # Any other request was meant for a fork that died before it could read it.
        if channel.receive().name == "fork":
            channel.send(protocol.Exited(_run_a_fork(channel, session_type)))


def _prepare(
    load: Callable[[], type[Session]],
    imports: list[str],
    may_fork: bool,
    files: dict[str, str],
    modules: dict[str, str],
) -> tuple[type[Session], bool]:
    """Import torch, with a kept build's files in place of today's, and tell if forking is safe."""
    if files:
        sys.meta_path.insert(0, kept_files.KeptFinder(files, modules))
    used_files.note_variables(True)
    with heap.without_huge_pages():
        session_type = load()
        may_fork = session_type.import_ahead(imports) and may_fork
    used_files.note_variables(False)
    # Or a collection that walks all of torch's modules lands in some call and not in others.
    gc.freeze()
    gc.enable()
    return session_type, may_fork and _is_safe_to_fork()


def _is_safe_to_fork() -> bool:
    """Tell whether this process has only one thread.

    A fork has only the thread that made it, and would wait for the others for ever.
    """
    if sys.platform != "linux":
        return False
    try:
        # NumPy's OpenBLAS starts threads at its import, and ends them when a process forks.
        if not (trial := os.fork()):
            os._exit(0)
        os.waitpid(trial, 0)
        return len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


def _run_a_fork(channel: Channel, session_type: type[Session]) -> int:
    """Fork a worker, wait until it ends, kill what it started, and return its exit status."""
    parent = os.getpid()
    if not (pid := os.fork()):
        try:
            os.setsid()  # one group with whatever the model starts
            lifetime.die_with(parent)  # a fork does not inherit this
            channel.send(protocol.Forked(os.getpid()))
            session_type(channel).carry_on()
        finally:
            os._exit(1)
    _, status = os.waitpid(pid, 0)
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    os.write(2, protocol.END_OF_OUTPUT)
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
