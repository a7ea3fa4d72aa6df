"""The columns that say which case a line of a table is about."""

from __future__ import annotations

from collections.abc import Iterable

from autograd_bench import markdown
from autograd_bench.plan.arguments import label
from autograd_bench.plan.case import Row


class NameColumns:
    """The model, the task, and a column for each axis of a grid."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.axes = list(dict.fromkeys(axis for row in rows for axis, _ in row.point))
        self.header = ["model", "task", *map(markdown.literal, self.axes)]

    def cells(self, row: Row) -> list[str]:
        labels = {axis: label(literal) for axis, literal in row.point}
        texts = [row.model, row.task_label, *(labels.get(axis, "") for axis in self.axes)]
        return list(map(markdown.literal, texts))
