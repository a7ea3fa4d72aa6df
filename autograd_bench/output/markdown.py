"""GitHub Markdown, in which a user's text stays text."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Sequence

# Markup, and what GitHub turns into a mention, a reference, an emoji, a link or a formula.
_ACTIVE = re.compile(r"[\\`*\[\]<>&~$#]|@\S|(?<![^\W_])_|_(?![^\W_])|:[\w+-]+:|://|www\.")
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # parts of emoji, and of some scripts


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() or c in _JOINERS else " " for c in text)


def literal(text: str) -> str:
    """Text that shows as it is. A code span does that even for `@name`, which no escape can."""
    text = printable(text)
    if not _ACTIVE.search(text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], aligned: bool) -> str:
    """Aligned for a terminal; otherwise compact, because a GitHub comment has a size limit."""
    rows = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    if aligned and rows and importlib.util.find_spec("tabulate"):
        from tabulate import tabulate

        return tabulate(rows, header, tablefmt="github", disable_numparse=True)
    lines = [header, ["--"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def without_empty_column(
    header: Sequence[str], rows: Sequence[Sequence[str]]
) -> tuple[Sequence[str], Sequence[Sequence[str]]]:
    """Drop the last column, that of the notes, when no row has one."""
    if any(row[-1] for row in rows):
        return header, rows
    return header[:-1], [row[:-1] for row in rows]


def warning_lines(warnings: Sequence[str]) -> str:
    return "\n".join(f"- **Warning:** {literal(text)}" for text in warnings)
