"""Copies a file as cheaply as its file system allows."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

_FICLONE = 0x40049409


def reflink(source: Path, copy: Path) -> bool:
    """Make a copy that shares the source's blocks until either changes, and tell if that worked."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with source.open("rb") as original, copy.open("wb") as clone:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
    except OSError:
        return False
    return True


def clone(source: Path, copy: Path) -> None:
    """Copy a file's contents. It is never a hard link, through which a rebuild would write."""
    if not reflink(source, copy):
        shutil.copyfile(source, copy)
