"""Gives two builds the same data when their random generators differ.

One build records its getter's random draws and inputs, and both then play it back.
"""

from __future__ import annotations

import ctypes
import os
import zlib
from collections import defaultdict, deque
from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from autograd_bench.worker.model import values


def digest(inputs: Sequence[Tensor]) -> int:
    """Return a hash that is equal on two builds only if they drew the very same data."""
    total = 0
    for tensor in (*inputs, *generator_samples()):
        flat = tensor.cpu().contiguous()
        size = flat.numel() * flat.element_size()
        total = zlib.crc32((ctypes.c_char * size).from_address(flat.data_ptr()), total)
    return total


def generator_samples() -> list[Tensor]:
    """Return the generator's next draws, which stand for the data hidden inside a function.

    That was drawn by the same generator. These show whether it draws alike, and has drawn as much.
    """
    with torch.random.fork_rng(devices=[]):
        # Torch draws short and long tensors by different code.
        return [sample for count in (3, 64) for sample in _draws_of_each_kind(count)]


def _draws_of_each_kind(count: int) -> list[Tensor]:
    return [
        torch.rand(count),
        torch.randn(count),
        torch.randint(1000, (count,)),
        torch.randperm(count),
        torch.empty(count).uniform_(-0.3, 0.3),
        torch.empty(count).normal_(0, 0.3),
        torch.empty(count, dtype=torch.float32).bernoulli_(0.5),  # 2.0 has none for float16
        torch.empty(count).exponential_(),
    ]


class _AfterEachDraw(TorchDispatchMode):
    def __init__(self, handle: Callable[[Tensor], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle = handle

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.Tag.nondeterministic_seeded in func.tags and isinstance(result, Tensor):
            self._handle(result)
        return result


def through(path: str | None, make: Callable[[], Sequence[Any]]) -> int:
    """Call `make`, which draws data and returns the inputs, against any recording at `path`.

    The first call makes the recording. Returns how many tensors could not be played back.
    """
    if not path:
        make()
        return 0
    if not os.path.exists(path):
        _record(path, make)
        return 0
    recording = torch.load(path, weights_only=True)
    draws, inputs = _Playback(recording["draws"]), _Playback(recording["inputs"])
    with _AfterEachDraw(draws.overwrite):
        made = make()
    for tensor in _tensors(made):
        inputs.overwrite(tensor)
    return draws.missed + inputs.missed


def _record(path: str, make: Callable[[], Sequence[Any]]) -> None:
    """Call the getter, and save its random draws and its inputs to a file."""
    draws: list[Tensor] = []
    with _AfterEachDraw(lambda drawn: draws.append(drawn.to("cpu", copy=True))):
        made = make()
    inputs = [tensor.detach().cpu() for tensor in _tensors(made)]
    torch.save({"draws": draws, "inputs": inputs}, path + ".draft")
    os.replace(path + ".draft", path)


def _tensors(made: Sequence[Any]) -> list[Tensor]:
    return [tensor for tensor in values.tensors(list(made)) if not values.is_sparse(tensor)]


class _Playback:
    """A mode that replays draws by shape, so that one extra draw does not shift all others."""

    def __init__(self, recorded: Sequence[Tensor]) -> None:
        self.missed = 0
        self._queues: dict[object, deque[Tensor]] = defaultdict(deque)
        for tensor in recorded:
            self._queues[tensor.shape, tensor.dtype].append(tensor)

    def overwrite(self, tensor: Tensor) -> None:
        """Replace a tensor's values with the next recorded ones of its shape and dtype."""
        queue = self._queues[tensor.shape, tensor.dtype]
        if not queue:
            self.missed += 1
            return
        recorded = queue.popleft().to(tensor.device)
        # An expanded tensor cannot be written to, and is right already if its source was drawn.
        if not torch.equal(tensor, recorded):
            tensor.data.copy_(recorded)
