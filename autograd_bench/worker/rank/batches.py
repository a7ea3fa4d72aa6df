"""Whether a function treats the rows of its inputs as separate points."""

from __future__ import annotations

from itertools import product

import torch

from autograd_bench.worker.model import samples
from autograd_bench.worker.model.function import Function
from autograd_bench.worker.rank.probes import directions_for

_MOVE, _FEW_ROUNDINGS = 0.1, 16


def rows_of(problem: Function) -> int:
    """Return how many rows the inputs and the output all have, or 0 if they differ."""
    lengths = {len(t) if t.dim() else 0 for t in (*problem.inputs, *problem.outputs)}
    count = lengths.pop() if len(lengths) == 1 else 0
    return count if count > 1 or problem.inputs[0].dim() > 1 else 0


def rows_interact(problem: Function, count: int) -> bool:
    """Tell whether a batch's rows affect each other.

    Any two rows differ in some bit of their numbers, so a few calls try every pair.
    """
    problem.reseed()
    at_rest, directions = problem.forward(), directions_for(problem.inputs, problem.seed)
    slack = _FEW_ROUNDINGS * torch.finfo(at_rest.dtype).eps * at_rest.abs().max()
    numbers = torch.arange(count, device=at_rest.device)
    for bit, value in product(range((count - 1).bit_length()), (0, 1)):
        is_moved = (numbers >> bit) % 2 == value
        moved = [x.clone() for x in problem.inputs]
        for x, direction in zip(moved, directions):
            x[is_moved] += _MOVE * direction[is_moved]
        problem.reseed()
        change = (problem.evaluate(problem.function, moved) - at_rest)[~is_moved]
        if not (change.abs() <= slack).all():
            return True
    return False


def takes_one_row(problem: Function) -> bool:
    """Tell whether the function takes a single row, as it cannot if it holds a batch of data.

    One value may come in any shape.
    """
    output = problem.output
    try:
        ends = [[x[index][None] for x in problem.inputs] for index in (0, -1)]
        alone = [problem.evaluate(problem.function, end).detach() for end in ends]
        if output[0].numel() == 1:
            alone = [value.reshape(output[:1].shape) for value in alone]
        return samples.are_alike(torch.cat(alone), output[[0, -1]])
    except Exception:  # the function says so in its own way
        return False
    finally:
        problem.reseed()
