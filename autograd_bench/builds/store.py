"""The one store of builds. Each entry is a folder in the cache, which is whole once it is named.

Releases are installed into entries, and kept runs are laid out in them. A revision is an entry that
lasts for one command. A snapshot is laid out like a kept run, in a folder of the user's.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from autograd_bench.builds import cache, files
from autograd_bench.errors import InputError
from autograd_bench.results import migration
from autograd_bench.results.versioned import Format
from autograd_bench.units import format_bytes

Kind = Literal["release", "kept"]

_FORMAT = Format(
    "autograd-bench build",
    2,
    "record of a build",
    "; run: autograd-bench cache --clear",
    migration.of_cached_build,
)
# A small file takes a whole block.
_BLOCK_BYTES = 4096


@dataclass
class Entry:
    name: str
    """The build's name, as the user gave it."""
    torch: str = ""
    python: str = ""
    packages: list[str] = field(default_factory=list)
    kind: Kind = "release"


def get_or_make(key: str, make: Callable[[Path], Entry]) -> Path:
    """Return the folder of an entry. If there is none yet, `make` fills a draft of it first."""
    folder = cache.folder() / "builds" / key
    cache.scratch()  # so that nobody removes it meanwhile
    if (folder / cache.RECORD).exists():
        return folder
    with cache.locked():
        if not (folder / cache.RECORD).exists():
            shutil.rmtree(folder, ignore_errors=True)
            _remove_what_interruptions_left()
            folder.parent.mkdir(exist_ok=True)
            # A name of its own: an installer can outlive a command that was killed.
            with tempfile.TemporaryDirectory(None, ".draft-", folder.parent, True) as drafts:
                draft = Path(drafts, key)
                try:
                    record = _FORMAT.dumps(vars(make(draft)), indent=2)
                except BaseException:
                    _remove_what_interruptions_left()
                    raise
                draft.mkdir(exist_ok=True)
                (draft / cache.RECORD).write_text(record)
                draft.rename(folder)
    return folder


def _remove_what_interruptions_left() -> None:
    for stale in (*cache.folder().glob("builds/.draft-*"), *cache.downloads().glob(".tmp*")):
        shutil.rmtree(stale, ignore_errors=True)


def for_this_command() -> Path:
    """Return the folder of a new entry that goes when the command ends, however that happens."""
    return Path(tempfile.mkdtemp(dir=cache.scratch())).resolve()


def entries(kind: Kind) -> dict[Path, Entry]:
    """Return the entries of one kind by their folders, the oldest first."""
    records = sorted(cache.folder().glob(f"builds/[!.]*/{cache.RECORD}"), key=os.path.getmtime)
    every = {file.parent: _FORMAT.read(Entry, file) for file in records}
    return {folder: entry for folder, entry in every.items() if entry.kind == kind}


def remove_all_but(kind: Kind, keys: Collection[str]) -> None:
    """Remove the other entries of a kind, unless they may be in use. The caller holds the lock."""
    for folder in entries(kind) if not cache.other_users() else ():
        if folder.name not in keys:
            (folder / cache.RECORD).unlink()
            shutil.rmtree(folder, ignore_errors=True)


def export(sources: Mapping[str, Path], packages: Path) -> int:
    """Copy a build's files to their places in a folder, and return the bytes that this added.

    On the cache's disk they are links to its stored files, which other builds share.
    """
    try:
        cache.make_kept_folder()
        is_shared = files.folder().stat().st_dev == packages.stat().st_dev
    except OSError:
        is_shared = False
    sizes = {place: file.stat().st_size for place, file in sources.items()}
    if not is_shared:
        _require_room(sizes, packages)
        for place, file in sources.items():
            (packages / place).parent.mkdir(parents=True, exist_ok=True)
            files.clone(file, packages / place)
            shutil.copymode(file, packages / place)
        return sum(sizes.values())
    with cache.locked():
        stored = set(files.sizes().values())
        _require_room(
            {place: size for place, size in sizes.items() if size not in stored}, packages
        )
        by_path = files.keys_of(map(str, sources.values()))
        keys = {place: by_path[str(file)] for place, file in sources.items()}
        new = {key: sizes[place] for place, key in keys.items() if not files.is_intact(key)}
        for place, key in keys.items():
            files.put(sources[place], key)
        files.link_into(packages, keys)
    return sum(new.values())


def _require_room(sizes: Mapping[str, int], folder: Path) -> None:
    needed, free = sum(sizes.values()) + len(sizes) * _BLOCK_BYTES, shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"the snapshot needs {format_bytes(needed)}, and its disk has {format_bytes(free)} free"
        )
