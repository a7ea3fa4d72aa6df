"""Records a run's environment variables without their secrets, and puts them back."""

from __future__ import annotations

import mmap
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from autograd_bench.digests import short_hash
from autograd_bench.privacy import is_harmless

_STARTS_OF_LIBRARIES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90\x00")


@dataclass(frozen=True)
class Variable:
    digest: str
    value: str | None = None
    """The value, which is recorded only where it cannot be a secret."""


def record_environment(salt: str) -> dict[str, Variable]:
    """Return a digest of each environment variable, with its value if that is harmless."""
    return {
        name: Variable(_digest(salt, value), value if is_harmless(name, value) else None)
        for name, value in sorted(os.environ.items())
    }


def lost_names(variables: Mapping[str, Variable], salt: str) -> list[str]:
    """Return the names of the variables whose values are neither recorded nor still set."""
    return [
        name
        for name, variable in variables.items()
        if variable.value is None and _digest(salt, os.environ.get(name, "")) != variable.digest
    ]


def restore_environment(variables: Mapping[str, Variable]) -> dict[str, str]:
    """Return the run's environment. A value that was not recorded is this process's, if any."""
    values = {
        name: os.environ.get(name) if variable.value is None else variable.value
        for name, variable in variables.items()
    }
    return {name: value for name, value in values.items() if value is not None}


def that_matter(names: Iterable[str], read: Collection[str], files: Iterable[str]) -> list[str]:
    """Return the variables that a worker's Python has read, or that its native code could.

    Nothing sees a library read one. But it has to hold the name, which is looked for in the files.
    """
    unread = {name for name in names if name not in read}
    held: set[str] = set()
    for file in files if unread else ():
        with open(file, "rb") as stream:
            if stream.read(4) in _STARTS_OF_LIBRARIES:
                with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as code:
                    held |= {n for n in unread - held if code.find(b"\0%s\0" % os.fsencode(n)) >= 0}
    return [name for name in names if name in read or name in held]


def _digest(salt: str, value: str) -> str:
    return short_hash(os.fsencode(salt + value), 16)
