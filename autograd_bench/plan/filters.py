"""Filters: whole names or globs, with any separator, and `!` to leave one out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from autograd_bench.errors import InputError, suggestion

_PATTERN = re.compile(r"((?<![\w*?\]])!)?((?:[\w*?]|\[!?[\w-]+\])+)")


def select(text: str, names: Sequence[str], kind: str, others: Sequence[str] = ()) -> list[str]:
    """Return the `names` that `text` picks, in their own order.

    Every word has to match at least one.

    A word after `!` is left out. `others` are there only for a word that matches none of the names.
    """
    words = _PATTERN.findall(text)
    if not words:
        raise InputError(f"the {kind} filter {text!r} names no {kind}")
    if text.lstrip()[0] in "-~":
        raise InputError(f"to leave a {kind} out, write '!{words[0][1]}' in place of {text!r}")
    wanted, unwanted = ([word for mark, word in words if mark == sign] for sign in ("", "!"))
    picked = _matching(wanted, names, kind, others) if wanted else set(names)
    picked -= _matching(unwanted, names, kind, others)
    if not picked:
        raise InputError(f"the {kind} filter {text!r} leaves no {kind}")
    return [name for name in dict.fromkeys([*names, *others]) if name in picked]


def only_excludes(text: str) -> bool:
    return all(mark for mark, _ in _PATTERN.findall(text))


def _matching(
    patterns: Sequence[str], names: Sequence[str], kind: str, others: Sequence[str]
) -> set[str]:
    """Return the names that any pattern matches, and refuse a pattern that matches none."""
    picked: set[str] = set()
    for pattern in patterns:
        matches = [name for name in names if fnmatchcase(name, pattern)]
        matches = matches or _run_together(pattern.strip("[]"), names)
        matches = matches or [name for name in others if fnmatchcase(name, pattern)]
        if not matches:
            hint = suggestion(pattern, dict.fromkeys([*names, *others]))
            raise InputError(f"no {kind} matches {pattern!r}; {hint}")
        picked.update(matches)
    return picked


def _run_together(word: str, names: Sequence[str]) -> list[str]:
    """Split text such as `vjp_jvp` into names, at underscores that are part of no name."""
    any_name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return [] if re.sub(any_name, "", word).strip("_") else re.findall(any_name, word)
