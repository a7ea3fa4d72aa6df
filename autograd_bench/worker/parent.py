"""A process that has imported torch, and hands out fresh workers by forking."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import sys
from typing import BinaryIO, Iterator

import torch

from autograd_bench import protocol
from autograd_bench.worker import lifetime, server
from autograd_bench.worker.model import operators

# What torch imports at a first derivative. Taking one here could start threads, or CUDA.
_LATE_IMPORTS = {
    "autograd": ["torch.fx.experimental.symbolic_shapes"],
    "func": ["torch._dynamo", "torch._decomp.decompositions_for_jvp"],
}


class Channel:
    def __init__(self, requests: BinaryIO, replies: BinaryIO) -> None:
        self._requests, self._replies = requests, replies

    def __iter__(self) -> Iterator[object]:
        return (protocol.decode(line) for line in self._requests if protocol.is_whole_message(line))

    def send(self, message: object) -> None:
        self._replies.write(protocol.encode(message))
        self._replies.flush()


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """Import what the controller asks for, and then fork its workers, or else be the worker."""
    channel = Channel(requests, replies)
    prepare = next(iter(channel))
    assert isinstance(prepare, protocol.Prepare)
    for part in prepare.imports:
        with contextlib.suppress(Exception):  # a case that needs it will say what is wrong
            _import_ahead(part)
    # Or a collection that walks all of torch's modules lands in some call and not in others.
    gc.freeze()
    gc.enable()
    can_fork = prepare.may_fork and _is_safe_to_fork()
    channel.send(protocol.Ready(can_fork))
    if not can_fork:
        _answer_requests(channel)
    for request in channel:
        # Any other was meant for a fork that died before it could read it.
        if isinstance(request, protocol.Fork):
            channel.send(protocol.Exited(_run_a_fork(channel)))


def _import_ahead(part: str) -> None:
    if part == "operators":
        operators.import_list()
    for name in _LATE_IMPORTS.get(part, ()):
        importlib.import_module(name)


def _is_safe_to_fork() -> bool:
    """Tell whether this process has only one thread.

    A fork has only the thread that made it, and would wait for the others for ever.
    """
    if sys.platform != "linux" or torch.cuda.is_initialized():
        return False
    try:
        # NumPy's OpenBLAS starts threads at its import, and ends them when a process forks.
        if not (trial := os.fork()):
            os._exit(0)
        os.waitpid(trial, 0)
        return len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


def _run_a_fork(channel: Channel) -> int:
    """Fork a worker, wait until it ends, kill what it started, and return its exit status."""
    parent = os.getpid()
    if not (pid := os.fork()):
        try:
            os.setsid()  # one group with whatever the model starts
            lifetime.die_with(parent)  # a fork does not inherit this
            channel.send(protocol.Forked(os.getpid()))
            _answer_requests(channel)
        finally:
            os._exit(1)
    _, status = os.waitpid(pid, 0)
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    os.write(2, protocol.END_OF_OUTPUT)
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _answer_requests(channel: Channel) -> None:
    session = server.Session()
    for request in channel:
        channel.send(server.reply_to(request, session))
    os._exit(0)
