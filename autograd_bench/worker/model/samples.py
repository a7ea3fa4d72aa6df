"""Finds the inputs of a loss that hold its samples, one in each row."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from dataclasses import replace

import torch
from torch import Tensor

from autograd_bench.worker.model import values
from autograd_bench.worker.model.binding import PARAMETERS, Binding, Place, parameters_of
from autograd_bench.worker.model.function import Function, Subclass

# Far above rounding, which differs for a batch and its rows.
_SAME_LOSS, _FEW_ROUNDINGS = 1e-3, 4


def among_constants(problem: Function, must_add_up: bool = False) -> Binding | None:
    """Return the binding with its samples named, if the function takes them one at a time.

    A loss for each sample has to equal the function's own. One loss for the batch may have a
    penalty in it, so it has to be their sum or their mean only where that is asked for.
    """
    if len(problem.outputs) > 1:
        return None
    output = problem.output.flatten()
    for named, count in _candidates(problem.binding):
        needs_all = (must_add_up or len(output) > 1) and not problem.side_effects.is_random
        try:
            losses = _one_by_one(problem, named, count if needs_all else 1)
        except Exception:  # the function says, in its own way, that these are not its samples
            continue
        if len(output) in (1, count) and (not needs_all or _add_up_to(losses, output)):
            return named
    return None


def behind_the_rows(problem: Function) -> Binding | None:
    """Return the binding with its samples named, if each alone gives its row of the output."""
    for named, count in _candidates(replace(problem.binding, gives_losses=False)):
        with contextlib.suppress(Exception):  # as above
            alone = _one_by_one(problem, named, count)
            if count == len(problem.output) and are_alike(alone, problem.output):
                return named
    return None


def are_alike(alone: Tensor, together: Tensor) -> bool:
    """Tell whether values are equal but for rounding, which differs for a batch and its rows."""
    share = max(_SAME_LOSS, _FEW_ROUNDINGS * torch.finfo(together.dtype).eps)
    return alone.shape == together.shape and bool(
        (alone - together).abs().max() <= share * together.abs().max()
    )


def _candidates(binding: Binding) -> list[tuple[Binding, int]]:
    """List the constants of each length, with the likeliest to be samples first."""
    groups: dict[int, list[Place]] = defaultdict(list)
    for place, tensor in binding.tensors.items():
        is_data = place.position != PARAMETERS and place not in binding.varied
        if is_data and tensor.dim() and not values.is_sparse(tensor):
            groups[len(tensor)].append(place)

    def likelihood(count: int) -> tuple[int, int]:
        return len(groups[count]), sum(binding.tensors[at].numel() for at in groups[count])

    counts = sorted((count for count in groups if count > 1), key=likelihood, reverse=True)
    return [(replace(binding, samples=tuple(groups[count])), count) for count in counts]


def _add_up_to(losses: Tensor, output: Tensor) -> bool:
    share = max(_SAME_LOSS, _FEW_ROUNDINGS * torch.finfo(output.dtype).eps)
    losses, output = losses.double(), output.double()
    slack = share * max(float(losses.abs().max()), float(output.abs().max()))
    totals = [losses] if len(output) > 1 else [losses.sum(), losses.mean()]
    return any(float((total - output).abs().max()) <= slack for total in totals)


def _one_by_one(problem: Function, binding: Binding, count: int) -> Tensor:
    """Stack the losses, or else the outputs, that the first so many samples give each alone."""
    scope = binding.run()
    function_of = scope["loss_of" if binding.gives_losses else "output_of"]
    rows = zip(*(tensor[:count] for tensor in scope["samples"]))
    return torch.stack([problem.evaluate(function_of(row)).detach() for row in rows])


def separated(problem: Subclass) -> tuple[Subclass, Binding] | None:
    """Name the samples as `among_constants` does, where nobody said which inputs are parameters."""
    binding = problem.binding
    if parameters_of(binding.function):
        guess = problem.varying("parameters")
        return (guess, named) if (named := among_constants(guess)) else None
    # The parameters come first, and the samples after them. As few inputs as add up are taken for
    # samples: a bias of zeros that is as long as the batch would add up too.
    for count in range(len(binding.positions), 0, -1):
        guess = problem.varying(binding.positions[:count])
        named = among_constants(guess, must_add_up=True)
        if named and all(at >= named.samples[0].position for at in binding.positions[count:]):
            return guess, named
    return None
