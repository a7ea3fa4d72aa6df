"""What a bisection has found so far, kept so that no commit is built twice."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from autograd_bench.digests import short_hash
from autograd_bench.plan.case import Allocator, Case
from autograd_bench.results.versioned import Format
from autograd_bench.results.writing import replace_atomically

_FORMAT = Format(
    "autograd-bench search", 1, "stored search", "; delete its folder to search afresh"
)

Mark = Literal["good", "bad", "skip"]


class Candidate(NamedTuple):
    key: str
    """A commit's hash, or a build's name."""
    subject: str
    kind: Literal["commit", "build"] = "commit"

    @property
    def short(self) -> str:
        return self.key[:12] if self.kind == "commit" else self.key

    @property
    def stem(self) -> str:
        """The stem of the names of this candidate's files."""
        is_a_hash = self.kind == "commit"
        return self.short if is_a_hash else short_hash(self.key.encode())

    def __str__(self) -> str:
        return f"{self.short} {self.subject}".strip()


@dataclass(frozen=True)
class Symptom:
    """What tells the bad end from the good one. The search follows this one case."""

    case: Case
    verdict: Literal["broken", "differs", "slower", "memory"]
    speedup: float | None = None
    status: str | None = None
    message: str | None = None
    """The error message, if the case is broken at the bad end.

    A commit that breaks it in another way says nothing.
    """
    rounds: int = 0
    """The number of rounds that the two ends had begun when the symptom showed."""
    timeout: float | None = None
    memory_limit: int | None = None
    """The memory limit that was in force when the symptom showed.

    Under others, a case that passed one would seem to be mended.
    """
    allocator: Allocator = "system"
    operator_calls: list[int] | None = None
    """The operator calls at the good end and at the bad end, if they differ."""
    tolerance: float = 0.0
    """The growth of memory beyond which a commit is bad."""

    def __post_init__(self) -> None:
        if self.operator_calls is not None and len(self.operator_calls) != 2:
            raise ValueError("needs the operator calls of both ends")
        if self.verdict == "slower" and not 0 < (self.speedup or 0) < 1:
            raise ValueError("needs a speedup below 1")


@dataclass(frozen=True)
class Judgement:
    mark: Mark
    reason: str
    sentences: dict[str, str] = field(default_factory=dict)
    """What `explain` says of each row that changed."""
    build_seconds: float = 0.0
    judging_seconds: float = 0.0
    is_provisional: bool = False
    """Whether a count gave the mark, and the times have not had their chance to confirm it."""


@dataclass
class Search:
    symptom: Symptom | None = None
    judgements: dict[str, Judgement] = field(default_factory=dict)
    """Each candidate's judgement by its key, in the order in which they were made."""


def load(path: Path) -> Search:
    return _FORMAT.read(Search, path) if path.exists() else Search()


def save(search: Search, path: Path) -> None:
    replace_atomically(path, _FORMAT.dumps(vars(search), indent=2))
