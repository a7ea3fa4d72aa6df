"""The operators' suite: its tasks and sizes, and how a filter picks among its names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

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


def matching(word: str, names: Sequence[str]) -> list[str]:
    """Return the operators that a glob, a name without its prefix, or ATen's name stands for."""
    stem = re.sub(r"^(aten::)?_*(native_)?|(_backward)?(_data)?$", "", word).replace("_", "[._]")
    for patterns in ([word, f"{word}.*"], [stem, f"{stem}.*", f"*.{stem}", f"*.{stem}.*"]):
        if matches := [name for name in names if any(fnmatchcase(name, p) for p in patterns)]:
            return matches
    return []
