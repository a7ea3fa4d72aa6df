"""What several workloads share."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, ContextManager, Tuple

import torch
from torch import Tensor, nn

Problem = Tuple[Callable[..., Tensor], Tuple[Tensor, ...]]


def over_parameters(
    network: nn.Module, data: Tensor, loss: Callable[[Any], Tensor], device: torch.device
) -> Problem:
    """`loss(network(data))` as a pure function of the network's parameters."""
    network, data = network.to(device), data.to(device)
    names, parameters = zip(*network.named_parameters())

    def function(*values: Tensor) -> Tensor:
        return loss(torch.func.functional_call(network, dict(zip(names, values)), (data,)))

    return function, tuple(parameter.detach() for parameter in parameters)


def is_fused(parameter: str, value: str) -> bool:
    """Whether a getter's parameter asks for torch's fused kernel in place of plain operators."""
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
