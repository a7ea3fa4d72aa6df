"""Notes which files this worker uses, so that a later change to any of them can be seen."""

from __future__ import annotations

import contextlib
import os
import sys

import autograd_bench
from autograd_bench.protocol import UsedFiles
from autograd_bench.worker import layout, source_lines

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_NO_DATA = ("/proc/", "/sys/", "/dev/")


class Watch:
    """An audit hook slows every call and cannot be removed, so this worker must time nothing."""

    def __init__(self) -> None:
        self._earlier_modules = set(sys.modules)
        self.opened: set[str] = {sys.executable}
        self._reported: set[str] = set()
        sys.addaudithook(self._note_opened_file)

    def _note_opened_file(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "open":
            path, _mode, flags = arguments
            is_read = isinstance(flags, int) and not flags & _WRITING
            if is_read and isinstance(path, (str, bytes, os.PathLike)):
                with contextlib.suppress(OSError):
                    self.opened.add(os.path.abspath(os.fsdecode(path)))

    def newly_used(self, model_files: list[str]) -> UsedFiles:
        """Return the files that have been used since the last time."""
        modules = {
            name: file
            for name, module in list(sys.modules.items())
            for file in [getattr(module, "__dict__", {}).get("__file__")]
            if isinstance(file, str) and file not in self._reported and os.path.isabs(file)
        }
        # What the parent imported is there before any kept file could take its place.
        own = {
            name: file
            for name, file in modules.items()
            if name not in self._earlier_modules and file not in model_files and _is_own(name, file)
        }
        files = {*modules.values(), *layout.mapped_files(), *self.opened} - self._reported
        self._reported |= files
        ours = tuple(os.path.realpath(folder) + os.sep for folder in _our_folders())
        others = (os.path.realpath(file) for file in files if "__pycache__" not in file)
        return UsedFiles(own, model_files, [f for f in others if not f.startswith(_NO_DATA + ours)])


def _our_folders() -> list[str]:
    return [*autograd_bench.__path__, *sys.modules["autograd_bench.models"].__path__]


def _is_own(name: str, file: str) -> bool:
    """Tell whether a module is the user's own source, which may be installed in editable mode."""
    is_foreign = name.partition(".")[0] in (*layout.OWN_PACKAGES, "autograd_bench")
    return file.endswith(".py") and not is_foreign and source_lines.is_the_users(file)
