"""Runs a function in float64 on its own data, even where that hides in a closure as float32."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from autograd_bench.worker.model import graph, values

_FINER = {
    **dict.fromkeys([torch.float32, torch.float16, torch.bfloat16], torch.float64),
    torch.complex64: torch.complex128,
}
_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)
_SET_TRACKING = vars(Tensor.__base__)["requires_grad"].__set__


class Float64(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # Each with its original, whose id could otherwise be used again.
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}
        self._held: list[Any] | None = None
        self._stops = 0

    def call(self, work: Callable[[], Any], held: list[Any] | None = None) -> Any:
        """Call the function in float64.

        An empty `held` collects what has its gradient stopped; a filled one replaces that.

        To autograd they are constants, so they must not move with the inputs.
        """
        dtype, self._held, self._stops = torch.get_default_dtype(), held, 0
        torch.set_default_dtype(torch.float64)
        try:
            with torch.enable_grad(), self:
                return work()
        finally:
            torch.set_default_dtype(dtype)

    def substitute(self, original: Tensor, copy: Tensor) -> None:
        """Have this copy take a tensor's place wherever the function uses that."""
        self._copies[id(original)] = original, copy

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = values.with_leaves((args, kwargs or {}), self._in_float64)
        if func == _SET_TRACKING and args[0].requires_grad == args[1]:
            return None  # torch allows even that for a leaf alone, and a copy is none
        cut = None if self._held is None else graph.break_at(func, args, kwargs)
        result = (Tensor.double if func in _CASTS else func)(*args, **kwargs)
        if not cut or cut.kind != "stops":
            return result
        if cut.what == graph.PADDING:
            is_padding = args[0] == kwargs["padding_idx"] % len(args[1])
            return torch.where(is_padding[..., None], self._as_first_seen(result.detach()), result)
        return values.with_leaves(
            result, lambda v: self._as_first_seen(v) if graph.is_a_value(v) else v
        )

    def _as_first_seen(self, value: Any) -> Any:
        assert self._held is not None
        if self._stops == len(self._held):
            self._held.append(values.with_tensors(value, Tensor.clone))
        self._stops += 1
        return values.with_tensors(self._held[self._stops - 1], Tensor.clone)

    def _in_float64(self, value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return _FINER.get(value, value)
        if value is torch.FloatTensor:
            return torch.DoubleTensor
        if id(value) not in self._copies:
            if not (isinstance(value, Tensor) and value.dtype in _FINER):
                return value
            with torch.enable_grad():
                self._copies[id(value)] = value, value.to(_FINER[value.dtype])
        return self._copies[id(value)][1]
