"""Copies a build of torch, so that it outlives a rebuild, and proves the copy whole."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_bench import protocol
from autograd_bench.builds import finding
from autograd_bench.engine import preflight
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.setup import Setup
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.tasks import APIS
from autograd_bench.results.records import Build
from autograd_bench.units import format_bytes

_FICLONE = 0x40049409
# A small file takes a whole block.
_BLOCK_BYTES = 4096


@dataclass(frozen=True)
class Snapshot:
    build: Build
    files: int
    bytes: int
    reflinked: bool


def take(interpreter: Interpreter, setup: Setup, folder: Path) -> Snapshot:
    """Keep the build in `folder`, which afterwards is a proven snapshot or as it was."""
    if os.path.lexists(folder) and not (folder.is_dir() and not os.listdir(folder)):
        raise InputError(f"{folder} exists already; choose a new or an empty folder")
    with Pool(setup, [interpreter]) as pool:
        original = preflight.identify(pool)[0].build
        try:
            listed = pool.first.worker(interpreter).ask(protocol.ListFiles())
        except CaseFailure as failure:
            raise InputError(f"cannot list torch's files: {failure.message}") from None
    files = {place: Path(file) for place, file in listed.items()}
    target = folder.resolve()
    if target.is_relative_to(files["torch/__init__.py"].parent.resolve()):
        raise InputError(f"{folder} lies inside the torch that it would copy")

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as drafts:
            draft = Path(drafts, target.name)
            size, reflinked = _copy(files, finding.packages_of(draft))
            manifest = finding.manifest_text(interpreter.python, original.version)
            (draft / finding.MANIFEST).write_text(manifest)
            (draft / ".gitignore").write_text("*\n")  # it often lies inside the checkout
            _prove(replace(interpreter, snapshot=finding.packages_of(draft)), setup, original)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write the snapshot {folder}: {error}") from None
    return Snapshot(original, len(files), size, reflinked)


def _copy(files: dict[str, Path], packages: Path) -> tuple[int, bool]:
    """Never by hard links: a rebuild would write through them."""
    packages.mkdir(parents=True)
    size = sum(file.stat().st_size for file in files.values())
    trial = packages / "trial"
    reflinks = _reflink(max(files.values(), key=os.path.getsize), trial)
    trial.unlink(missing_ok=True)
    needed = len(files) * _BLOCK_BYTES + (0 if reflinks else size)
    if needed > (free := shutil.disk_usage(packages).free):
        raise InputError(
            f"the snapshot needs {format_bytes(needed)}, and its disk has {format_bytes(free)} free"
        )
    for place, file in files.items():
        copy = packages / place
        copy.parent.mkdir(parents=True, exist_ok=True)
        if not (reflinks and _reflink(file, copy)):
            shutil.copyfile(file, copy)
        shutil.copystat(file, copy)  # Python trusts its compiled files by these times
    return size, reflinks


def _reflink(source: Path, copy: Path) -> bool:
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with source.open("rb") as original, copy.open("wb") as clone:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
    except OSError:
        return False
    return True


def _prove(copy: Interpreter, setup: Setup, original: Build) -> None:
    # Both APIs, so that the proof covers what a first derivative imports.
    with Pool(setup, [copy], APIS) as pool:
        try:
            copied = preflight.identify(pool)[0].build
        except InputError as error:
            raise InputError(f"refused the snapshot: {error}") from None
    if copied.digest != original.digest:
        raise InputError("refused the snapshot: it differs from the build; was that being rebuilt?")
