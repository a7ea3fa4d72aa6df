"""Imports the user's project from one copy of it, however it is installed, and proves that."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Sequence

from autograd_bench.errors import InputError

_OF_AN_ENVIRONMENT = {"site-packages", "dist-packages"}


class Finder:
    """Comes before an installed copy, an editable install's hook, and the model file's folder."""

    def __init__(self, tree: str, copy: str, roots: list[str]) -> None:
        self._tree, self._copy, self._roots = Path(tree), Path(copy), roots
        self._served: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None:
            is_served = name.partition(".")[0] in self._served
            return PathFinder.find_spec(name, path) if is_served else None
        if spec := self._top_level(name):
            self._served.add(name)
        return spec

    def _top_level(self, name: str) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (getattr(finder, "find_spec", lambda *_: None)(name, None) for finder in others)
        usual, own = next(filter(None, specs), None), PathFinder.find_spec(name, self._roots)
        if usual and usual.origin:
            if not usual.has_location or _is_standard(usual.origin):
                return None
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
        """The copy's own, for a file of the working tree."""
        place = _within(file, self._tree)
        return place and self._copy / place

    def prove(self, model_file: str) -> None:
        found = (
            getattr(module, "__dict__", {}).get("__file__")
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] != "autograd_bench"
        )
        files = [f for f in found if isinstance(f, str) and os.path.isabs(f) and f != model_file]
        if self._copy != self._tree:
            for place in filter(None, (_within(file, self._tree) for file in files)):
                raise InputError(
                    f"the side of the revision imported {place} from the working tree; if the "
                    "revision lacks that file, move its code into the model's file"
                )
        if not any(_within(file, self._copy) for file in files):
            raise InputError(
                "a case imports nothing from the project, so both sides would run the same code; "
                "the model's own file is always the working tree's"
            )


def _is_standard(file: str) -> bool:
    return _within(file, Path(os.__file__).resolve().parent) is not None


def _within(file: str, folder: Path) -> Path | None:
    """Its place there. A virtualenv often lies inside a project, and is no part of it."""
    real = Path(os.path.realpath(file))
    if folder not in real.parents:
        return None
    place = real.relative_to(folder)
    is_pythons = folder in Path(sys.prefix).resolve().parents and (
        Path(sys.prefix).resolve() in real.parents
    )
    return None if is_pythons or _OF_AN_ENVIRONMENT & set(place.parts) else place
