"""Copies a build of torch, so that it outlives a rebuild, and proves the copy whole."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import tempfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_bench.builds import cache, copying, finding
from autograd_bench.engine import preflight
from autograd_bench.engine.launch import Interpreter, move_bytecode
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.setup import Setup
from autograd_bench.errors import InputError
from autograd_bench.plan.tasks import APIS
from autograd_bench.results.records import Build
from autograd_bench.units import format_bytes

# A small file takes a whole block.
_BLOCK_BYTES = 4096
_MOST_EARLIER_SNAPSHOTS = 4


@dataclass(frozen=True)
class Snapshot:
    build: Build
    files: int
    bytes: int
    reflinked: bool
    shared_bytes: int
    """The bytes that are shared with an earlier snapshot, and so take no further room."""


def take(interpreter: Interpreter, setup: Setup, folder: Path) -> Snapshot:
    """Keep the build in `folder`, which afterwards is a proven snapshot or as it was."""
    if os.path.lexists(folder) and not (folder.is_dir() and not os.listdir(folder)):
        raise InputError(f"{folder} exists already; choose a new or an empty folder")
    with Pool(setup, [interpreter]) as pool:
        original = preflight.describe_builds(pool)[0].build
        listed = preflight.list_files(pool)
    files = {place: Path(file) for place, file in listed.items()}
    target = folder.resolve()
    if target.is_relative_to(files["torch/__init__.py"].parent.resolve()):
        raise InputError(f"{folder} lies inside the torch that it would copy")

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as drafts:
            draft = Path(drafts, target.name)
            packages = finding.packages_of(draft)
            packages.mkdir(parents=True)
            sizes = {place: file.stat().st_size for place, file in files.items()}
            shared = _link_unchanged_files(files, packages)
            reflinked = _copy({p: file for p, file in files.items() if p not in shared}, packages)
            manifest = finding.manifest_text(finding.Manifest(interpreter.python, original.version))
            (draft / finding.MANIFEST).write_text(manifest)
            (draft / ".gitignore").write_text("*\n")  # it often lies inside the checkout
            _require_a_working_copy(replace(interpreter, snapshot=packages), setup, original)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write the snapshot {folder}: {error}") from None
    move_bytecode(draft, target)
    _record_in_the_cache(target)
    return Snapshot(
        original, len(files), sum(sizes.values()), reflinked, sum(sizes[p] for p in shared)
    )


def _record_in_the_cache(snapshot: Path) -> None:
    """Record a snapshot in the cache, if there is one, so that later ones can share its files."""
    with contextlib.suppress(OSError):
        note = cache.folder() / "snapshots" / f"{zlib.crc32(bytes(snapshot)):08x}"
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(bytes(snapshot))


def _earlier_snapshots(packages: Path) -> list[Path]:
    """Return the package folders of the latest snapshots on the same disk."""
    earlier = []
    for note in cache.folder().glob("snapshots/*"):
        with contextlib.suppress(OSError):
            snapshot = Path(os.fsdecode(note.read_bytes()))
            if not (snapshot / finding.MANIFEST).exists():
                note.unlink()
            elif snapshot.stat().st_dev == packages.stat().st_dev:
                earlier.append((note.stat().st_mtime, finding.packages_of(snapshot)))
    return [folder for _, folder in sorted(earlier, reverse=True)[:_MOST_EARLIER_SNAPSHOTS]]


def _link_unchanged_files(files: dict[str, Path], packages: Path) -> set[str]:
    """Link what an earlier snapshot has too, and return those places.

    Never a file of the build itself: a rebuild would write through the link. The contents are
    compared, since some build systems give every file one time.
    """
    earlier, shared = _earlier_snapshots(packages), set()
    for place, file in files.items():
        for twin in (folder / place for folder in earlier):
            with contextlib.suppress(OSError):
                if not twin.samefile(file) and filecmp.cmp(file, twin, shallow=False):
                    (packages / place).parent.mkdir(parents=True, exist_ok=True)
                    twin.chmod(twin.stat().st_mode & ~finding.WRITABLE)  # an edit would change both
                    os.link(twin, packages / place)
                    shared.add(place)
                    break
    return shared


def _copy(files: dict[str, Path], packages: Path) -> bool:
    """Copy a build's files, and return whether the copies are reflinks."""
    if not files:
        return False
    size = sum(file.stat().st_size for file in files.values())
    trial = packages / "trial"
    reflinks = copying.reflink(max(files.values(), key=os.path.getsize), trial)
    trial.unlink(missing_ok=True)
    needed = len(files) * _BLOCK_BYTES + (0 if reflinks else size)
    if needed > (free := shutil.disk_usage(packages).free):
        raise InputError(
            f"the snapshot needs {format_bytes(needed)}, and its disk has {format_bytes(free)} free"
        )
    for place, file in files.items():
        copy = packages / place
        copy.parent.mkdir(parents=True, exist_ok=True)
        if not (reflinks and copying.reflink(file, copy)):
            shutil.copyfile(file, copy)
        shutil.copystat(file, copy)
    return reflinks


def _require_a_working_copy(copy: Interpreter, setup: Setup, original: Build) -> None:
    # Both APIs, so that the proof covers what a first derivative imports.
    with Pool(setup, [copy], APIS) as pool:
        try:
            copied = preflight.describe_builds(pool)[0].build
        except InputError as error:
            raise InputError(f"refused the snapshot: {error}") from None
    if copied.digest != original.digest:
        raise InputError("refused the snapshot: it differs from the build; was that being rebuilt?")
