"""Runs git, never leaving one of its commands half done."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from autograd_bench.errors import InputError, trying_to


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C, and the signals that act as it, until the end."""
    caught: list[int] = []
    held = [n for n in signal.valid_signals() if signal.getsignal(n) is signal.default_int_handler]
    for number in held:
        signal.signal(number, lambda number, _frame: caught.append(number))
    try:
        yield
    finally:
        for number in held:
            signal.signal(number, signal.default_int_handler)
    if caught:
        raise KeyboardInterrupt


def _environment() -> dict[str, str]:
    """Return ours, without what a git hook sets: that would lead git to another repository."""
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
    inherited = {name: value for name, value in os.environ.items() if name not in elsewhere}
    return inherited | {"GIT_TERMINAL_PROMPT": "0"}


class Git:
    def __init__(self, folder: Path, variables: dict[str, str] | None = None) -> None:
        self.folder, self._variables = folder, variables or {}

    def __call__(self, *arguments: str) -> str:
        """Run git and return its output, or raise an InputError with git's own message."""
        return self.raw(*arguments).decode(errors="replace").strip()

    def attempt(self, *arguments: str) -> str | None:
        """Run git and return its output, or None if it fails."""
        try:
            return self(*arguments)
        except InputError:
            return None

    def paths(self, command: str, *arguments: str) -> list[str]:
        return list(map(os.fsdecode, self.raw(command, "-z", *arguments).split(b"\0")[:-1]))

    def raw(self, *arguments: str) -> bytes:
        """Run git and return its output as bytes, or raise an InputError with git's own message."""
        # A git that is killed leaves its lock files, which would block the way back.
        with trying_to("run git"), uninterrupted():
            done = subprocess.run(
                ["git", "-C", os.fspath(self.folder), *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=_environment() | self._variables,
                start_new_session=True,
            )
        if done.returncode:
            words = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
            raise InputError(f"git {arguments[0]} failed in {self.folder}: {words}")
        return done.stdout
