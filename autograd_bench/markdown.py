"""GitHub Markdown, in which a user's text stays text."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Collection, Iterable, Sequence

from autograd_bench.privacy import without_folders

# Markup, and what GitHub turns into a mention, a reference, an emoji, a link or a formula.
_ACTIVE = re.compile(r"[\\`*\[\]<>&~$#]|@\S|(?<![^\W_])_|_(?![^\W_])|:[\w+-]+:|://|www\.")
_A_WORD = r"\S*<hidden \w+>|\(|\S*[^\s,;.]"
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # parts of emoji, and of some scripts


def printable(text: str) -> str:
    """Reduce text to one line with nothing in it that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else " " for c in text)


def literal(text: str) -> str:
    """Escape text so that Markdown shows it as it is.

    A code span does that even for `@name`, which no escape can.
    """
    text = printable(text)
    if not _ACTIVE.search(text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def prose(text: str) -> str:
    """Escape a sentence word by word, so that it still reads as one, and shorten its paths."""
    return re.sub(_A_WORD, lambda word: literal(word[0]), without_folders(printable(text)))


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    aligned: bool = False,
    optional: Collection[str] = ("note",),
) -> str:
    """Format a table: aligned for a terminal, or else compact to fit in a GitHub comment.

    An optional column is left out when no row has anything in it.
    """
    lines = [[str(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    kept = [
        i for i, name in enumerate(header) if name not in optional or any(r[i] for r in lines[1:])
    ]
    head, *body = ([line[column] for column in kept] for line in lines)
    if aligned and body and importlib.util.find_spec("tabulate"):
        from tabulate import tabulate

        return tabulate(body, head, tablefmt="github", disable_numparse=True)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["--"] * len(head), *body))


def warning_lines(warnings: Sequence[str]) -> str:
    return "\n".join(f"- **Warning:** {prose(text)}" for text in warnings)


def document(paragraphs: Iterable[str | None]) -> str:
    """Join the paragraphs that are not empty."""
    return "\n\n".join(filter(None, paragraphs)) + "\n"
