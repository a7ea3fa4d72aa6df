"""What `explain` finds inside one case on one build. It is printed, and never stored."""

from __future__ import annotations

from dataclasses import dataclass, field

PATH_SEPARATOR = " > "


@dataclass(frozen=True)
class Tally:
    calls: int = 0
    seconds: float = 0.0
    """Without the operators that it called."""
    total_seconds: float = 0.0
    bytes: int = 0
    """Allocated by itself."""

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(value + vars(other)[name] for name, value in vars(self).items()))


@dataclass(frozen=True)
class Profile:
    """One typical call under torch's profiler."""

    seconds: float
    operators: dict[str, Tally]
    """By their path from the outermost operator, such as `aten::clone > aten::copy_`."""
    nodes: dict[str, Tally]
    allocations: int
    allocated_bytes: int

    @property
    def outside_seconds(self) -> float:
        return self.seconds - sum(tally.seconds for tally in self.operators.values())


@dataclass(frozen=True)
class Turn:
    profile: Profile
    python: dict[str, float]
    """Each Python function's self time in a call under cProfile."""


@dataclass
class Anatomy:
    counted: Profile
    """Its counts are exact. Its times are not used: recording memory skews them."""
    flops: int | None
    saved_bytes: int | None
    seconds: float
    forward_seconds: float
    rounds: list[list[Turn]] = field(default_factory=list)
    """For each fresh worker. With two builds, the rounds and turns correspond one to one."""
    instructions: dict[str, float] | None = None
    """Each native function's own, for one call."""
