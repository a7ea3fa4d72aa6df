"""Filters: whole names or globs, with any separator."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from autograd_bench.errors import InputError, suggestion

_PATTERN = re.compile(r"(?:[\w*?]|\[!?[\w-]+\])+")


def select(text: str, names: Sequence[str], kind: str, others: Sequence[str] = ()) -> list[str]:
    """The `names` that `text` picks, in their own order. Every word has to pick at least one.

    `others` are there only for a word that picks none of the names.
    """
    patterns = _PATTERN.findall(text)
    if not patterns:
        raise InputError(f"the {kind} filter {text!r} names no {kind}")
    picked: set[str] = set()
    for pattern in patterns:
        matches = [name for name in names if fnmatchcase(name, pattern)]
        matches = matches or _run_together(pattern.strip("[]"), names)
        matches = matches or [name for name in others if fnmatchcase(name, pattern)]
        if not matches:
            hint = suggestion(pattern, dict.fromkeys([*names, *others]))
            raise InputError(f"no {kind} matches {pattern!r}; {hint}")
        picked.update(matches)
    return [name for name in dict.fromkeys([*names, *others]) if name in picked]


def _run_together(word: str, names: Sequence[str]) -> list[str]:
    """The names in `vjp_jvp`: an underscore is a separator too, where it is part of no name."""
    any_name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return [] if re.sub(any_name, "", word).strip("_") else re.findall(any_name, word)
