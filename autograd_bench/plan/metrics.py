"""What is measured of a call."""

from __future__ import annotations

from typing import Callable, Literal, NamedTuple

from autograd_bench.units import format_seconds, time_unit

MetricName = Literal["time", "instructions"]


class Metric(NamedTuple):
    name: MetricName
    key: str
    """Of its figures, in JSON."""
    threshold: float
    """The default, in percent."""
    spell: Callable[[float, float], str]
    """Writes a figure, in the unit that suits the second one."""


TIME = Metric("time", "seconds", 2.0, lambda value, like: format_seconds(value, time_unit(like)))
INSTRUCTIONS = Metric("instructions", "instructions", 0.3, lambda value, _like: f"{value:,.0f}")
METRICS = {metric.name: metric for metric in (TIME, INSTRUCTIONS)}
