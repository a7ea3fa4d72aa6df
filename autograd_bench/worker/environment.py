"""Which build of torch this worker really loaded."""

from __future__ import annotations

import hashlib
import platform
import re
import zlib
from pathlib import Path

import torch

from autograd_bench.results.records import Build
from autograd_bench.worker import layout


def _stamp() -> str:
    """Cheap enough for every worker to take, so that a rebuild in the middle of a run shows."""
    files = [*layout.loaded_modules().values(), *layout.loaded_libraries().values()]
    stats = [file.stat() for file in files if file.exists()]
    return hashlib.sha256(repr([(s.st_size, s.st_mtime_ns) for s in stats]).encode()).hexdigest()


# Taken now, before lazy imports make the set of modules depend on the cases.
STAMP = _stamp()


def checksums() -> dict[str, list[str]]:
    files = {**layout.python_files(), **layout.loaded_libraries()}
    files["torch/_C"] = Path(torch._C.__file__)
    return {place: [str(files[place]), str(_checksum(files[place]))] for place in sorted(files)}


def _digest(files: dict[str, list[str]]) -> str:
    """Equal for equal files, wherever they lie. `git_version` misses uncommitted edits."""
    numbers = [int(checksum) for _, checksum in files.values()]
    return hashlib.sha256(repr(numbers).encode()).hexdigest()[:12]


def _checksum(file: Path) -> int:
    """SHA-256 takes seconds over torch's libraries, and nobody crafts a build to collide."""
    checksum = 0
    with file.open("rb") as content:
        while block := content.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def build(files: dict[str, list[str]]) -> Build:
    found = re.search(r"BUILD_TYPE=(\w+)", torch.__config__.show())
    build_type = found.group(1) if found else None
    libraries = layout.loaded_libraries().values()
    toolkits = {"cuda": "CUDA", "hip": "ROCm", "xpu": "XPU"}
    built_for = [name for key, name in toolkits.items() if getattr(torch.version, key, None)]
    return Build(
        version=str(torch.__version__),
        commit=getattr(torch.version, "git_version", None),
        python=platform.python_version(),
        build_type="Debug" if torch.version.debug else build_type,
        folder=str(Path(torch.__file__).parent.resolve()),
        digest=_digest(files) if files else "",
        library_folders=sorted({str(file.parent) for file in libraries}),
        built_for=built_for[0] if built_for else "CPU only",
    )


def loaded_from_outside(folder: str) -> list[str]:
    files = [*layout.loaded_modules().values(), *layout.loaded_libraries().values()]
    return [str(file) for file in files if Path(folder) not in file.resolve().parents]
