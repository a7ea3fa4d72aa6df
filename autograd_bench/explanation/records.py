"""What `explain` finds inside one case on one build. It is printed, and never stored."""

from __future__ import annotations

from dataclasses import dataclass, field

from autograd_bench.engine.instructions import ByFunction
from autograd_bench.protocol import Profiled, Traced
from autograd_bench.results.profiles import Profile


@dataclass
class CaseProfile:
    counted: Profile
    """The profile whose counts are exact. Its times are not used: recording memory skews them."""
    flops: int | None
    saved_bytes: int | None
    seconds: float = 0.0
    forward_seconds: float = 0.0
    traced: Traced | None = None
    """The exact costs of each line, where both builds run lines of the user's project."""
    traced_rounds: list[list[Traced]] = field(default_factory=list)
    """The profiles with times by line, laid out like `rounds`."""
    rounds: list[list[Profiled]] = field(default_factory=list)
    """The timed profiles of each fresh worker.

    With two builds, the rounds and turns correspond one to one.
    """
    instructions: ByFunction | None = None
    python_calls: dict[str, int] = field(default_factory=dict)
    """The calls of each Python function, including those that it makes of built-ins."""


@dataclass(frozen=True)
class CompiledEdits:
    """What is known of the difference between two builds' libraries."""

    formulas: list[str] = field(default_factory=list)
    """The operators whose entries in derivatives.yaml differ."""
    functions: dict[str, str] = field(default_factory=dict)
    """The file of each C++ function that was edited, by the last part of its name."""
    way_to_tell: str | None = None
    """What would name the C++ function, where the libraries differ and nothing was counted."""
