"""Statements to time, as for `timeit`: the user's own, and those of the overhead suite."""

from __future__ import annotations

from dataclasses import dataclass

from autograd_bench.errors import InputError
from autograd_bench.plan.tasks import Api


@dataclass(frozen=True)
class Statement:
    code: str
    setup: str = ""
    api: Api = "autograd"
    imports: tuple[Api, ...] = ()
    """The APIs whose late imports it sets off, which a parent then makes once for all its forks."""
    baseline: str | None = None
    """The code that the before side runs instead, where one build's statements are compared."""


def require_valid(code: str, flag: str) -> None:
    try:
        compile(code, flag, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", None) or str(error)
        line = f" in line {error.lineno}" if "\n" in code and isinstance(error, SyntaxError) else ""
        raise InputError(f"{flag} {code!r} does not parse as Python: {cause}{line}") from None


def on_one_line(code: str) -> str:
    return "; ".join(line.strip() for line in code.splitlines() if line.strip())
