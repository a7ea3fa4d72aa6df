"""Notes which files and variables this worker uses, so that a later change can be seen."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import sysconfig
from functools import lru_cache
from typing import Callable

import autograd_bench
from autograd_bench.protocol import UsedFiles

TORCH_PACKAGES = ("torch", "torchgen", "functorch")
import_hooks: set[str] = set()
"""The modules that came with Python's start and find others, as an editable install's does.

What they find is itself noted, so nothing else about them can matter.
"""

# These are there before any kept file could take their place.
_MODULES_AT_START = set(sys.modules)
_NO_DATA = ("/proc/", "/sys/", "/dev/")
_PYTHONS = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_Environment = type(os.environ)
_variables: set[str] = set()
_shared_files: list[Callable[[str], bool]] = []


class _WatchedEnvironment(_Environment):  # type: ignore[valid-type,misc]
    def __getitem__(self, name: str) -> str:
        _variables.add(os.fsdecode(name))  # `subprocess` also tries its names as bytes
        return str(super().__getitem__(name))


def note_variables(is_on: bool) -> None:
    """Start or stop noting each environment variable that Python code looks up."""
    os.environ.__class__ = _WatchedEnvironment if is_on else _Environment


def leave_out(is_shared: Callable[[str], bool]) -> None:
    """Count the files that pass a test as no part of the build, since all sides share them."""
    _shared_files.append(is_shared)


def is_of_the_build(file: str) -> bool:
    """Tell whether a file is neither this tool's nor one that all sides share."""
    return not (is_ours(file) or any(is_shared(file) for is_shared in _shared_files))


def is_installed(file: str) -> bool:
    return bool(_INSTALLED.search(file))


def is_pythons(file: str) -> bool:
    """Tell whether a file is Python's own, and not a library's that is installed below it."""
    return file.startswith(_PYTHONS) and not is_installed(file)


def is_ours(file: str) -> bool:
    """Tell whether a file or a folder is this tool's, which includes the built-in models."""
    return (file + os.sep).startswith(_our_folders())


@lru_cache(maxsize=None)
def _our_folders() -> tuple[str, ...]:
    folders = [*autograd_bench.__path__, *sys.modules["autograd_bench.models"].__path__]
    return tuple(folder + os.sep for folder in (*folders, *map(os.path.realpath, folders)))


def files_of_modules() -> dict[str, str]:
    """Return the file of each loaded module that has one, by the module's name."""
    modules = list(sys.modules.items())
    files = ((name, getattr(module, "__dict__", {}).get("__file__")) for name, module in modules)
    return {name: file for name, file in files if isinstance(file, str) and os.path.isabs(file)}


def mapped_files() -> set[str]:
    """Return the program, libraries and data that this process has mapped. Only Linux tells."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            names = {line.split(maxsplit=5)[-1].rstrip("\n") for line in maps}
    except OSError:
        return set()
    return set(filter(os.path.isabs, names))


class Watch:
    """An audit hook slows every call and cannot be removed, so this worker must time nothing."""

    def __init__(self) -> None:
        self.opened: set[str] = {sys.executable}
        """The files that existed, and were opened in a way that lets them be read."""
        self._made: set[str] = set()
        self._reported = {file for name, file in files_of_modules().items() if name in import_hooks}
        note_variables(True)
        sys.addaudithook(self._note_opened_file)

    def _note_opened_file(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "open":
            path, _mode, flags = arguments
            if isinstance(flags, int) and isinstance(path, (str, bytes, os.PathLike)):
                with contextlib.suppress(OSError):
                    file = os.path.abspath(os.fsdecode(path))
                    if flags & os.O_TRUNC or not os.path.exists(file):
                        self._made.add(file)
                    elif not flags & os.O_WRONLY and file not in self._made:
                        self.opened.add(file)

    def newly_used(self, model_files: list[str]) -> UsedFiles:
        """Return the files that have been used since the last time, and all variables."""
        modules = {n: file for n, file in files_of_modules().items() if file not in self._reported}
        sources = {n: f for n, f in modules.items() if _may_be_kept(n, f) and f not in model_files}
        own = {name: file for name, file in sources.items() if not is_installed(file)}
        installed = {name: os.path.realpath(sources[name]) for name in sources.keys() - own}
        files = {*modules.values(), *(mapped_files() - self._made), *self.opened} - self._reported
        self._reported |= files
        real = (os.path.realpath(file) for file in files if "__pycache__" not in file)
        others = [file for file in real if not file.startswith(_NO_DATA) and is_of_the_build(file)]
        return UsedFiles(own, model_files, others, [], sorted(_variables), installed)


def _may_be_kept(name: str, file: str) -> bool:
    """Tell whether a module is Python source that a kept copy could take the place of."""
    is_foreign = name.partition(".")[0] in (*TORCH_PACKAGES, "autograd_bench")
    is_foreign |= name in _MODULES_AT_START or is_pythons(file) or not is_of_the_build(file)
    return file.endswith(".py") and not is_foreign
