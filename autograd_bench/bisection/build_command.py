"""Runs the user's build command, and leaves none of it running when interrupted."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Callable
from pathlib import Path

import psutil

from autograd_bench.builds.git import uninterrupted
from autograd_bench.errors import InputError
from autograd_bench.machine import host

_SECONDS_TO_STOP = 10


def run(command: str, folder: Path, log: Path, started: Callable[[int], None]) -> int:
    """Run the user's build command, and return its exit status. `started` gets its process id."""
    try:
        with log.open("ab") as output, host.unpinned():
            process = subprocess.Popen(
                command,
                shell=True,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # Out of Ctrl-C's reach, or the commit could be taken for one that does not build.
                start_new_session=True,
            )
    except OSError as error:
        raise InputError(f"cannot start the build: {error.filename}: {error.strerror}") from None
    try:
        started(process.pid)
        return process.wait()
    except BaseException:
        _stop_with_its_children(process.pid)
        raise


def _stop_with_its_children(pid: int) -> None:
    with uninterrupted():
        family = []
        with contextlib.suppress(psutil.Error):
            family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        for stop in (psutil.Process.terminate, psutil.Process.kill):
            for member in family:
                with contextlib.suppress(psutil.Error):
                    stop(member)
            _, family = psutil.wait_procs(family, timeout=_SECONDS_TO_STOP)
