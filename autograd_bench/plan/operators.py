"""The operators' suite: its tasks and sizes, and how a filter picks among its names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from autograd_bench.errors import InputError, suggestion
from autograd_bench.plan.tasks import Api

SUITE = "operators"
VERSION = 2
"""The suite's version, to be raised whenever the inputs or the losses change."""
TASKS: dict[str, Api] = {"vjp": "autograd", "vhp": "autograd", "jvp": "func", "vmap_grad": "func"}
ELEMENTS = {"tiny": 0, "small": 2**16, "classic": 2**20}
"""The rough number of values that an operator's inputs have at each size.

With 0 they are PyTorch's own.
"""
PACKAGES = ("numpy", "expecttest", "setuptools")
TIMEOUT = 20.0


def select(text: str, names: Sequence[str]) -> list[str]:
    """Return the names that a filter picks. A dot is part of a name, and no separator."""
    words = re.findall(r"[^\s,;|]+", text)
    wanted = [word for word in words if word[0] != "!"]
    picked = {name for word in wanted or ["*"] for name in _matching_or_refuse(word, names)}
    picked -= {
        name for word in words if word[0] == "!" for name in _matching_or_refuse(word[1:], names)
    }
    if not picked:
        raise InputError(f"the model filter {text!r} leaves no operator")
    return [name for name in names if name in picked]


def matching(word: str, names: Sequence[str]) -> list[str]:
    """Return the operators that a glob, a name without its prefix, or ATen's name stands for."""
    stem = re.sub(r"^(aten::)?_*(native_)?|(_backward)?(_data)?$", "", word).replace("_", "[._]")
    for patterns in ([word, f"{word}.*"], [stem, f"{stem}.*", f"*.{stem}", f"*.{stem}.*"]):
        if matches := [name for name in names if any(fnmatchcase(name, p) for p in patterns)]:
            return matches
    return []


def _matching_or_refuse(word: str, names: Sequence[str]) -> list[str]:
    if matches := matching(word, names):
        return matches
    hint = suggestion(word, names)
    hint = hint if hint.endswith("?") else "`autograd-bench list --suite operators` has them all"
    raise InputError(f"no operator matches {word!r}; {hint}")
