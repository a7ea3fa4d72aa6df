"""The identity of one timed thing, and of a share of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from autograd_bench.plan.tasks import Api

Dtype = Literal["float32", "float64"]
Allocator = Literal["retain", "system"]


class Row(NamedTuple):
    """What names a line of a table. Within one run, no two cases share it."""

    model: str
    task: str
    api: Api

    @property
    def task_label(self) -> str:
        return f"{self.task} (func)" if self.api == "func" else self.task

    def __str__(self) -> str:
        return f"{self.model} {self.task_label}"


@dataclass(frozen=True)
class Case:
    """Only equal cases are ever compared. A user's model has no `size` and no `version`."""

    model: str
    task: str
    api: Api
    size: str | None
    parameters: dict[str, str] = field(hash=False)
    dtype: str
    device: str
    version: int | None
    compile: str | None = None
    """The backend of torch.compile."""

    @property
    def row(self) -> Row:
        return Row(self.model, self.task, self.api)

    @property
    def canonical(self) -> Case:
        """Without a default that was spelled out. Where it is none, the inputs' shapes tell."""
        if self.parameters.get("--wrt") != "inputs":
            return self
        return replace(self, parameters={k: v for k, v in self.parameters.items() if k != "--wrt"})


@dataclass(frozen=True)
class Shard:
    """One machine's part of a table. It is stored with that machine's results."""

    index: int
    count: int
    plan: str
    """A digest of all shards' cases."""
    rows: int
    """Of the whole table."""
    positions: list[int]
    """Of this shard's cases in the whole table."""

    def __post_init__(self) -> None:
        if not 1 <= self.index <= self.count <= self.rows or len(self.positions) > self.rows:
            raise ValueError("has its numbers out of range")

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"
