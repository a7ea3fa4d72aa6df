"""What `explain` finds inside one case on one build. It is printed, and never stored."""

from __future__ import annotations

from dataclasses import dataclass, field

from autograd_bench.engine.instructions import ByFunction
from autograd_bench.protocol import Costs, Profiled, Traced


@dataclass
class CaseProfile(Costs):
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


@dataclass(frozen=True)
class CompiledEdits:
    """What is known of the difference between two builds' libraries."""

    formulas: list[str] = field(default_factory=list)
    """The operators whose entries in derivatives.yaml differ."""
    functions: dict[str, str] = field(default_factory=dict)
    """The file of each C++ function that was edited, by the last part of its name."""
    way_to_tell: str | None = None
    """What would name the C++ function, where the libraries differ and nothing was counted."""
