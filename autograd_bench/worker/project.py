"""Imports the user's project from one copy of it, however it is installed, and proves that."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Iterable, Sequence, cast

from autograd_bench.errors import InputError
from autograd_bench.worker import kept_files
from autograd_bench.worker.used_files import files_of_modules, is_of_the_build, is_ours

_COMPILED = (".so", ".pyd")
_ENVIRONMENT_FOLDERS = {"site-packages", "dist-packages"}


class ProjectFinder:
    """A finder that serves the project ahead of an installed copy and the model's folder."""

    def __init__(self, tree: str, copy: str, roots: list[str]) -> None:
        self._tree, self.copy, self._roots = Path(tree), Path(copy), roots
        self._served: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None:
            is_served = name.partition(".")[0] in self._served
            return PathFinder.find_spec(name, path) if is_served else None
        if spec := self._find_top_level_module(name):
            self._served.add(name)
        return spec

    def _find_top_level_module(self, name: str) -> ModuleSpec | None:
        """Find a module in the copy, or return None if it is not the project's."""
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (getattr(finder, "find_spec", lambda *_: None)(name, None) for finder in others)
        usual, own = next(filter(None, specs), None), PathFinder.find_spec(name, self._roots)
        if usual and usual.origin:
            if not usual.has_location or _is_in_standard_library(usual.origin):
                return None
            if self.copy in Path(usual.origin).parents:
                return cast(ModuleSpec, usual)
            if (twin := self._twin(usual.origin)) and twin.is_file():
                return importlib.util.spec_from_file_location(name, twin)
        if not own or own.origin:
            return own
        if usual and usual.origin:
            return None  # a mere folder of that name, such as datasets/
        namespace = ModuleSpec(name, None, is_package=True)
        folders = [os.path.join(root, name) for root in self._roots]
        elsewhere = usual.submodule_search_locations or [] if usual else []
        namespace.submodule_search_locations = [
            *filter(os.path.isdir, folders),
            *(folder for folder in elsewhere if not self._twin(folder)),
        ]
        return namespace

    def _twin(self, file: str) -> Path | None:
        """Return the file in the copy that matches a file of the working tree."""
        place = _within(file, self._tree)
        return place and self.copy / place

    def place_of(self, model_file: str) -> str:
        """Return the path under which the model's file runs.

        Its text is the working tree's. But it lies in the copy, and so finds this side's data.
        """
        twin = None if is_ours(model_file) else self._twin(model_file)
        if twin:
            kept_files.serve(str(twin), model_file)
        return str(twin or model_file)

    def prove(
        self,
        model_file: str,
        changed_files: list[str],
        uncompiled: str | None,
        opened: Iterable[str],
    ) -> None:
        """Refuse a model that has not used this copy, or has used another one too."""
        modules = {name: file for name, file in files_of_modules().items() if is_of_the_build(file)}
        files = set(modules.values()) - {self.place_of(model_file)}
        inside = {file for file in files if self.copy in Path(file).parents}
        changed = {str(self._tree / file) for file in changed_files} - {model_file}
        strays = [*(files - inside), *changed.intersection(map(os.path.realpath, opened))]
        for place in filter(None, (_within(file, self._tree) for file in strays)):
            raise InputError(
                f"a side uses {place} from the working tree, and not from its own copy; reach it "
                "by a relative path, or through the project's own modules"
            )
        compiled = [
            file
            for name, file in modules.items()
            if file.endswith(_COMPILED)
            and (file in inside or name.partition(".")[0] in self._served)
        ]
        if uncompiled and compiled:
            raise InputError(
                f"{uncompiled} differs at the revision, which would still run the working "
                f"tree's {os.path.basename(compiled[0])}; build each side in an environment of its "
                "own, and name those"
            )
        if not inside:
            raise InputError(
                "a case imports nothing from the project, so both sides would run the same code; "
                "a model's own file, or a folder of benchmarks, is always the working tree's"
            )


def _is_in_standard_library(file: str) -> bool:
    return _within(file, Path(os.__file__).resolve().parent) is not None


def _within(file: str, folder: Path) -> Path | None:
    """Return a path relative to a folder that holds it.

    A virtualenv often lies inside a project, and is no part of it.
    """
    real = Path(os.path.realpath(file))
    if folder not in (real, *real.parents):
        return None
    place = real.relative_to(folder)
    is_pythons = folder in Path(sys.prefix).resolve().parents and (
        Path(sys.prefix).resolve() in real.parents
    )
    return None if is_pythons or _ENVIRONMENT_FOLDERS & set(place.parts) else place
