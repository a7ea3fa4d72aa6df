"""What several workloads share."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, ContextManager, Sequence, Tuple

import torch
from torch import Tensor, nn

Problem = Tuple[Callable[..., Tensor], Tuple[Tensor, ...]]


def over_parameters(
    network: nn.Module, data: Tensor, loss: Callable[[Any], Tensor], device: torch.device
) -> Problem:
    """Return `loss(network(data))` as a pure function of the network's parameters."""
    network, data = network.to(device), data.to(device)
    names, parameters = zip(*network.named_parameters())

    def function(*values: Tensor) -> Tensor:
        return loss(torch.func.functional_call(network, dict(zip(names, values)), (data,)))

    return function, tuple(parameter.detach() for parameter in parameters)


class Classification(nn.Module):
    """A classifier's mean loss, from the images and their labels."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.network(images), labels)


def linear_layers(widths: Sequence[int], device: torch.device) -> tuple[Tensor, ...]:
    """Draw each layer's weight and bias, scaled so that a deep tanh network keeps its signal."""
    drawn = []
    for inputs, outputs in zip(widths, widths[1:]):
        drawn += [torch.randn(outputs, inputs) / inputs**0.5, 0.1 * torch.randn(outputs)]
    return tuple(tensor.to(device) for tensor in drawn)


def perceptron(layers: Sequence[Tensor], points: Tensor) -> Tensor:
    *hidden, last = zip(layers[::2], layers[1::2])
    for weight, bias in hidden:
        points = nn.functional.linear(points, weight, bias).tanh()
    return nn.functional.linear(points, *last)


def is_fused(parameter: str, value: str) -> bool:
    """Tell whether a getter's parameter asks for torch's fused kernel or for plain operators."""
    if value not in ("math", "fused"):
        raise ValueError(f"{parameter} must be 'math' or 'fused', not {value!r}")
    return value == "fused"


def attention_backend(fused: bool) -> ContextManager[object]:
    """Let torch choose the attention kernel, or allow only the one with every derivative."""
    if fused:
        return contextlib.nullcontext()
    try:
        from torch.nn.attention import SDPBackend, sdpa_kernel
    except ImportError:  # before torch 2.3; despite its name, this governs the CPU too
        return torch.backends.cuda.sdp_kernel(enable_flash=False, enable_mem_efficient=False)
    return sdpa_kernel(SDPBackend.MATH)
