"""What `explain` finds inside one case on one build. It is printed, and never stored."""

from __future__ import annotations

from dataclasses import dataclass, field

from autograd_bench.protocol import Profiled
from autograd_bench.results.profiles import Profile


@dataclass
class CaseProfile:
    counted: Profile
    """Its counts are exact. Its times are not used: recording memory skews them."""
    flops: int | None
    saved_bytes: int | None
    seconds: float
    forward_seconds: float
    rounds: list[list[Profiled]] = field(default_factory=list)
    """For each fresh worker. With two builds, the rounds and turns correspond one to one."""
    instructions: dict[str, float] | None = None
    """Each native function's own, for one call."""
    python_calls: dict[str, int] = field(default_factory=dict)
    """Of each Python function, with those that it makes of built-ins."""
