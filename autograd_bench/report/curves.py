"""Rows as curves of the speedup, along one axis of a grid or over several builds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from autograd_bench.comparison.records import ComparedRow
from autograd_bench.plan.case import Row


class Curve(NamedTuple):
    row: Row
    """The curve's row, whose point holds the values of the other axes."""
    axis: str
    points: list[tuple[str, ComparedRow]]
    """The curve's points, one for each value of the axis in the order that was given."""


def along_the_longest_axis(rows: Sequence[ComparedRow]) -> list[Curve]:
    """Return a grid's curves along its longest axis, or along the first of equally long ones."""
    values: dict[str, set[str]] = {}
    for axis, value in (entry for compared in rows for entry in compared.row.point):
        values.setdefault(axis, set()).add(value)
    axis = max(values, key=lambda name: len(values[name]), default="")
    curves: dict[Row, Curve] = {}
    for compared in rows:
        if axis in compared.row.values:
            others = tuple(entry for entry in compared.row.point if entry[0] != axis)
            row = compared.row._replace(point=others)
            curve = curves.setdefault(row, Curve(row, axis, []))
            curve.points.append((str(compared.row.values[axis]), compared))
    return [curve for curve in curves.values() if len(curve.points) > 1]


def over_builds(rows: Sequence[ComparedRow]) -> list[Curve]:
    """Return a curve for each row, with a point for each build."""
    curves: dict[Row, Curve] = {}
    for compared in rows:
        curve = curves.setdefault(compared.row, Curve(compared.row, "the builds", []))
        curve.points.append((str(compared.build), compared))
    return list(curves.values())
