"""The costs that the profiler does not show: arithmetic, and what is saved for backward."""

from __future__ import annotations

import importlib
from typing import Any, Callable

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.model.values import requiring_grad

# Torch has no formula for these. Each has the place of its larger operand.
_VECTOR_PRODUCTS = {torch.ops.aten.mv: 0, torch.ops.aten.addmv: 1, torch.ops.aten.dot: 0}


class _FlopCounter(TorchDispatchMode):
    """A counter with torch's FLOP formulas, but not its module hooks, which break autograd.grad."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.total = 0
        self._formulas = importlib.import_module("torch.utils.flop_counter").flop_registry

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports the compiler, for seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in _VECTOR_PRODUCTS:
            self.total += 2 * args[_VECTOR_PRODUCTS[func.overloadpacket]].numel()
        elif formula := self._formulas.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


def flops(call: Callable[[], object]) -> int | None:
    """Count the FLOPs of a call's matrix products and convolutions.

    None on a build that cannot count them.
    """
    try:
        counter = _FlopCounter()
        with counter:
            call()
    except Exception:
        return None
    return counter.total


def saved_bytes(problem: Problem, with_inputs: bool = False) -> int | None:
    """Return what a forward pass keeps for its backward pass. Views count once."""
    storages: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        storages[storage.data_ptr()] = storage
        return tensor.detach()

    inputs = requiring_grad(problem.inputs)
    try:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            problem.function(*inputs)
        own = {tensor.untyped_storage().data_ptr() for tensor in inputs if not with_inputs}
    except RuntimeError:  # torch.func refuses the hooks, and a sparse tensor has no storage
        return None
    return sum(storage.nbytes() for address, storage in storages.items() if address not in own)
