"""Rows as curves of the speedup, along one axis of a grid or over several builds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from autograd_bench.comparison.records import ComparedRow
from autograd_bench.grouping import grouped
from autograd_bench.plan.case import Row


class Curve(NamedTuple):
    row: Row
    """The curve's row, whose point holds the values of the other axes."""
    axis: str
    points: list[tuple[str, ComparedRow]]
    """The curve's points, one for each value of the axis in the order that was given."""


def along_the_longest_axis(rows: Sequence[ComparedRow]) -> list[Curve]:
    """Return a grid's curves along its longest axis, or along the first of equally long ones."""
    values = grouped(dict.fromkeys(entry for c in rows for entry in c.row.point), lambda e: e[0])
    axis = max(values, key=lambda name: len(values[name]), default="")
    by_the_others = grouped(
        (compared for compared in rows if axis in compared.row.values),
        lambda c: c.row._replace(point=tuple(entry for entry in c.row.point if entry[0] != axis)),
    )
    return [
        Curve(row, axis, [(str(c.row.values[axis]), c) for c in own])
        for row, own in by_the_others.items()
        if len(own) > 1
    ]


def over_builds(rows: Sequence[ComparedRow]) -> list[Curve]:
    """Return a curve for each row, with a point for each build."""
    by_row = grouped(rows, lambda compared: compared.row).items()
    return [Curve(row, "the builds", [(str(c.build), c) for c in own]) for row, own in by_row]
