"""What one call uses, which has no noise.

A count is declared here and taken in `worker/profile/profiler.py`. Files, tables, notes, pages and
JSON all follow from this class.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from autograd_bench.units import format_bytes

MEMORY_FLOOR = 4096
"""The bytes by which memory may always grow: a few scalars more are no regression."""


def _amount(label: str, in_bytes: bool = False) -> Any:
    return field(default=None, metadata={"label": label, "in_bytes": in_bytes})


@dataclass
class Counts:
    """The exact counts of one call, each None where it is not known."""

    peak_bytes: int | None = _amount("peak memory", in_bytes=True)
    operator_calls: int | None = _amount("operator calls")
    allocated_bytes: int | None = _amount("allocated", in_bytes=True)
    fallbacks: list[str] | None = None
    """The operators that a vmap ran in a loop."""
    saved_bytes: int | None = _amount("saved for backward", in_bytes=True)
    """The bytes saved for the backward pass, which only the operators' suite counts."""

    retained_bytes: int | None = _amount("left allocated", in_bytes=True)
    """The bytes that stay allocated after each call, as when a list keeps its graphs."""
    compilations: int | None = _amount("compilations")
    """The graphs that torch.compile made for the case until its calls settled."""
    launches: int | None = _amount("launches")
    """The kernels, copies and fills that it has a GPU run."""
    synchronizations: int | None = _amount("synchronizations")
    devices: list[str] | None = None
    """Where its kernels ran, if the process has used a GPU at all."""

    def differs_from(self, other: Counts) -> bool:
        """Tell whether any count that both know has another value."""
        pairs = ((getattr(self, name), getattr(other, name)) for name in NAMES)
        return any(own != theirs and None not in (own, theirs) for own, theirs in pairs)

    @property
    def memory(self) -> tuple[int | None, int | None]:
        """The bytes that a call holds at its peak, and those that it leaves allocated."""
        return self.peak_bytes, self.retained_bytes

    def memory_beyond(self, other: Counts, tolerance: float) -> bool | None:
        """Tell whether a call holds notably more than the other, or None if that is not known."""
        grown = [
            None
            if new is None or old is None
            else new > max(old * (1 + tolerance), old + MEMORY_FLOOR)
            for old, new in zip(other.memory, self.memory)
        ]
        return True if True in grown else None if None in grown else False

    def fallbacks_beyond(self, other: Counts) -> list[str]:
        """Return the vmap fallbacks that the other counts lack, if both are known."""
        if self.fallbacks is None or other.fallbacks is None:
            return []
        return [name for name in self.fallbacks if name not in other.fallbacks]


class Amount(NamedTuple):
    """A count that is a number."""

    name: str
    label: str
    in_bytes: bool

    def of(self, counts: Counts) -> int | None:
        """Return this count's value among a call's counts."""
        value: int | None = getattr(counts, self.name)
        return value

    def text(self, counts: Counts) -> str:
        """Format this count's value, or return nothing where it is not known."""
        value = self.of(counts)
        if value is None:
            return ""
        return format_bytes(value) if self.in_bytes else f"{value:,}"


NAMES = [count.name for count in fields(Counts)]
AMOUNTS = [Amount(count.name, **count.metadata) for count in fields(Counts) if count.metadata]
