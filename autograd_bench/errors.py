"""The two ways in which things go wrong: a command is refused, or one case fails."""

from __future__ import annotations

import contextlib
import difflib
import importlib.util
import sys
from dataclasses import dataclass
from typing import Iterable, Iterator, Literal

Status = Literal["ok", "unsupported", "wrong", "failed", "crashed", "timeout", "out-of-memory"]


ABSENT = "this build does not have the case"
"""The message of a case that is `unsupported` because only another build defines it."""
UNCOLLECTED = "cannot collect"
"""The start of the message of a benchmark whose file, or whose conftest.py, did not import."""


@dataclass(eq=False)
class InputError(Exception):
    """The user's arguments or files are wrong."""

    message: str
    """The one line that the user sees."""

    def __str__(self) -> str:
        return self.message


@dataclass(eq=False)
class CaseFailure(Exception):
    """A failure that keeps one case from being timed. It becomes a row, and the run goes on."""

    status: Status
    message: str
    tried: bool = True
    """Whether the case ran at all; if not, the worker is still as it was."""

    def __str__(self) -> str:
        return self.message


@contextlib.contextmanager
def trying_to(action: str, remedy: str = "") -> Iterator[None]:
    """Turn the system's refusal of an action, such as "read a.txt", into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {action}: {error.strerror}{remedy and '; '}{remedy}") from None


def suggestion(typed: str, names: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest name, or else all."""
    choices = list(names)
    nearest = difflib.get_close_matches(typed.lower(), choices, n=1, cutoff=0.5)
    if nearest:
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(choices)}" if choices else "there are none"


def install_hint(packages: Iterable[str]) -> str:
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    return f"missing {', '.join(missing)}; run: {sys.executable} -m pip install {' '.join(missing)}"


def require_package(name: str) -> None:
    if not importlib.util.find_spec(name):
        raise InputError(install_hint([name]))
