"""Takes the fingerprints of a case's result, and measures what rounding can do to them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench import protocol
from autograd_bench.engine.handle import Worker, call_of
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import Fingerprint, TensorPrint
from autograd_bench.stats.agreement import (
    Prints,
    excusing_rounding,
    have_one_shape,
    mismatch,
    with_noise,
    with_noise_of,
)

_DIGITS_BEYOND_THE_TOLERANCE = 3


def _with_noise(plain: Prints, nudged: Sequence[Prints]) -> Prints:
    """Add how far the nudges moved a fingerprint, and fail if they changed its shapes."""
    nudged = [_with_the_changes_of(plain, other) for other in nudged]
    if not all(have_one_shape(plain, other) for other in nudged):
        raise CaseFailure("failed", "the result's shape depends on the inputs' last digits")
    return with_noise(plain, nudged)


def _with_the_changes_of(plain: Prints, nudged: Prints) -> Prints:
    """Give a nudged result the changed tensors of the plain one, as a nudge may change others."""
    changes = {tensor.name: tensor for tensor in nudged if tensor.is_a_change}
    return [*without_changes(nudged), *(changes.get(t.name, t) for t in plain if t.is_a_change)]


def without_changes(prints: Prints) -> Prints:
    """Return what a call returned and its gradients, which two APIs have in common."""
    return [tensor for tensor in prints if not tensor.is_a_change]


def take(worker: Worker, job: Job, row: Row) -> Prints:
    """Have a worker make a row's call, and return the fingerprint of its result."""
    worker.choose(job, call_of(job, row))
    return worker.ask(protocol.TakeFingerprint())


def with_rounding_noise(worker: Worker, job: Job, prints: dict[Row, Prints]) -> dict[Row, Prints]:
    """Add the measured rounding noise to the fingerprints for which it can be measured.

    Results that agree share one measurement.
    """
    measured: dict[Row, Prints] = {}
    for row, plain in reversed(prints.items()):  # torch.func first: its jvp and hvp cost less
        shared = next(iter(measured.values()), None)
        if shared and have_one_shape(plain, shared) and not mismatch(plain, shared):
            measured[row] = with_noise_of(plain, shared)
            continue
        with contextlib.suppress(CaseFailure):
            worker.choose(job, call_of(job, row))
            nudged = [worker.ask(protocol.TakeFingerprint(nudge)) for nudge in (1, -1)]
            measured[row] = _with_noise(plain, nudged)
    return measured


def with_unknown_noise(prints: Prints) -> Prints:
    """Mark a fingerprint's noise as unknown, for inputs that cannot be nudged."""
    return [replace(tensor, noise=tensor.norm) for tensor in prints]


def in_float64(worker: Worker, job: Job, row: Row, coarse: Prints) -> Fingerprint | None:
    """Take fingerprints in float64 at the model's least size, where rounding hides nothing.

    None if that fails.
    """
    try:
        worker.choose(job, call_of(job, row))
        source = worker.source_of(job, job.least_arguments)
        prints = worker.ask(protocol.TakeFingerprintsInFloat64(source, call_of(job, row)))
        tensors = excusing_rounding(_with_noise(prints.plain, prints.nudged), coarse)
    except CaseFailure:
        return None
    return Fingerprint(prints.data, shortened(tensors))


def shortened(prints: Prints) -> list[TensorPrint]:
    """Round off the digits that no comparison looks at, which would be half of a result file."""

    def short(tensor: TensorPrint) -> TensorPrint:
        digits = math.ceil(-math.log10(tensor.epsilon) / 2) + _DIGITS_BEYOND_THE_TOLERANCE
        norm, *projections = (float(f"{x:.{digits}g}") for x in (tensor.norm, *tensor.projections))
        rough = (tensor.epsilon, tensor.noise, tensor.sideways_noise)
        epsilon, noise, sideways = (float(f"{x:.2g}") for x in rough)
        tensor = replace(tensor, epsilon=epsilon, norm=norm, projections=projections)
        return replace(tensor, noise=noise, sideways_noise=sideways)

    return [short(tensor) for tensor in prints]
