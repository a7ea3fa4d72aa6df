"""What this worker really loaded, and the device that it computes on."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

import torch

from autograd_bench.errors import InputError

_ANY_GPU, _CPU = -2, -1
_PACKAGE = Path(torch.__file__).parent
_LIBRARY_NAME = re.compile(r"(lib)?(torch|c10|shm|caffe2)\w*\.(so|dylib|dll)")


def choose_device(gpu: int) -> torch.device:
    count = 0 if gpu == _CPU else torch.cuda.device_count()
    if gpu == _CPU or (gpu == _ANY_GPU and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = max(gpu, 0)
    if index >= count or not torch.cuda.is_available():
        has_cuda = torch.backends.cuda.is_built()
        cause = f"it can use {count} GPU(s)" if has_cuda else "it was built without CUDA"
        raise InputError(
            f"torch {torch.__version__} has no GPU {index}: {cause}; --gpu -1 selects the CPU"
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def device(chosen: torch.device) -> dict[str, Any]:
    if chosen.type == "cpu":
        return {"kind": "cpu", "name": None, "settings": {}}
    settings = {
        "CUDA": torch.version.cuda or torch.version.hip,
        "cuDNN": torch.backends.cudnn.version() if torch.backends.cudnn.enabled else "off",
        "cuDNN benchmark": torch.backends.cudnn.benchmark,
        "cuDNN deterministic": torch.backends.cudnn.deterministic,
        "cuDNN TF32": torch.backends.cudnn.allow_tf32,
        "matmul TF32": torch.backends.cuda.matmul.allow_tf32,
    }
    return {
        "kind": "cuda",
        "name": torch.cuda.get_device_name(chosen),
        "settings": {name: str(value) for name, value in settings.items()},
    }


def loaded_modules() -> list[Path]:
    modules = [
        module for name, module in list(sys.modules.items()) if name.split(".")[0] == "torch"
    ]
    files = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    return sorted(Path(file) for file in files if isinstance(file, str) and os.path.isabs(file))


def loaded_libraries() -> list[Path]:
    """Torch's own shared libraries: as mapped on Linux, and elsewhere as found in `torch/lib`."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            files = {Path(line.split(maxsplit=5)[-1].rstrip("\n")) for line in maps}
    except OSError:
        files = set((_PACKAGE / "lib").glob("*"))
    return sorted(
        (file for file in files if _LIBRARY_NAME.fullmatch(file.name)), key=os.path.basename
    )


def _stamp() -> str:
    """Cheap enough for every worker to take, so that a rebuild in the middle of a run shows."""
    stats = [file.stat() for file in loaded_modules() + loaded_libraries() if file.exists()]
    return hashlib.sha256(repr([(s.st_size, s.st_mtime_ns) for s in stats]).encode()).hexdigest()


# Taken now, before lazy imports make the set of modules depend on the cases.
STAMP = _stamp()


def _digest() -> str:
    """Equal for equal files, wherever they lie. `git_version` misses uncommitted edits."""
    digest = hashlib.sha256()
    extension = Path(torch._C.__file__)
    for file in [*sorted(_PACKAGE.rglob("*.py")), extension, *loaded_libraries()]:
        if file.is_file():
            with file.open("rb") as content:
                while block := content.read(2**20):
                    digest.update(block)
    return digest.hexdigest()[:12]


def build() -> dict[str, Any]:
    found = re.search(r"BUILD_TYPE=(\w+)", torch.__config__.show())
    build_type = found.group(1) if found else None
    return {
        "version": str(torch.__version__),
        "commit": getattr(torch.version, "git_version", None),
        "python": platform.python_version(),
        "build_type": "Debug" if torch.version.debug else build_type,
        "folder": str(_PACKAGE.resolve()),
        "digest": _digest(),
    }
