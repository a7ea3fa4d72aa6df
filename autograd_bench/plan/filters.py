"""Filters: whole names or globs, with any separator, and `!` to leave one out."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial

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
    matches = partial(_matching, names=names, kind=kind, others=others)
    picked = _picked(text, [mark + word for mark, word in words], kind, matches)
    return [name for name in dict.fromkeys([*names, *others]) if name in picked]


def select_among_long_names(
    text: str, names: Sequence[str], kind: str, matching: Callable[[str, Sequence[str]], list[str]]
) -> list[str]:
    """Return the names that a filter picks, where only commas, bars and spaces part its words."""

    def matches(word: str) -> list[str]:
        if own := matching(word, names):
            return own
        hint = suggestion(word, names)
        hint = hint if hint.endswith("?") else "`autograd-bench list` with these flags has them all"
        raise InputError(f"no {kind} matches {word!r}; {hint}")

    picked = _picked(text, re.findall(r"[^\s,;|]+", text), kind, matches)
    return [name for name in names if name in picked]


def _picked(
    text: str, words: Sequence[str], kind: str, matches: Callable[[str], list[str]]
) -> set[str]:
    wanted = [word for word in words if word[0] != "!"] or ["*"]
    picked = {name for word in wanted for name in matches(word)}
    picked -= {name for word in words if word[0] == "!" for name in matches(word[1:])}
    if not picked:
        raise InputError(f"the {kind} filter {text!r} leaves no {kind}")
    return picked


def only_excludes(text: str) -> bool:
    return all(mark for mark, _ in _PATTERN.findall(text))


def _matching(pattern: str, names: Sequence[str], kind: str, others: Sequence[str]) -> list[str]:
    """Return the names that a pattern matches, and refuse one that matches none."""
    matches = [name for name in names if fnmatchcase(name, pattern)]
    matches = matches or _run_together(pattern.strip("[]"), names)
    if matches := matches or [name for name in others if fnmatchcase(name, pattern)]:
        return matches
    hint = suggestion(pattern, dict.fromkeys([*names, *others]))
    raise InputError(f"no {kind} matches {pattern!r}; {hint}")


def _run_together(word: str, names: Sequence[str]) -> list[str]:
    """Split text such as `vjp_jvp` into names, at underscores that are part of no name."""
    any_name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return [] if re.sub(any_name, "", word).strip("_") else re.findall(any_name, word)
