"""Where the torch that this worker really loaded lies on disk.

A wheel is one folder. A develop install links into a build folder. An editable install has its
Python files in a checkout and its libraries in site-packages, joined by an import hook.
"""

from __future__ import annotations

import importlib.util
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Iterator

import torch

from autograd_bench.worker.used_files import TORCH_PACKAGES, files_of_modules, mapped_files

# What a wheel reaches through `$ORIGIN/../..`, what pip replaces along with it, and their metadata.
_NEIGHBOURS = (
    *("nvidia", "cusparselt", "torch.libs", "triton", "cuda"),
    *("torch-*.dist-info", "*triton*.dist-info", "cuda_bindings-*.dist-info"),
)
_CODE_FILE = r"\.py$|^torch/lib/[^/]*\.(so[.\d]*|dylib|dll)$"
_FORMULAS = "torchgen/packaged/autograd/derivatives.yaml"
# What a checkout's libraries are compiled from. A copy of the build has them in one folder.
_SOURCE_FOLDERS = ("aten/src", "c10", "torch/csrc", "functorch/csrc", "tools/autograd")
_SOURCE_FILE = r"^(?!.*/(generated|test)/).*\.(cpp|cc|h|hpp|cu|cuh|yaml|py)$"
_KEPT_SOURCES = "torch_sources"
_LIBRARY_NAME = re.compile(r"(lib)?(torch|c10|shm|caffe2)\w*\.(so|dylib|dll)[.\d]*")


def loaded_modules() -> dict[str, Path]:
    """Return the file of each loaded module of torch, by the path that it has in a wheel."""
    files = {}
    for name, file in sorted(files_of_modules().items()):
        if (parts := name.split("."))[0] not in TORCH_PACKAGES:
            continue
        path = Path(file)
        folders = parts if path.stem == "__init__" else parts[:-1]
        # Or it is another module, entered under a second name.
        if list(path.parent.parts[-len(folders) :]) == folders:
            files["/".join([*folders, path.name])] = path
    return files


def loaded_libraries() -> dict[str, Path]:
    """List torch's shared libraries: those mapped on Linux, and elsewhere those in `torch/lib`."""
    shipped = list((Path(torch._C.__file__).parent / "lib").glob("*"))
    in_the_folder = (file for file in shipped if file.suffix in (".dylib", ".dll", ".so"))
    files = set(map(Path, mapped_files())) or set(in_the_folder)
    names = {file.name for file in shipped}
    own = (file for file in files if file.name in names or _LIBRARY_NAME.fullmatch(file.name))
    return {f"torch/lib/{file.name}": file for file in sorted(own, key=os.path.basename)}


def roots() -> list[Path]:
    """List the folders that hold a part of `torch`, the one with its Python files first."""
    folders = [Path(torch.__file__).parent, *map(Path, torch.__path__)]
    for place, file in loaded_modules().items():
        if place.startswith("torch/"):
            folders.append(file.parents[place.count("/") - 1])
    return list(dict.fromkeys(folders))


def code_files() -> dict[str, Path]:
    """Return torch's Python files and libraries, by the path that each has in a wheel."""
    return _joined([(root, "torch") for root in roots()], _CODE_FILE)


def all_files() -> dict[str, Path]:
    """Return everything that a copy of this build needs, by the path that it has in a wheel."""
    folders = [(root, "torch") for root in roots()]
    for name in TORCH_PACKAGES[1:]:
        spec = importlib.util.find_spec(name)
        locations = spec.submodule_search_locations if spec else None
        folders += [(Path(location), name) for location in locations or ()]
    site = Path(torch._C.__file__).parent.parent
    folders += [
        (neighbour, neighbour.name) for name in _NEIGHBOURS for neighbour in site.glob(name)
    ]
    formulas = {_FORMULAS: file} if (file := formulas_file()) else {}
    kept_sources = {f"{_KEPT_SOURCES}/{place}": file for place, file in sources().items()}
    return {
        **_joined(folders),
        **loaded_modules(),
        **loaded_libraries(),
        **formulas,
        **kept_sources,
    }


def sources() -> dict[str, Path]:
    """Return the sources of the compiled code by their path in the checkout, if there is one."""
    tops = (top for root in roots() for top in (root.parent / _KEPT_SOURCES, root.parent))
    top = next((top for top in tops if (top / "tools/autograd").is_dir()), None)
    found = (entry for name in _SOURCE_FOLDERS if top for entry in _walk(str(top / name), name))
    return {place: Path(file) for place, file in found if re.search(_SOURCE_FILE, place)}


def formulas_file() -> Path | None:
    """Return derivatives.yaml: a checkout's own, or else the copy that torchgen ships."""
    spec = importlib.util.find_spec("torchgen")
    shipped = [Path(folder).parent for folder in (spec and spec.submodule_search_locations) or ()]
    candidates = [root.parent / "tools/autograd/derivatives.yaml" for root in roots()]
    return next(filter(Path.is_file, [*candidates, *(top / _FORMULAS for top in shipped)]), None)


def _joined(folders: list[tuple[Path, str]], pattern: str = "") -> dict[str, Path]:
    """Lay the folders over each other. A checkout may have a stale copy of a generated file."""
    rivals: dict[str, list[Path]] = {}
    for folder, top in folders:
        for place, file in _walk(str(folder), top):
            if re.search(pattern, place):
                rivals.setdefault(place, []).append(Path(file))
    loaded = loaded_modules()
    return {
        place: files[0] if len(files) == 1 else loaded.get(place) or _copy_in_use(place, files)
        for place, files in rivals.items()
    }


def _copy_in_use(place: str, files: list[Path]) -> Path:
    """Return the copy of a file that Python would import, or else the installed one."""
    parts = place.rpartition("/")[0].split("/")
    if module := inspect.getmodulename(place):
        is_a_package = module == "__init__"
        name = ".".join(parts if is_a_package else [*parts, module])
        path = [str(file.parents[is_a_package]) for file in files]
        for finder in sys.meta_path:
            spec = getattr(finder, "find_spec", lambda *_: None)(name, path)
            if spec and spec.origin and os.path.basename(spec.origin) == files[0].name:
                return Path(spec.origin)
    site = Path(torch._C.__file__).parent.parent
    return next((file for file in files if site in file.parents), files[0])


def _walk(folder: str, place: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield each file's place and path, following all links but those that dangle or circle."""
    real = os.path.realpath(folder)
    if real in above or not os.path.isdir(real):
        return
    for entry in os.scandir(folder):
        if entry.is_dir() and entry.name != "__pycache__":  # workers have their own bytecode
            yield from _walk(entry.path, f"{place}/{entry.name}", (*above, real))
        elif entry.is_file():
            yield f"{place}/{entry.name}", entry.path
