"""What a function's first call shows: whether it is random, and what it changes besides."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from typing import Iterator, NamedTuple, Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.modules.dropout import _DropoutNd

from autograd_bench.units import counted
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import state, values


class _Buffer(NamedTuple):
    layer: nn.Module
    name: str
    tensor: Tensor
    saved: Tensor


class SideEffects:
    """What a function does besides returning a value: random draws, and changes of state."""

    def __init__(self, *roots: object) -> None:
        """Find the layers behind a function and its inputs, also those that hide in a closure."""
        self.is_random = False
        outermost = (m for m in state.holders_behind(roots) if isinstance(m, nn.Module))
        self._layers = list({id(m): m for root in outermost for m in root.modules()}.values())
        self._changed: list[_Buffer] = []

    @contextlib.contextmanager
    def watching(self, device: Device) -> Iterator[None]:
        """Note which buffers a call changes, and whether it draws. The call meets none of this."""
        buffers = [
            _Buffer(layer, name, tensor, tensor.detach().clone())
            for layer in self._layers
            for name, tensor in layer.named_buffers(recurse=False)
            if state.is_dense_with_data(tensor)
        ]
        before = _generator_states(device)
        yield
        self.is_random = before != _generator_states(device)
        self._changed = [
            buffer
            for buffer in buffers
            if not values.are_equal(getattr(buffer.layer, buffer.name), buffer.saved)
        ]

    def restore(self) -> None:
        """Restore the layers' state as the getter left it, so that checked calls start alike."""
        for buffer in self._changed:
            setattr(buffer.layer, buffer.name, buffer.tensor)
            buffer.tensor.data = buffer.saved.clone()

    @property
    def changing_layers(self) -> list[nn.Module]:
        return list({id(buffer.layer): buffer.layer for buffer in self._changed}.values())

    def parameters(self, function: object, with_buffers: bool = False) -> dict[str, Tensor]:
        """Return the function's parameters by name, and those of the modules behind it."""
        named: dict[str, Tensor] = {}
        seen: set[int] = set()
        own = [("", function)] if isinstance(function, nn.Module) else []
        for prefix, layer in (*own, *((type(m).__name__, m) for m in self._layers)):
            buffers = layer.named_buffers(prefix) if with_buffers else ()
            for name, tensor in (*layer.named_parameters(prefix), *buffers):
                if id(tensor) not in seen:
                    seen.add(id(tensor))
                    named[name if name not in named else f"{name} ({len(named)})"] = tensor
        return named

    @property
    def has_backward_hooks(self) -> bool:
        return any(layer._backward_hooks for layer in self._layers)

    def randomness(self) -> str | None:
        """Say why the function is random and what to do about it, or return None."""
        if not self.is_random:
            return None
        if layers := [m for m in self._layers if m.training and _applies_dropout(m)]:
            return (
                f"{self._name_layers(layers)} is in training mode, so each call drops other "
                "values; call .eval() on the model"
            )
        return (
            "the function draws random numbers, as dropout does; pass training=False, or draw "
            "them once outside it"
        )

    def change_of_state(self, layers: Sequence[nn.Module] = ()) -> str | None:
        """Say which layer changes its state at each call and what to do, or return None."""
        if not (layers := layers or self.changing_layers):
            return None
        subject = self._name_layers(layers)
        if isinstance(layers[0], _NormBase):
            return (
                f"{subject} is in training mode and updates its running statistics, which "
                "torch.func refuses; call .eval() on the model, or "
                "torch.func.replace_all_batch_norm_modules_(model)"
            )
        name = next(buffer.name for buffer in self._changed if buffer.layer is layers[0])
        if layers[0].training:
            return (
                f"{subject} changes its state ({name}) at each call in training mode; "
                "call .eval() on the model"
            )
        return (
            f"{subject} changes its state ({name}) at each call; update that outside the function"
        )

    def mixing_of_samples(self) -> str | None:
        """Say which batch norm makes the samples depend on each other, or return None."""
        norms = (m for m in self._layers if isinstance(m, _BatchNorm))
        if not (
            mixing := [m for m in norms if m in self.changing_layers or m.running_mean is None]
        ):
            return None
        return (
            f"{self._name_layers(mixing)} uses the batch's statistics, so no sample has a "
            "derivative of its own; call .eval() on the model, or use GroupNorm"
        )

    def _name_layers(self, layers: Sequence[nn.Module]) -> str:
        first, *others = layers
        every = (named for root in self._layers for named in root.named_modules())
        path = next(name for name, layer in every if layer is first)
        text = f"the layer {path!r} ({type(first).__name__})" if path else type(first).__name__
        return f"{text}, like {counted(len(others), 'other')}," if others else text


def _generator_states(device: Device) -> list[object]:
    numpy = sys.modules["numpy"].random if "numpy" in sys.modules else None
    return [
        *(own.tolist() for own in device.generator_states()),
        random.getstate(),
        numpy and pickle.dumps(numpy.get_state()),
    ]


def _applies_dropout(module: nn.Module) -> bool:
    if isinstance(module, (nn.MultiheadAttention, nn.RNNBase)):
        return module.dropout > 0
    return isinstance(module, _DropoutNd) and module.p > 0


def is_changed(copy: Tensor, original: Tensor) -> bool:
    """Tell whether a call has changed a fresh clone of an input.

    The version misses a write through `.data`; the values miss a no-op.
    """
    with torch.no_grad():
        return bool(copy._version) or not values.are_equal(copy, original)
