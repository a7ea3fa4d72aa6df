"""Takes the fingerprints of a case's result, and measures what rounding can do to them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.engine.handle import Worker, call_of
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import CALLS_OF_A_RESULT, Fingerprint, TensorSketch
from autograd_bench.stats.agreement import (
    Sketches,
    excusing_rounding,
    have_one_shape,
    mismatch,
    with_noise,
    with_noise_of,
)

_DIGITS_BEYOND_THE_TOLERANCE = 3


def _with_noise(plain: Sketches, nudged: Sequence[Sketches]) -> Sketches:
    """Add how far the nudges moved a fingerprint, and fail if they changed its shapes."""
    nudged = [_with_the_changes_of(plain, other) for other in nudged]
    if not all(have_one_shape(plain, other) for other in nudged):
        raise CaseFailure("failed", "the result's shape depends on the inputs' last digits")
    return with_noise(plain, nudged)


def _with_the_changes_of(plain: Sketches, nudged: Sketches) -> Sketches:
    """Give a nudged result the changed tensors of the plain one, as a nudge may change others."""
    changes = {(t.name, t.call): t for t in nudged if t.is_a_change}
    others = iter(without_changes(nudged))
    matched = [
        changes.get((t.name, t.call), t) if t.is_a_change else next(others, t) for t in plain
    ]
    return [*matched, *others]


def without_changes(sketches: Sketches) -> Sketches:
    """Return what a call returned and its gradients, which two APIs have in common."""
    return [tensor for tensor in sketches if not tensor.is_a_change]


def take(worker: Worker, job: Job, row: Row, nudge: int = 0) -> Sketches:
    """Have a worker make a row's first calls, and return the fingerprint of their result."""
    worker.choose(job, call_of(job, row), afresh=True)
    return worker.remote.fingerprint(nudge)


def with_rounding_noise(
    worker: Worker, job: Job, sketches: dict[Row, Sketches]
) -> dict[Row, Sketches]:
    """Add the measured rounding noise to the fingerprints for which it can be measured.

    Results that agree share one measurement.
    """
    measured: dict[Row, Sketches] = {}
    for row, plain in reversed(sketches.items()):  # torch.func first: its jvp and hvp cost less
        shared = next(iter(measured.values()), None)
        if shared and have_one_shape(plain, shared) and not mismatch(plain, shared):
            measured[row] = with_noise_of(plain, shared)
            continue
        with contextlib.suppress(CaseFailure):
            measured[row] = _with_noise(plain, [take(worker, job, row, n) for n in (1, -1)])
    return measured


def with_unknown_noise(sketches: Sketches) -> Sketches:
    """Mark a fingerprint's noise as unknown, for inputs that cannot be nudged."""
    return [replace(tensor, noise=tensor.norm) for tensor in sketches]


def in_float64(worker: Worker, job: Job, row: Row, coarse: Sketches) -> Fingerprint | None:
    """Take fingerprints in float64 at the model's least size, where rounding hides nothing.

    None if that fails.
    """
    try:
        worker.choose(job, call_of(job, row))
        source = worker.source_of(job, job.least_arguments)
        data, (plain, *nudged) = worker.remote.fingerprints_in_float64(source, call_of(job, row))
        tensors = excusing_rounding(_with_noise(plain, nudged), coarse)
    except CaseFailure:
        return None
    return to_store(data, tensors)


def to_store(data: float, sketches: Sketches) -> Fingerprint:
    """Return a fingerprint without the digits that nobody looks at, and with like calls once."""

    def short(tensor: TensorSketch) -> TensorSketch:
        digits = math.ceil(-math.log10(tensor.epsilon) / 2) + _DIGITS_BEYOND_THE_TOLERANCE
        norm, *projections = (float(f"{x:.{digits}g}") for x in (tensor.norm, *tensor.projections))
        rough = (tensor.epsilon, tensor.noise, tensor.sideways_noise)
        epsilon, noise, sideways = (float(f"{x:.2g}") for x in rough)
        tensor = replace(tensor, epsilon=epsilon, norm=norm, projections=projections)
        return replace(tensor, noise=noise, sideways_noise=sideways)

    first = [short(tensor) for tensor in sketches if tensor.call == 1]
    last = [short(tensor) for tensor in sketches if tensor.call > 1]
    is_repeated = [replace(tensor, call=1) for tensor in last] == first
    return Fingerprint(
        data, first if is_repeated else first + last, calls=CALLS_OF_A_RESULT, is_steady=is_repeated
    )
