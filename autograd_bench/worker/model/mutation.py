"""Finds what a statement changes in its own variables, and puts that back between samples."""

from __future__ import annotations

import contextlib
from typing import Any, Mapping, NamedTuple

import torch
from torch import Tensor

from autograd_bench.worker.model import values


def _is_dense_with_data(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)


def tensors_in(variables: Mapping[str, Any]) -> list[Tensor]:
    own = [value for name, value in variables.items() if name != "__builtins__"]
    return list(filter(_is_dense_with_data, values.tensors(own)))


def _tensors_and_parameters(variables: Mapping[str, Any]) -> list[Tensor]:
    tensors = tensors_in(variables)
    for value in variables.values():
        if isinstance(value, torch.nn.Module):
            tensors += [*value.parameters(), *value.buffers()]
        elif isinstance(value, torch.optim.Optimizer):
            tensors += [tensor for group in value.param_groups for tensor in group["params"]]
    usable = (t for t in tensors if _is_dense_with_data(t) and not torch.nn.parameter.is_lazy(t))
    return list({id(tensor): tensor for tensor in usable}.values())


class _Saved(NamedTuple):
    tensor: Tensor
    content: Tensor
    had_a_graph: bool

    def has_changed(self) -> bool:
        has_a_new_graph = bool(self.tensor.grad_fn) and not self.had_a_graph
        return has_a_new_graph or not values.are_equal(self.tensor.detach(), self.content)

    def restore(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is expanded, or a view
            if self.tensor.shape == self.content.shape:
                self.tensor.data.copy_(self.content)
            else:
                self.tensor.data = self.content.clone()
            if self.tensor.grad_fn and not self.had_a_graph:
                self.tensor.detach_()


class Contents:
    """The contents of a setup's tensors, also those in its modules and optimizers."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        tensors = _tensors_and_parameters(variables)
        self._saved = [_Saved(t, t.detach().clone(), bool(t.grad_fn)) for t in tensors]
        self._changed: dict[int, _Saved] = {}

    def note_changes(self) -> None:
        self._changed.update({id(s.tensor): s for s in self._saved if s.has_changed()})

    def forget_the_unchanged(self) -> None:
        self._saved.clear()

    @property
    def have_changed(self) -> bool:
        return bool(self._changed)

    def restore(self) -> None:
        for saved in self._changed.values():
            saved.restore()


def condition_of(variables: Mapping[str, Any]) -> tuple[int, ...]:
    """Return what must not grow as a statement repeats, since its time would follow.

    That is the tensors' sizes and graphs, and the values on which a processor takes a slow path or
    a short cut: infinities, NaNs, subnormal numbers, and zeros where there were none.
    """
    tensors = _tensors_and_parameters(variables)
    floats = [t.detach() for t in tensors if t.is_floating_point() and t.element_size() > 1]
    return (
        sum(tensor.numel() for tensor in tensors),
        len(values.nodes_behind(tensors)),
        sum(bool((~tensor.isfinite()).any()) for tensor in floats),
        sum(bool((tensor.abs() < torch.finfo(tensor.dtype).tiny).any()) for tensor in floats),
    )


def trained_tensors(variables: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the setup's tensors and parameters that may get a gradient, each under one name."""
    named: dict[int, tuple[str, Tensor]] = {}
    for name, value in variables.items():
        if isinstance(value, torch.nn.Module):
            own: list[tuple[str, Tensor]] = list(value.named_parameters(name))
        else:
            tensors = tensors_in({name: value})
            own = [(name if t is value else f"{name}[{n}]", t) for n, t in enumerate(tensors)]
        for label, tensor in own:
            if tensor.requires_grad and tensor.is_leaf:
                named.setdefault(id(tensor), (label, tensor))
    return dict(named.values())
