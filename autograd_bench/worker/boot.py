"""The worker's entry point, run by path under an interpreter that need not have this package.

Usage: python boot.py CONTROLLER_PID MODELS_FOLDER BYTECODE_FOLDER [FOLDER_OF_PACKAGES...]
"""

from __future__ import annotations

import faulthandler
import gc
import importlib
import importlib.util
import os
import signal
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, BinaryIO, Sequence


def _claim_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the controller's pipes off descriptors 0 and 1, where models read and print."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _import_package(name: str, folder: str) -> None:
    """Import one package from its folder.

    Its parent folder on `sys.path` could bring along the wrong torch.
    """
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


class _SnapshotFinder:
    """A finder that serves a snapshot's or a release's packages ahead of an editable install."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._packages = {os.path.splitext(name)[0] for name in os.listdir(folder)}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if (package := name.partition(".")[0]) not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path or [self._folder])
        if spec is None and os.path.exists(os.path.join(self._folder, package, "__init__.py")):
            # Passed on, the hook would supply a module that only the newer code has.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


def _import_torch() -> Any:
    """Import torch, and return the kind of session that answers the requests which need it."""
    from autograd_bench.worker.session import TorchSession

    return TorchSession


def main() -> None:
    """Set up the imports, pipes and addresses of a parent process, and serve requests."""
    controller, models_folder, bytecode_folder, *snapshots = sys.argv[1:]
    del sys.argv[1:]
    requests, replies = _claim_pipes()
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # it may have come ignored
    # Collections take a fifth of torch's import time, and free nothing. They are turned on later.
    gc.disable()

    import_hooks = {getattr(finder, "__module__", "") for finder in sys.meta_path}
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    for folder in snapshots:
        sys.path.insert(0, folder)
        sys.meta_path.insert(0, _SnapshotFinder(folder))
    _import_package("autograd_bench", os.path.dirname(here))
    from autograd_bench.worker import bytecode

    bytecode.cache_in(bytecode_folder)
    from autograd_bench.worker import addresses, lifetime, used_files

    lifetime.die_with(int(controller))
    lifetime.volunteer_for_the_oom_killer()
    addresses.move_to_those_of_the_round()
    _import_package("autograd_bench.models", models_folder)
    used_files.import_hooks.update(import_hooks)
    from autograd_bench.worker import parent

    parent.serve(requests, replies, _import_torch)


if __name__ == "__main__":
    # From 3.11, Python keeps frames in blocks of 16 KiB, and maps a new one for each call that
    # crosses a block's end. So our own depth could slow the user's calls. This gets one of 1 MiB.
    main.__code__ = main.__code__.replace(co_stacksize=2**16)
    main()
