"""What torch's profiler saw of a call."""

from __future__ import annotations

from dataclasses import dataclass, field

PATH_SEPARATOR = " > "


@dataclass(frozen=True)
class Tally:
    calls: int = 0
    seconds: float = 0.0
    """The operator's own time, without the operators that it called."""
    total_seconds: float = 0.0
    bytes: int = 0
    """The bytes that the operator allocated itself."""

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(value + vars(other)[name] for name, value in vars(self).items()))


@dataclass(frozen=True)
class Profile:
    """The record of one typical call under torch's profiler."""

    seconds: float
    operators: dict[str, Tally]
    """The tally of each operator by its path, such as `aten::clone > aten::copy_`."""
    nodes: dict[str, Tally]
    allocations: int
    allocated_bytes: int
    kernels: dict[str, Tally] = field(default_factory=dict)
    """The launches of each of the GPU's kernels, and their time there."""

    @property
    def outside_seconds(self) -> float:
        return self.seconds - sum(tally.seconds for tally in self.operators.values())
