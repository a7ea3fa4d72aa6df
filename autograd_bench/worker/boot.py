"""The worker's entry point, run by path under an interpreter that need not have this package.

Usage: python boot.py CONTROLLER_PID MODELS_FOLDER [SNAPSHOT_PACKAGES]
"""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import importlib
import importlib.util
import os
import signal
import sys
import threading
import time
from importlib.machinery import ModuleSpec, PathFinder
from typing import Sequence, TextIO

_PR_SET_PDEATHSIG = 1


def _claim_pipes() -> tuple[TextIO, TextIO]:
    """Move the controller's pipes off descriptors 0 and 1, where models read and print."""
    requests = os.fdopen(os.dup(0), encoding="ascii")
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _die_with(controller: int) -> None:
    if sys.platform == "linux":
        # Unlike a watching thread, this also ends a worker that is paused or stuck in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.name != "posix":
        return

    def watch() -> None:
        while _is_alive(controller):
            time.sleep(1)
        os._exit(1)

    # The parent is another process when the controller is gone already, or ran a wrapper script.
    if sys.platform != "linux" or os.getppid() != controller:
        threading.Thread(target=watch, daemon=True).start()


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _volunteer_for_the_oom_killer() -> None:
    try:
        with open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
    except OSError:
        pass


def _import_package(name: str, folder: str) -> None:
    """Import one package. Its parent folder on `sys.path` could bring along the wrong torch."""
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


class _SnapshotFinder:
    """Serves a snapshot's packages ahead of an editable install's hook, which beats sys.path."""

    def __init__(self, folder: str) -> None:
        self._folder, self._packages = folder, set(os.listdir(folder))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path or [self._folder])
        if spec is None and name.startswith("torch"):
            # Passed on, the hook would supply a module that only the rebuilt torch has.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


def main() -> None:
    controller, models_folder, *snapshots = sys.argv[1:]
    del sys.argv[1:]
    requests, replies = _claim_pipes()
    _die_with(int(controller))
    _volunteer_for_the_oom_killer()
    faulthandler.enable()
    # Collections take a fifth of torch's import time, and free nothing. `prime` turns them back on.
    gc.disable()

    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    for folder in snapshots:
        sys.path.insert(0, folder)
        sys.meta_path.insert(0, _SnapshotFinder(folder))
    _import_package("autograd_bench", os.path.dirname(here))
    _import_package("autograd_bench.models", models_folder)
    importlib.import_module("autograd_bench.worker.server").serve(requests, replies)
    os._exit(0)


if __name__ == "__main__":
    main()
