"""Lines for the user on standard error, which leaves standard output to the results."""

from __future__ import annotations

import sys

from autograd_bench.render.markdown import printable


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def warning(text: str) -> None:
    note(f"warning: {text}")


def error(text: str) -> None:
    note(f"error: {text}")
