"""Geometric means over groups of rows, which show what drives a comparison's total."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autograd_bench.comparison.records import ComparedRow, mean_of
from autograd_bench.grouping import grouped
from autograd_bench.plan.case import Row


@dataclass(frozen=True)
class Group:
    name: str
    rows: int
    speedup: float
    bounds: tuple[float, float] | None
    factor: float
    """The factor that the group contributes to the table's geometric mean.

    The factors of all groups multiply to the geometric mean.
    """


def means_by(rows: Sequence[ComparedRow], name_of: Callable[[Row], str]) -> list[Group]:
    """Group the rows that have an interval, with the group that moves the total most first."""
    members = grouped((row for row in rows if row.bounds), lambda row: name_of(row.row))
    total = sum(map(len, members.values()))
    groups = [_group(name, group_rows, total) for name, group_rows in members.items()]
    return sorted(groups, key=lambda group: -abs(math.log(group.factor)))


def _group(name: str, rows: list[ComparedRow], total: int) -> Group:
    mean = mean_of(rows)
    assert mean
    return Group(name, mean.rows, mean.speedup, mean.bounds, mean.speedup ** (mean.rows / total))
