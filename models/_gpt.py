"""One block of a GPT, as a function of its weights.

Not a module under `functional_call`: a checkpoint computes again after that has put the module's
own weights back.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear
from torch.utils.checkpoint import checkpoint

from ._parts import Problem, linear_layers

HEAD_SIZE = 64


def block(device: torch.device, batch: int, length: int, width: int, checkpointed: bool) -> Problem:
    heads = max(1, width // HEAD_SIZE)
    stream, targets = (torch.randn(batch, length, width).to(device) for _ in range(2))
    future = torch.full((length, length), -math.inf).triu(1).to(device)

    def widen(stream: Tensor, scale: Tensor, shift: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return linear(layer_norm(stream, [width], scale, shift), weight, bias)

    def attend(stream: Tensor, *weights: Tensor) -> Tensor:
        projected = widen(stream, *weights[:4])
        query, key, value = projected.view(batch, length, 3, heads, -1).permute(2, 0, 3, 1, 4)
        scores = query @ key.transpose(-1, -2) / math.sqrt(width // heads) + future
        return linear((scores.softmax(-1) @ value).transpose(1, 2).flatten(2), *weights[4:])

    def feed_forward(stream: Tensor, *weights: Tensor) -> Tensor:
        widened = widen(stream, *weights[:4])
        return linear(gelu(widened), *weights[4:])

    def loss(*weights: Tensor) -> Tensor:
        hidden = stream
        for half, own in ((attend, weights[:6]), (feed_forward, weights[6:])):
            if checkpointed:
                hidden = hidden + checkpoint(half, hidden, *own, use_reentrant=False)
            else:
                hidden = hidden + half(hidden, *own)
        return (hidden - targets).square().mean()

    def weights_of_half(wide: int, narrow: int) -> tuple[Tensor, ...]:
        norm = torch.ones(width, device=device), torch.zeros(width, device=device)
        return (
            *norm,
            *linear_layers([width, wide], device),
            *linear_layers([narrow, width], device),
        )

    return loss, (*weights_of_half(3 * width, width), *weights_of_half(4 * width, 4 * width))
