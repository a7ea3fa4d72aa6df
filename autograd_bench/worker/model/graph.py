"""Where a function's graph is not that of its formula: on purpose, or by mistake."""

from __future__ import annotations

import contextlib
from typing import Any, Literal, NamedTuple, Sequence

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from autograd_bench.worker import source_lines
from autograd_bench.worker.model import values
from autograd_bench.worker.model.function import Function

Kind = Literal["stops", "alters", "leaves", "custom", "writes", "normalizes"]
"""The kinds of break in a graph.

In order: a stopped gradient, a gradient changed on purpose in another way, a value taken out of the
graph, a custom Function, a write to a tensor that outlives the call, and saved statistics that
torch's higher derivatives take for constants.
"""

PADDING = "padding_idx of an embedding"
_STOPS_IN_BOTH_MODES = {"detach": ".detach()", "data": ".data"}
_LEAVING = {
    "item": ".item()",
    "tolist": ".tolist()",
    "numpy": ".numpy()",
    "__float__": "float()",
    "__complex__": "complex()",
    "tensor": "torch.tensor()",
    "new_tensor": ".new_tensor()",
}
_WRITING = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__")


class Break(NamedTuple):
    """A place where a function's graph is not that of its formula."""

    kind: Kind
    what: str
    where: str = ""

    def __str__(self) -> str:
        return f"{self.what} ({self.where})" if self.where else self.what


def name_of(func: Any) -> str:
    name: str = getattr(func, "__name__", "")
    return getattr(func.__self__, "__name__", name) if name == "__get__" else name


def _writes_in_place(name: str, kwargs: dict[str, Any]) -> bool:
    is_in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return is_in_place or name in _WRITING or bool(kwargs.get("inplace"))


def _is_in_a_custom_function() -> bool:
    """Tell whether a custom Function's forward is running.

    Its forward switches both modes off. An implicit layer switches only reverse mode back on.
    """
    if torch.is_inference_mode_enabled():
        return False
    return not getattr(torch._C, "_is_fwd_grad_enabled", torch.is_grad_enabled)()


def break_at(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Break | None:
    """Return the break in the graph, if any, at one call that a torch function mode sees."""
    if not any(tensor.requires_grad for tensor in values.tensors((args, kwargs))):
        return None
    name = name_of(func)
    if _is_in_a_custom_function():
        return Break("custom", "a custom Function")
    if name in _STOPS_IN_BOTH_MODES:
        return Break("stops", _STOPS_IN_BOTH_MODES[name])
    if torch.is_grad_enabled():
        return _break_while_recording(func, name, kwargs)
    if _writes_in_place(name, kwargs):
        return Break("alters", f"{name} under no_grad")
    return Break("stops", "no_grad")


def _break_while_recording(func: Any, name: str, kwargs: dict[str, Any]) -> Break | None:
    if name in _LEAVING:
        return Break("leaves", _LEAVING[name])
    if func is torch.autograd.grad and not kwargs.get("create_graph"):
        return Break("leaves", "torch.autograd.grad without create_graph")
    if name in ("layer_norm", "instance_norm") or (name == "batch_norm" and kwargs.get("training")):
        return Break("normalizes", name)
    if name == "register_hook":
        return Break("alters", "a backward hook")
    for option in ("max_norm", "scale_grad_by_freq"):
        if name.startswith("embedding") and kwargs.get(option):
            return Break("alters", f"{option} of an embedding")
    is_padded = func is torch.nn.functional.embedding and kwargs.get("padding_idx") is not None
    return Break("stops", PADDING) if is_padded else None


def is_a_value(result: object) -> bool:
    """Tell whether a result is a value, and not a fact such as a shape that has no gradient."""
    return isinstance(result, float) or values.is_differentiable(result)


class _Watcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.breaks: dict[Break, Break] = {}
        self.made: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        cut = break_at(func, args, kwargs) or self._lasting_write(name_of(func), args, kwargs)
        result = func(*args, **kwargs)
        self.made.update(map(id, values.tensors(result)))
        counts = cut and (cut.kind != "stops" or any(map(is_a_value, values.leaves(result))))
        if cut and counts and cut not in self.breaks:
            self.breaks[cut] = cut._replace(where=source_lines.current_model_line())
        return result

    def _lasting_write(self, name: str, args: Any, kwargs: dict[str, Any]) -> Break | None:
        """Return the break at a write in place to a tensor that predates the call."""
        if not (args and _writes_in_place(name, kwargs) and isinstance(args[0], Tensor)):
            return None
        base = args[0] if args[0]._base is None else args[0]._base
        return None if id(base) in self.made else Break("writes", name)


def breaks_in(function: Function) -> list[Break]:
    """Call a function once, and list the first break of each sort in its graph."""
    watcher, inputs = _Watcher(), values.requiring_grad(function.inputs)
    # What was seen until then stands, and the strategies will report the error.
    with contextlib.suppress(Exception), torch.enable_grad(), watcher:
        function.function(*inputs)
    function.reseed()
    breaks = list(watcher.breaks.values())
    if function.side_effects.has_backward_hooks:
        breaks.append(Break("alters", "a layer's backward hook"))
    return breaks


def leaves_behind(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the tensors whose `.grad` a backward pass from these outputs would fill."""
    waiting = [output.grad_fn for output in outputs]
    nodes: dict[Any, None] = {}
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes[node] = None
            waiting += (earlier for earlier, _ in node.next_functions)
    return [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]


def trainable_leaves(function: Function) -> list[Tensor]:
    """Return the leaves that the function uses beside its inputs, such as a closure's network."""
    inputs = values.requiring_grad(function.inputs)
    with torch.enable_grad():
        leaves = leaves_behind(values.tensors(function.function(*inputs)))
    function.reseed()
    return [leaf for leaf in leaves if not any(leaf is x for x in inputs)]


def ignored_by_forward_mode(breaks: Sequence[Break]) -> str | None:
    """Say which break forward mode ignores and backpropagation obeys, or return None."""
    for cut in breaks:
        if cut.kind in ("stops", "alters") and cut.what not in _STOPS_IN_BOTH_MODES.values():
            return f"forward mode ignores {cut}, which backpropagation obeys"
    return None
