"""Which functions differ between two copies of a C++ file, and which operators they may serve.

This reads PyTorch's layout and names, and parses nothing. So it only ever chooses what to look at.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from autograd_bench.grouping import grouped

# A definition, or an entry of a YAML file, starts in the first column.
_START = re.compile(r"(?m)(?<=\n\n)(?=[A-Za-z_#])|(?<=^}\n)|^(?=- (?:name|func): )")
_COMMENT = re.compile(r"(?s)/\*.*?\*/|(?://|(?m:^) *# )[^\n]*")
_NAME = re.compile(r"- (?:name|func): (\w+)|\b[A-Z_]+_FUNC2?\((\w+)|([\w:]*[a-z]\w*)\s*[(=]")
_REGISTERED = re.compile(r'(?:\b[A-Z][A-Z_]+2?\(|impl\(")(\w+)')
_MOST_CALLERS_AWAY = 3


def definitions(text: str) -> set[tuple[str, str]]:
    """Return the name and the code of each definition, without its comments and layout."""
    parts = (" ".join(part.split()) for part in _START.split(_COMMENT.sub("", text)))
    named = (
        (_NAME.search(re.sub(r"^template ?<.*?> |{.*", "", part)), part) for part in parts if part
    )
    return {(match[match.lastindex or 0] if match else "", part) for match, part in named}


def edited(old: str, new: str) -> dict[str, str]:
    """Return the lines that were added or removed, by the name of the definition around them."""
    was, now = definitions(old), definitions(new)
    lines = {" ".join(line.split()) for line in set(old.split("\n")) ^ set(new.split("\n"))}
    return {
        name: " ".join(line for line in sorted(lines) if any(line in code for _, code in versions))
        for name, versions in grouped(sorted(was ^ now), lambda definition: definition[0]).items()
    }


def operators_of(
    name: str, lines: str, near: Collection[tuple[str, str]], operators: Collection[str]
) -> set[str]:
    """Return the operators that an edited definition is named after, or else its nearest users.

    In a table of rules, whose edited `lines` name their operators, the name of the whole says none.
    """
    if registered := set(_REGISTERED.findall(lines)).intersection(operators):
        return registered
    names = {name.rpartition("::")[2]}
    for _ in range(_MOST_CALLERS_AWAY):
        if found := {operator for each in names for operator in _named_in(each, operators)}:
            return found
        users = (
            user for user, code in near if any(re.search(rf"\b{n}\b", code) for n in names if n)
        )
        names = {user.rpartition("::")[2] for user in users}
    return set()


def _named_in(name: str, operators: Collection[str]) -> list[str]:
    """Return the longest operator that a function's name begins with, as in `mul_kernel`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_").split("_")
    starts = ("_".join(words[:end]) for end in range(len(words), 0, -1))
    return [
        *(o for start in starts for o in (start, f"_{start}", f"native_{start}") if o in operators)
    ][:1]
