"""The task `step`: the user's function as it is, `loss.backward()`, and the reset of `.grad`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.worker.model import compiling, graph, values
from autograd_bench.worker.model.binding import PARAMETERS
from autograd_bench.worker.model.function import Function


def loss_in(output: Any) -> Tensor:
    """Return the loss that a function gave, or else the mean square of its outputs."""
    if isinstance(output, Tensor) and output.numel() == 1 and values.is_plain(output):
        return output
    named = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    outputs = [tensor for tensor in values.tensors(output) if values.is_differentiable(tensor)]
    if isinstance(named, Tensor) or (len(outputs) > 1 and outputs[0].numel() == 1):
        return loss_in(outputs[0] if named is None else named)
    if not outputs:
        raise values.lacks_a_tensor(output)
    real = (y.abs() if y.is_complex() else y for y in map(values.dense, outputs))
    first, *others = (output.square().mean() for output in real)
    return sum(others, first)


class TrainingStep:
    def __init__(self, problem: Function, backend: str | None) -> None:
        binding = problem.binding
        self._function = problem.precision.around(compiling.compiled(binding.function, backend))
        self._arguments, self._takes_keywords = binding.inputs, binding.takes_keywords
        self._cloned = {id(binding.tensors[place]) for place in binding.cloned}
        given = {
            binding.name_of(p): t for p, t in binding.tensors.items() if p.position != PARAMETERS
        }
        versions = {id(tensor): tensor._version for tensor in given.values()}
        if not (loss := self._loss()).requires_grad:
            varied = [
                t for t in map(binding.tensors.__getitem__, binding.varied) if id(t) in versions
            ]
            tracked = {id(tensor): tensor.detach().requires_grad_() for tensor in varied}
            self._arguments = values.with_tensors(binding.inputs, lambda t: tracked.get(id(t), t))
            # Autograd refuses a change in place to a leaf.
            changed = (t for t in varied if id(t) in self._cloned or t._version > versions[id(t)])
            self._cloned |= {id(tracked[id(tensor)]) for tensor in changed}
            given = {name: tracked.get(id(tensor), tensor) for name, tensor in given.items()}
            if not (loss := self._loss()).requires_grad:
                raise CaseFailure(
                    "unsupported", "the loss depends on nothing that needs a gradient"
                )
        problem.reseed()
        known = {**problem.side_effects.parameters(binding.function), **given}
        self.leaves = _named_leaves(known, loss)
        """The tensors that may get a gradient, by their names."""
        self._trained = list(self.leaves.values())
        self._reset()

    def _loss(self) -> Tensor:
        arguments = self._arguments
        if self._cloned:
            arguments = values.with_tensors(
                arguments, lambda t: t.clone() if id(t) in self._cloned else t
            )
        if self._takes_keywords:
            return loss_in(self._function(**arguments[0]))
        return loss_in(self._function(*arguments))

    def _reset(self) -> None:
        for tensor in self._trained:
            tensor.grad = None

    def backward(self) -> Tensor:
        """Make one forward and backward pass, leave the gradients, and return the loss."""
        (loss := self._loss()).backward()
        return loss

    def __call__(self) -> None:
        self._loss().backward()
        self._reset()


def _named_leaves(known: dict[str, Tensor], loss: Tensor) -> dict[str, Tensor]:
    """Return each tensor that may get a gradient once, with a number where it has no name."""
    leaves: dict[int, tuple[str, Tensor]] = {}
    unnamed = {f"tensor {n}": leaf for n, leaf in enumerate(graph.leaves_behind([loss]), 1)}
    for name, tensor in {**known, **unnamed}.items():
        if tensor.requires_grad and tensor.is_leaf:
            leaves.setdefault(id(tensor), (name, tensor))
    return dict(leaves.values())
