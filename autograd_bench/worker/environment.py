"""Which build of torch this worker really loaded."""

from __future__ import annotations

import platform
import re
import sys
import zlib
from importlib import metadata
from pathlib import Path

import torch

from autograd_bench.digests import short_hash
from autograd_bench.errors import InputError
from autograd_bench.results.records import Build
from autograd_bench.worker import layout
from autograd_bench.worker.device import Device


def code_files(with_checksums: bool) -> dict[str, list[str]]:
    """Return the path and the checksum of each Python file and library, by its path in a wheel."""
    files = {**layout.code_files(), **layout.loaded_libraries()}
    files["torch/_C"] = Path(torch._C.__file__)
    return listing(files, with_checksums)


def listing(files: dict[str, Path], with_checksums: bool = True) -> dict[str, list[str]]:
    return {
        place: [str(files[place]), str(_checksum(files[place])) if with_checksums else ""]
        for place in sorted(files)
    }


def _digest(files: dict[str, list[str]]) -> str:
    """Hash a build's files, so that equal files give an equal digest wherever they lie.

    `git_version` misses uncommitted edits. Of the libraries, only those that `import torch` loads
    are a part of the digest that result files store.
    """
    counted = {"torch/_C", *layout.loaded_libraries()}
    numbers = [int(files[p][1]) for p in files if p.endswith(".py") or p in counted]
    return short_hash(numbers)


def _checksum(file: Path) -> int:
    """Return a quick checksum of a file.

    SHA-256 takes seconds over torch's libraries, and nobody crafts a build to collide.
    """
    checksum = 0
    with file.open("rb") as content:
        while block := content.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def describe_build(files: dict[str, list[str]]) -> Build:
    match = re.search(r"BUILD_TYPE=(\w+)", torch.__config__.show())
    build_type = match.group(1) if match else None
    libraries = layout.loaded_libraries().values()
    toolkits = {"cuda": "CUDA", "hip": "ROCm", "xpu": "XPU"}
    built_for = [name for key, name in toolkits.items() if getattr(torch.version, key, None)]
    return Build(
        version=str(torch.__version__),
        commit=getattr(torch.version, "git_version", None),
        python=platform.python_version(),
        build_type="Debug" if torch.version.debug else build_type,
        folder=str(Path(torch.__file__).parent.resolve()),
        digest=_digest(files) if files["torch/_C"][1] else "",
        library_folders=sorted({str(file.parent) for file in libraries}),
        built_for=built_for[0] if built_for else "CPU only",
    )


THREADS, DTYPE = "the number of threads", "the default dtype"


def settings(device: Device) -> dict[str, str]:
    """Return the device's settings, the threads, and those global modes that are not as usual."""
    modes = {
        "anomaly detection": (torch.is_anomaly_enabled(), False),
        "deterministic mode": (torch.are_deterministic_algorithms_enabled(), False),
        "oneDNN": (torch.backends.mkldnn.enabled, True),
        "grad mode": (torch.is_grad_enabled(), True),
    }
    unusual = {name: "on" if now else "off" for name, (now, usual) in modes.items() if now != usual}
    unusual[DTYPE] = str(torch.get_default_dtype()).rpartition(".")[2]
    return {**device.settings(), THREADS: str(torch.get_num_threads()), **unusual}


def loaded_from_outside(folder: str) -> list[str]:
    """Return the loaded modules and libraries of torch that lie outside a folder."""
    files = [*layout.loaded_modules().values(), *layout.loaded_libraries().values()]
    return [str(file) for file in files if Path(folder) not in file.resolve().parents]


def formulas() -> dict[str, int]:
    """Return a checksum of each operator's entries in derivatives.yaml, without the comments."""
    checksums: dict[str, int] = {}
    file = layout.formulas_file()
    text = re.sub(r"(?m)^\s*#.*", "", file.read_text("utf-8")) if file else ""
    for entry in re.split(r"(?m)^- name: ", text)[1:]:
        name = re.split(r"\W", entry, maxsplit=1)[0]
        checksums[name] = zlib.crc32("".join(entry.split()).encode(), checksums.get(name, 0))
    return checksums


def loaded_package(name: str, names: list[str], folder: str | None) -> tuple[str, str]:
    """Describe the copy of a package that the model imported, with its digest, or refuse it."""
    modules = [sys.modules[each] for each in names if each in sys.modules]
    if not modules:
        raise InputError(f"a case does not import {name}, so its release would not matter")
    places = getattr(modules[0], "__path__", None) or [modules[0].__file__]
    place = Path(next(iter(places))).resolve()
    if folder and Path(folder) not in place.parents:
        raise InputError(f"{name} was imported from {place}, and not from the named release")
    installed = metadata.distributions(name=name, path=[str(place.parent)])
    version = next((each.version for each in installed), getattr(modules[0], "__version__", None))
    files = [file for file in sorted(place.rglob("*")) or [place] if file.suffix in (".py", ".so")]
    text = f"{name} {version or 'without a version'} from {place}"
    return text, short_hash(list(map(_checksum, files)))
