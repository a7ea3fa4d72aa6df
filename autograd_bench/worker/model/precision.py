"""The dtype in which a model is made, and the autocast under which it runs."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Callable, ContextManager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from autograd_bench.worker.model import values

_PARTS = {torch.complex64: torch.float32, torch.complex128: torch.float64}


class _MakingComplex(TorchFunctionMode):
    """A mode that asks each factory for a complex dtype, which cannot be torch's default."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        made = func(*args, **kwargs)
        if values.is_plain(made) and not (kwargs.get("dtype") or values.tensors((args, kwargs))):
            with contextlib.suppress(RuntimeError, TypeError):  # such as arange, which stays real
                return func(*args, **{**kwargs, "dtype": self._dtype})
        return made


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype = torch.float32
    autocast: torch.dtype | None = None
    device_type: str = "cpu"

    @property
    def real_dtype(self) -> torch.dtype:
        return _PARTS.get(self.dtype, self.dtype)

    @property
    def real_name(self) -> str:
        return str(self.real_dtype).rpartition(".")[2]

    def making(self) -> ContextManager[object]:
        """Return the context for a getter, in which new tensors get the run's dtype."""
        return _MakingComplex(self.dtype) if self.dtype.is_complex else contextlib.nullcontext()

    def cast(self, tensor: Tensor) -> Tensor:
        """Cast the data to the run's dtype, since a getter may have float32 data from elsewhere.

        Any other dtype was its own choice.
        """
        if tensor.dtype == torch.complex64 and self.real_dtype == torch.float64:
            return tensor.to(torch.complex128)
        return tensor.to(self.dtype) if tensor.dtype == torch.float32 else tensor

    def context(self) -> ContextManager[object]:
        """Return the run's autocast context, which does nothing without `--autocast`."""
        if not self.autocast:
            return contextlib.nullcontext()
        return torch.autocast(self.device_type, self.autocast)

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the forward pass alone in autocast, as torch's docs advise."""
        if not self.autocast:
            return function

        def under_autocast(*inputs: Any, **named: Any) -> Any:
            with self.context():
                return function(*inputs, **named)

        return under_autocast

    def epsilon(self, dtype: torch.dtype) -> float:
        """Return the epsilon of the arithmetic behind a tensor of this dtype."""
        return torch.finfo((dtype == torch.float32 and self.autocast) or dtype).eps
