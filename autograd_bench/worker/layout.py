"""Where the torch that this worker really loaded lies on disk.

A wheel is one folder. A develop install links into a build folder. An editable install has its
Python files in a checkout and its libraries in site-packages, joined by an import hook.
"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Iterator

import torch

_OWN_PACKAGES = ("torch", "torchgen", "functorch")
# What a wheel reaches through `$ORIGIN/../..`, and its metadata.
_NEIGHBOURS = ("nvidia", "cusparselt", "torch.libs", "torch-*.dist-info")
_LIBRARY_NAME = re.compile(r"(lib)?(torch|c10|shm|caffe2)\w*\.(so|dylib|dll)[.\d]*")


def loaded_modules() -> dict[str, Path]:
    """The file of each module of torch's, by the path that it has in a wheel."""
    files = {}
    for name, module in sorted(sys.modules.items()):
        parts, file = name.split("."), getattr(module, "__dict__", {}).get("__file__")
        if parts[0] not in _OWN_PACKAGES or not isinstance(file, str) or not os.path.isabs(file):
            continue
        path = Path(file)
        folders = parts if path.stem == "__init__" else parts[:-1]
        # Or it is another module, entered under a second name.
        if list(path.parent.parts[-len(folders) :]) == folders:
            files["/".join([*folders, path.name])] = path
    return files


def loaded_libraries() -> dict[str, Path]:
    """Torch's own shared libraries: as mapped on Linux, and elsewhere as found in `torch/lib`."""
    shipped = list((Path(torch._C.__file__).parent / "lib").glob("*"))
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            files = {Path(line.split(maxsplit=5)[-1].rstrip("\n")) for line in maps}
    except OSError:
        files = {file for file in shipped if file.suffix in (".dylib", ".dll", ".so")}
    names = {file.name for file in shipped}
    own = (file for file in files if file.name in names or _LIBRARY_NAME.fullmatch(file.name))
    return {f"torch/lib/{file.name}": file for file in sorted(own, key=os.path.basename)}


def roots() -> list[Path]:
    """The folders that hold a part of the `torch` package, the one with its Python files first."""
    found = [Path(torch.__file__).parent]
    for place, file in loaded_modules().items():
        if place.startswith("torch/"):
            found.append(file.parents[place.count("/") - 1])
    return list(dict.fromkeys(found))


def python_files() -> dict[str, Path]:
    """Where a checkout has a stale copy of a generated file, such as version.py, the loaded one."""
    loaded = loaded_modules()
    return {
        place: loaded.get(place, file)
        for root in reversed(roots())
        for place, file in _walk(root, "torch")
        if place.endswith(".py")
    }


def all_files() -> dict[str, Path]:
    """Everything that a copy of this build needs, by the path that it has in a wheel."""
    folders = [(root, "torch") for root in roots()]
    for name in _OWN_PACKAGES[1:]:
        spec = importlib.util.find_spec(name)
        locations = spec.submodule_search_locations if spec else None
        folders += [(Path(location), name) for location in locations or ()]
    site = Path(torch._C.__file__).parent.parent
    folders += [(found, found.name) for name in _NEIGHBOURS for found in site.glob(name)]
    files = {place: file for folder in reversed(folders) for place, file in _walk(*folder)}
    # Where two files compete for a place, such as a stale library in a checkout, the loaded wins.
    return {**files, **loaded_modules(), **loaded_libraries()}


def _walk(folder: Path, place: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Path]]:
    """Follows links, but for those that dangle or lead in a circle."""
    real = os.path.realpath(folder)
    if real in above or not os.path.isdir(real):
        return
    for entry in os.scandir(folder):
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{place}/{entry.name}", (*above, real))
        elif entry.is_file():
            yield f"{place}/{entry.name}", Path(entry.path)
