"""The tensors that a call may change: finding them by name, and putting their contents back."""

from __future__ import annotations

import contextlib
import copy
from typing import Any, Iterable, Iterator, Mapping, NamedTuple

import torch
from torch import Tensor

from autograd_bench.worker.model import values


def is_dense_with_data(tensor: Tensor) -> bool:
    is_unusual = tensor.is_meta or tensor.is_nested or torch.nn.parameter.is_lazy(tensor)
    return tensor.layout == torch.strided and not is_unusual


def named_tensors(variables: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return each tensor in some variables under one name, also those of modules and optimizers."""
    optimizers_last = sorted(
        variables.items(), key=lambda v: isinstance(v[1], torch.optim.Optimizer)
    )
    named: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in (own for variable in optimizers_last for own in _tensors_in(*variable)):
        if is_dense_with_data(tensor):
            named.setdefault(id(tensor), (name, tensor))
    return dict(named.values())


def _tensors_in(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, torch.optim.Optimizer):
        value = [group["params"] for group in value.param_groups]
    tensors = 0
    for leaf in [value] if isinstance(value, torch.nn.Module) else values.leaves(value):
        if isinstance(leaf, (Tensor, torch.nn.Module)):
            own, tensors = name if leaf is value else f"{name}[{tensors}]", tensors + 1
            if isinstance(leaf, Tensor):
                yield own, leaf
            else:
                yield from (*leaf.named_parameters(own), *leaf.named_buffers(own))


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
    """The contents of some tensors, as they were when this was made."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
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
    tensors = list(named_tensors(variables).values())
    floats = [t.detach() for t in tensors if t.is_floating_point() and t.element_size() > 1]
    return (
        sum(tensor.numel() for tensor in tensors),
        len(values.nodes_behind(tensors)),
        sum(bool((~tensor.isfinite()).any()) for tensor in floats),
        sum(bool((tensor.abs() < torch.finfo(tensor.dtype).tiny).any()) for tensor in floats),
    )


class Training:
    """The gradients and the optimizers' states in some variables, as they were at first."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        leaves = (tensor for tensor in named_tensors(variables).values() if tensor.is_leaf)
        self._gradients = [(leaf, _copy(leaf.grad)) for leaf in leaves]
        optimizers = (v for v in variables.values() if isinstance(v, torch.optim.Optimizer))
        self._optimizers = [(each, copy.deepcopy(each.state_dict())) for each in optimizers]

    def restore(self) -> None:
        for leaf, gradient in self._gradients:
            leaf.grad = _copy(gradient)
        for optimizer, saved in self._optimizers:
            optimizer.load_state_dict(copy.deepcopy(saved))


def _copy(gradient: Tensor | None) -> Tensor | None:
    return None if gradient is None else gradient.detach().clone()
