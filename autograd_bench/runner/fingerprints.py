"""Takes the fingerprints of a case's result, and measures what rounding can do to them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.case import Row
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import Fingerprint, Result, TensorPrint
from autograd_bench.runner.bench import Bench
from autograd_bench.stats.agreement import (
    Prints,
    excusing_rounding,
    have_one_shape,
    mismatch,
    with_noise,
    with_noise_of,
)

_DIGITS_BEYOND_THE_TOLERANCE = 3


def _prints(reply: list[dict[str, Any]]) -> Prints:
    return [TensorPrint(**tensor) for tensor in reply]


def _with_noise(found: Prints, nudged: Sequence[Prints]) -> Prints:
    if not all(have_one_shape(found, other) for other in nudged):
        raise CaseFailure("failed", "the result's shape depends on the inputs' last digits")
    return with_noise(found, nudged)


def take(bench: Bench, job: Job, row: Row) -> Prints:
    bench.choose(job, row)
    return _prints(bench.ask("fingerprint"))


def with_rounding_noise(bench: Bench, job: Job, prints: dict[Row, Prints]) -> dict[Row, Prints]:
    """Those whose noise could be measured. Results that agree share one measurement."""
    measured: dict[Row, Prints] = {}
    for row, found in reversed(prints.items()):  # torch.func first: its jvp and hvp cost less
        shared = next(iter(measured.values()), None)
        if shared and have_one_shape(found, shared) and not mismatch(found, shared):
            measured[row] = with_noise_of(found, shared)
            continue
        with contextlib.suppress(CaseFailure):
            bench.choose(job, row)
            nudged = [_prints(reply) for reply in bench.ask("nudged_fingerprints")]
            measured[row] = _with_noise(found, nudged)
    return measured


def with_unknown_noise(prints: Prints) -> Prints:
    """For inputs that cannot be nudged, such as a probability of 1."""
    return [replace(tensor, noise=tensor.norm) for tensor in prints]


def in_float64(bench: Bench, job: Job, row: Row, coarse: Prints) -> Fingerprint | None:
    """Of the same model at its least size, where rounding hides nothing. None if that fails."""
    try:
        bench.choose(job, row)
        reply = bench.ask(
            "fingerprints_in_float64",
            model=bench.model_of(job, job.least_arguments),
            task=row.task,
            api=row.api,
            memory_limit=bench.setup.memory_limit,
        )
        found, *nudged = map(_prints, reply["prints"])
        tensors = excusing_rounding(_with_noise(found, nudged), coarse)
    except CaseFailure:
        return None
    return Fingerprint(reply["data"], shortened(tensors))


def shortened(prints: Prints) -> list[TensorPrint]:
    """Without the digits that no comparison looks at, which would be half of a result file."""

    def short(tensor: TensorPrint) -> TensorPrint:
        digits = math.ceil(-math.log10(tensor.epsilon) / 2) + _DIGITS_BEYOND_THE_TOLERANCE
        norm, *projections = (float(f"{x:.{digits}g}") for x in (tensor.norm, *tensor.projections))
        rough = (tensor.epsilon, tensor.noise, tensor.sideways_noise)
        epsilon, *noises = (float(f"{x:.2g}") for x in rough)
        return TensorPrint(tensor.elements, epsilon, norm, projections, *noises)

    return [short(tensor) for tensor in prints]


def see_whether_repeatable(bench: Bench, job: Job, results: Sequence[Result]) -> None:
    """Load the model once more. The worker that checked it has to have been retired."""
    with contextlib.suppress(CaseFailure):
        bench.load(job)
        note_whether_repeatable(bench, job, results)


def note_whether_repeatable(bench: Bench, job: Job, results: Sequence[Result]) -> None:
    """A model with unseeded data gives other values in every process, and no build is to blame.

    The bench has to have checked the model, and then loaded it in a fresh worker.
    """
    if (repeats := bench.repeats(job)) is not None:
        for result in results:
            result.repeats = repeats or job.workload.is_built_in
