"""How the engine tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autograd_bench.results.records import Result


@dataclass(frozen=True)
class Activity:
    """A report of progress: before a piece of work, or after it with the results that changed."""

    stage: str
    subject: str
    results: Sequence[Result] = ()
    share_done: float = 0.0

    def __str__(self) -> str:
        return f"{self.stage}: {self.subject}"


Listener = Callable[[Activity], None]
"""A listener is never called by two lanes at once."""
