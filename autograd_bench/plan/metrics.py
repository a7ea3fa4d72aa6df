"""What is measured of a call. Tables, pages and exports take all that they say of it from here."""

from __future__ import annotations

from typing import Callable, Literal, NamedTuple

from autograd_bench.units import format_seconds, time_unit

MetricName = Literal["time", "gpu-time", "instructions"]


class Metric(NamedTuple):
    name: MetricName
    key: str
    """The key of its figures in JSON."""
    threshold: float
    """The default threshold, in percent."""
    spell: Callable[[float, float], str]
    """The function that formats a figure, in the unit that suits a second figure."""
    is_exact: bool = False
    """Whether one count on one CPU thread gives the figure, so that there are no rounds."""
    warning: str = ""
    """What a comparison's headline says of it."""
    legend: str = ""
    """What the text under a table says of it."""

    def unit(self, time_unit: Literal["ns", "ms"]) -> tuple[str, float]:
        """Return an export's unit, and the factor that converts a figure to it."""
        return (self.key, 1) if self.is_exact else (time_unit, {"ns": 1e9, "ms": 1e3}[time_unit])


TIME = Metric("time", "seconds", 2.0, lambda value, like: format_seconds(value, time_unit(like)))
GPU_TIME = TIME._replace(
    name="gpu-time",
    key="gpu_seconds",
    warning="by the GPU's time alone",
    legend="The times are those for which a call keeps the GPU busy, and leave out the host's.",
)
_INSTRUCTIONS = Metric(
    "instructions",
    "instructions",
    0.3,
    lambda value, _like: f"{value:,.0f}",
    is_exact=True,
    warning="in instructions, which are not time",
    legend="The figures are instructions for one call, counted by Callgrind. Instructions are not "
    "time: they miss cache misses, waits and the width of vectors.",
)
METRICS = {metric.name: metric for metric in (TIME, GPU_TIME, _INSTRUCTIONS)}
