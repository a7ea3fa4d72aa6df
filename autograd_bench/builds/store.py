"""The one store of builds. Each entry is a folder in the cache, which is whole once it is named.

Releases are installed into entries, and kept runs are laid out in them. A snapshot is an entry that
was exported, so only its record lies here. A revision is an entry that lasts for one command.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from autograd_bench.builds import cache, files
from autograd_bench.digests import short_hash
from autograd_bench.errors import InputError
from autograd_bench.results.versioned import Format
from autograd_bench.units import format_bytes

Kind = Literal["release", "kept", "snapshot"]

_FORMAT = Format(
    "autograd-bench build", 2, "record of a build", "; run: autograd-bench cache --clear"
)
# A small file takes a whole block.
_BLOCK_BYTES = 4096
_MOST_ENTRIES_TO_SHARE_WITH = 4


@dataclass
class Entry:
    name: str
    """The build's name, as the user gave it."""
    torch: str = ""
    python: str = ""
    packages: list[str] = field(default_factory=list)
    kind: Kind = "release"
    exported_to: str | None = None
    """The folder that holds its packages, where that lies outside the cache."""


class Exported(NamedTuple):
    shared_bytes: int
    """The bytes that are shared with an earlier snapshot, and so take no further room."""
    is_reflinked: bool


def get_or_make(
    key: str, make: Callable[[Path], Entry], tell: Callable[[str], None] = lambda _line: None
) -> Path:
    """Return the folder of an entry. If there is none yet, `make` fills a draft of it first."""
    folder = cache.folder() / "builds" / key
    cache.scratch()  # so that nobody removes it meanwhile
    if (folder / cache.RECORD).exists():
        return folder
    with cache.locked(tell):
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


def export(sources: Mapping[str, Path], packages: Path) -> Exported:
    """Copy a build's files to their places in a folder, sharing what other exports have too."""
    holders = _exports_on_the_disk_of(packages)
    new = {
        place: file
        for place, file in sources.items()
        if not any(_share(holder / place, file, packages / place) for holder in holders)
    }
    largest, trial = max(new.values(), key=os.path.getsize, default=None), packages / "trial"
    is_reflinked = bool(largest and files.reflink(largest, trial))
    trial.unlink(missing_ok=True)
    size = sum(file.stat().st_size for file in new.values())
    needed, free = (
        len(new) * _BLOCK_BYTES + size * (not is_reflinked),
        shutil.disk_usage(packages).free,
    )
    if needed > free:
        raise InputError(
            f"the snapshot needs {format_bytes(needed)}, and its disk has {format_bytes(free)} free"
        )
    for place, file in new.items():
        (packages / place).parent.mkdir(parents=True, exist_ok=True)
        files.clone(file, packages / place)
        shutil.copystat(file, packages / place)
    return Exported(sum(file.stat().st_size for file in sources.values()) - size, is_reflinked)


def record_export(name: str, torch: str, packages: Path) -> None:
    """Enter an exported build, if the cache can be written, so that later ones share its files."""
    entry = Entry(name, torch, kind="snapshot", exported_to=str(packages))
    with contextlib.suppress(InputError):
        key = f"snapshot-{short_hash([str(packages), packages.stat().st_ctime_ns])}"
        get_or_make(key, lambda _draft: entry)
        with cache.locked(lambda _line: None):
            exports = entries("snapshot").items()
            remove_all_but(
                "snapshot", [f.name for f, e in exports if os.path.isdir(e.exported_to or "")]
            )


def _exports_on_the_disk_of(packages: Path) -> list[Path]:
    folders = (Path(entry.exported_to or "") for entry in entries("snapshot").values())
    near = [f for f in folders if f.is_dir() and f.stat().st_dev == packages.stat().st_dev]
    return near[::-1][:_MOST_ENTRIES_TO_SHARE_WITH]


def _share(twin: Path, source: Path, target: Path) -> bool:
    """Link an exported file to a further place if it equals the source, and tell whether it did.

    Never the source itself: a rebuild would write through the link. The contents are compared,
    since some build systems give every file one time.
    """
    with contextlib.suppress(OSError):
        if not twin.samefile(source) and filecmp.cmp(source, twin, shallow=False):
            target.parent.mkdir(parents=True, exist_ok=True)
            twin.chmod(twin.stat().st_mode & ~files.WRITABLE)  # an edit would change both
            os.link(twin, target)
            return True
    return False
