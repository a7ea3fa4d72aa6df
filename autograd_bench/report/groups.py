"""Geometric means over groups of rows, which show what drives a comparison's total."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autograd_bench.comparison.records import ComparedRow, Mean, mean_of
from autograd_bench.grouping import grouped
from autograd_bench.plan.case import Row


@dataclass(frozen=True)
class Group:
    name: str
    mean: Mean
    factor: float
    """The factor that the group contributes to the table's geometric mean.

    The factors of all groups multiply to the geometric mean.
    """


def means_by(rows: Sequence[ComparedRow], name_of: Callable[[Row], str]) -> list[Group]:
    """Group the rows that have an interval, with the group that moves the total most first."""
    members = grouped((row for row in rows if row.bounds), lambda row: name_of(row.row))
    total = sum(map(len, members.values()))
    means = {name: mean for name, own in members.items() if (mean := mean_of(own))}
    groups = [Group(name, m, m.speedup ** (m.rows / total)) for name, m in means.items()]
    return sorted(groups, key=lambda group: -abs(math.log(group.factor)))
