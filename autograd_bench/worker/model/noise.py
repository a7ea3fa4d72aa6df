"""Random tensors that are the same on every build and device, whatever torch's generators do."""

from __future__ import annotations

import random
from array import array
from functools import lru_cache
from typing import Any, Sequence

import torch
from torch import Tensor

# Python draws slowly, so long tensors repeat one table. Its length is prime, so that the
# repetition lines up with no tensor's rows.
_PERIOD = 4099
_FLOAT32_STEPS = 2**24


@lru_cache(maxsize=64)
def _draws(seed: int) -> tuple[array[float], tuple[Any, ...]]:
    """Return a seed's table, and the state in which drawing it leaves the generator."""
    generator = random.Random(seed)
    draws = (int(generator.random() * _FLOAT32_STEPS) / _FLOAT32_STEPS for _ in range(_PERIOD))
    return array("d", draws), generator.getstate()


def uniform_like(tensors: Sequence[Tensor], seed: int) -> tuple[Tensor, ...]:
    """Return, for each tensor, one like it that is uniform on [0, 1)."""
    (draws, state), generator = _draws(seed), random.Random()
    generator.setstate(state)
    table = torch.frombuffer(draws, dtype=torch.float64)

    def like(tensor: Tensor) -> Tensor:
        rotated = table.roll(int(generator.random() * _PERIOD)).to(tensor)
        tiled = rotated.repeat(tensor.numel() // _PERIOD + 1)
        return tiled[: tensor.numel()].view(tensor.shape)

    return tuple(like(tensor) for tensor in tensors)
