"""The identity of one timed thing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_bench.plan.tasks import Api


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
