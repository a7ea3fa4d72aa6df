"""Runs a function in float64 on its own data, even where that hides in a closure as float32."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from autograd_bench.worker.model.binding import mapped

_FINER = {
    **dict.fromkeys([torch.float32, torch.float16, torch.bfloat16], torch.float64),
    torch.complex64: torch.complex128,
}
_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
_DETACHING = (Tensor.detach, torch.detach)
_SET_TRACKING = vars(Tensor.__base__)["requires_grad"].__set__


def _is_recorded() -> bool:
    """Not within a custom Function, where detaching stops no gradient. That may switch reverse mode
    back on, as an implicit layer does, but leaves forward mode off."""
    return torch.is_grad_enabled() and getattr(torch._C, "_is_fwd_grad_enabled", lambda: True)()


class Float64(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # Each with its original, whose id could otherwise be used again.
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}
        self._held: list[Tensor] | None = None
        self._detached = 0

    def call(self, work: Callable[[], Any], held: list[Tensor] | None = None) -> Any:
        """An empty `held` collects what `work` detaches; a filled one takes the place of that.

        To autograd a detached tensor is a constant, so it must not move with the inputs.
        """
        dtype, self._held, self._detached = torch.get_default_dtype(), held, 0
        torch.set_default_dtype(torch.float64)
        try:
            with torch.enable_grad(), self:
                return work()
        finally:
            torch.set_default_dtype(dtype)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = mapped((args, kwargs or {}), self._finer)
        if func == _SET_TRACKING and args[0].requires_grad == args[1]:
            return None  # torch allows even that for a leaf alone, and a copy is none
        result = (Tensor.double if func in _CASTS else func)(*args, **kwargs)
        if self._held is None or func not in _DETACHING or not _is_recorded():
            return result
        if self._detached == len(self._held):
            self._held.append(result.clone())
        self._detached += 1
        return self._held[self._detached - 1].clone()

    def _finer(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return _FINER.get(value, value)
        if value is torch.FloatTensor:
            return torch.DoubleTensor
        if not (isinstance(value, Tensor) and value.dtype in _FINER):
            return value
        if id(value) not in self._copies:
            with torch.enable_grad():
                self._copies[id(value)] = value, value.to(_FINER[value.dtype])
        return self._copies[id(value)][1]
