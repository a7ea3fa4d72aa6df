"""The identity of one timed thing, and of a share of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple
from unicodedata import normalize

from autograd_bench.plan.arguments import as_json, label
from autograd_bench.plan.tasks import BENCHMARK, Api, Wrt

Dtype = Literal["float32", "float64", "bfloat16", "float16", "complex64", "complex128"]
Allocator = Literal["retain", "system"]
AGAINST, AGAINST_POINT = "--against", "--against-point"
"""The parameters that name a case's baseline on its own build."""


class Row(NamedTuple):
    """What names a line of a table. Within one run, no two cases share it."""

    model: str
    task: str
    api: Api
    point: tuple[tuple[str, str], ...] = ()
    """The row's place on a grid: each axis with its value as a literal."""

    @property
    def values(self) -> dict[str, object]:
        """The value of each axis at the row's point on a grid."""
        return {axis: as_json(literal) for axis, literal in self.point}

    @property
    def place(self) -> str:
        """The row's point on a grid as text, such as `n=8 dtype=float32`."""
        return " ".join(f"{axis}={label(literal)}" for axis, literal in self.point)

    @property
    def subject(self) -> str:
        """What a worker loads for it."""
        return f"{self.model} [{self.place}]" if self.point else self.model

    @property
    def flat_subject(self) -> str:
        """The subject without what the classic table's readers would split at."""
        return " ".join(self.subject.replace("|", "\N{BROKEN BAR}").split())

    @property
    def json(self) -> dict[str, object]:
        return {"model": self.model, "task": self.task, "api": self.api, "parameters": self.values}

    @property
    def task_label(self) -> str:
        return f"{self.task} (func)" if self.api == "func" else self.task

    def __str__(self) -> str:
        return f"{self.subject} {self.task_label}"


@dataclass(frozen=True)
class Case:
    """A row with everything else that decides its work.

    Only equal cases are ever compared. A user's model has no `size` and no `version`.
    """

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
    grid: dict[str, str] = field(default_factory=dict, hash=False)
    """The case's point on a grid. Its `parameters` and its `dtype` follow that."""

    @property
    def row(self) -> Row:
        return Row(self.model, self.task, self.api, tuple(self.grid.items()))

    @property
    def threads(self) -> int | None:
        """The number of threads, if a grid sets it."""
        return int(self.grid["threads"]) if "threads" in self.grid else None

    @property
    def baseline(self) -> str | None:
        """The statement, or the grid's point, that the before side runs in place of this one."""
        return self.parameters.get(AGAINST) or self.parameters.get(AGAINST_POINT)

    @property
    def is_alike_on_all_sides(self) -> bool:
        """Whether its own file is no part of a build, so that an edit to it is not timed."""
        return self.task == BENCHMARK

    def __post_init__(self) -> None:
        # A name is one name, whether its accents are composed or, as on macOS, apart.
        object.__setattr__(self, "model", normalize("NFC", self.model))
        for literals in (self.parameters, self.grid):
            literals.update({name: normalize("NFC", text) for name, text in literals.items()})
        if not self.grid.get("threads", "1").isdecimal():
            raise ValueError("has threads that are no number")

    @property
    def canonical(self) -> Case:
        """The same case without any argument that only spells out a default.

        Where it is none, the inputs' shapes tell.
        """
        if self.parameters.get("--wrt") != "inputs":
            return self
        return replace(self, parameters={k: v for k, v in self.parameters.items() if k != "--wrt"})


@dataclass(frozen=True)
class Source:
    """All that a worker needs to set up one subject."""

    kind: str
    path: str
    getter: str
    name: str
    """The name from which the seed of its data is made."""
    arguments: dict[str, str] = field(default_factory=dict)
    wrt: Wrt = None
    seed: int = 0
    dtype: str = "float32"
    autocast: str | None = None
    texts: dict[str, str] = field(default_factory=dict)
    """What only its own kind reads, such as a statement's code."""
    is_ours: bool = False
    """Whether it is built in, and so known to leave its inputs alone."""
    is_only_stepped: bool = False
    """Whether its one task is the training step, which calls it just as it is."""
    is_baseline: bool = False
    """Whether other builds are compared with the one that loads it."""
    recording: str | None = None
    """A file through which all builds get the same random data."""


@dataclass(frozen=True)
class Shard:
    """The part of a table that one machine times. It is stored with that machine's results."""

    index: int
    count: int
    plan: str
    """A digest of all shards' cases."""
    rows: int
    """The number of rows in the whole table."""
    positions: list[int]
    """The positions of this shard's cases in the whole table."""

    def __post_init__(self) -> None:
        if not 1 <= self.index <= self.count <= self.rows or len(self.positions) > self.rows:
            raise ValueError("has its numbers out of range")

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"
