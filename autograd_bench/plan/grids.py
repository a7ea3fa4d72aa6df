"""Grids: every combination of some parameters' values, of dtypes and of thread counts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import get_args

from autograd_bench.errors import InputError
from autograd_bench.plan import arguments, validation
from autograd_bench.plan.arguments import Argument
from autograd_bench.plan.case import Dtype

MOST_POINTS = 256

Axes = dict[str, list[Argument]]
Point = dict[str, Argument]

RUN_AXES = {"dtype": validation.one_of(get_args(Dtype)), "threads": validation.thread_count}
"""The axes that are no parameter of a getter, each with the check of its values."""


def axes_of(typed: Sequence[str], given: Mapping[str, Sequence[object]]) -> Axes:
    """Return a grid's axes, from texts on the command line or from Python values."""
    axes = {name: list(dict.fromkeys(map(arguments.from_value, given[name]))) for name in given}
    for text in dict.fromkeys(typed):
        name, _, listed = text.partition("=")
        if name in axes:
            raise InputError(f"--grid has the axis {name} twice; list its values with commas")
        axes[name] = arguments.listed(listed)
    for name, values in axes.items():
        if not name.isidentifier() or not values:
            raise InputError(f"--grid takes NAME=A,B,C, such as n=8,512, and {name!r} is not that")
        if name in RUN_AXES:
            axes[name] = list(dict.fromkeys(_validated_value(name, value) for value in values))
    if (size := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"the grid has {size:,} points, and the most is {MOST_POINTS}")
    return axes


def _validated_value(axis: str, value: Argument) -> Argument:
    text = str(arguments.as_json(value.shown)).removeprefix("torch.")
    try:
        return arguments.from_value(RUN_AXES[axis](text))
    except ValueError as error:
        raise InputError(f"--grid {axis}: {error}") from None


def points(axes: Axes) -> list[Point]:
    """List the points of a grid.

    The last axis varies fastest. Without an axis there is one point.
    """
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
