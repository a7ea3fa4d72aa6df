"""How far the machine itself moved between two runs, by the torch-free control work in each."""

from __future__ import annotations

import math
from collections import defaultdict

from autograd_bench.results.records import Run
from autograd_bench.stats.intervals import locate


def _control_levels(run: Run) -> dict[tuple[str, str], float]:
    """The typical log time of each kind of control work, beside each model."""
    samples = defaultdict(list)
    for reading in run.readings:
        for kind, seconds in reading.control.items():
            samples[reading.model, kind].append(math.log(seconds))
    return {key: locate(logs).centre for key, logs in samples.items()}


def drift_by_model(before: Run, after: Run) -> dict[str, float]:
    """For each model, the largest shift in log time among the kinds of control work."""
    old, new = _control_levels(before), _control_levels(after)
    shifts: dict[str, float] = {}
    for model, kind in old.keys() & new.keys():
        shifts[model] = max(shifts.get(model, 0.0), abs(old[model, kind] - new[model, kind]))
    return shifts
