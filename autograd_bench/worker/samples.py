"""Finds the inputs of a loss that hold its samples, one in each row."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from autograd_bench.worker.binding import Binding, has_parameters

if TYPE_CHECKING:
    from autograd_bench.worker.problem import Problem

# Far above rounding, which differs between a batch and its rows.
_SAME_LOSS = 1e-3


def among_constants(problem: Problem, must_add_up: bool = False) -> Binding | None:
    """The problem's binding with its samples named, if the function takes them one at a time.

    A loss for each sample has to equal the function's own. One loss for the batch may have a
    penalty in it, so it has to be their sum or their mean only where that is asked for.
    """
    binding, (output, *others) = problem.binding, problem.outputs
    lengths = {
        position: len(value)
        for position, value in enumerate(binding.inputs)
        if position not in binding.varied and isinstance(value, Tensor) and value.dim()
    }
    if others or not lengths:
        return None
    count = output.numel() if output.numel() > 1 else next(iter(lengths.values()))
    found = replace(binding, samples=tuple(at for at in lengths if lengths[at] == count))
    needs_all = (must_add_up or output.numel() > 1) and not problem.is_random
    try:
        losses = _losses(problem, found, count if needs_all else 1)
    except Exception:  # the function says, in its own way, that these are not its samples
        return None
    totals = [losses] if output.numel() > 1 else [losses.sum(), losses.mean()]
    slack = _SAME_LOSS * losses.abs().max()
    fits = not needs_all or any((total - output.flatten()).abs().max() <= slack for total in totals)
    return found if fits else None


def _losses(problem: Problem, binding: Binding, count: int) -> Tensor:
    scope = binding.run()
    rows = zip(*(tensor[:count] for tensor in scope["samples"]))
    return torch.stack([problem.evaluate(scope["loss_of"](row)).detach() for row in rows])


def separated(problem: Problem) -> tuple[Problem, Binding] | None:
    """As `among_constants`, but where nobody said which inputs are the parameters."""
    binding = problem.binding
    if has_parameters(binding.function):
        guess = problem.varying("parameters")
        return (guess, found) if (found := among_constants(guess)) else None
    # The parameters come first, and the samples after them.
    for count in range(1, len(binding.varied) + 1):
        guess = problem.varying(binding.varied[:count])
        found = among_constants(guess, must_add_up=True)
        if found and all(position >= found.samples[0] for position in binding.varied[count:]):
            return guess, found
    return None
