"""A user's values: any pytree of tensors and plain objects.

Derivatives are taken of, and by, dense real tensors alone. A complex tensor stands as its real and
imaginary parts along a last axis, a sparse input as its stored values, and a sparse output as a
dense one. Each conversion is written as source code, since `rank` prints the code that ran.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

from autograd_bench.errors import CaseFailure
from autograd_bench.worker.model import holders

# They copy: a view as complex refuses the odd offsets at which a Jacobian's rows lie.
HELPERS = {
    "tree_flatten(": "from torch.utils._pytree import tree_flatten, tree_unflatten",
    "parts_of(": holders.SOURCE,
    "as_real(": "def as_real(z):\n    return torch.stack([z.real, z.imag], -1)",
    "as_complex(": "def as_complex(t):\n    return torch.complex(*t.unbind(-1))",
}
"""What generated code needs first, if it has that text."""


def leaves(value: object) -> list[Any]:
    return holders.parts_of(value)


def has_holders(value: object) -> bool:
    """Tell whether some of its tensors lie where torch's pytrees do not look."""
    return list(map(id, leaves(value))) != list(map(id, tree_flatten(value)[0]))


def tensors(value: object) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a nested value with a function applied to each of its leaves."""

    def changed(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) or not has_holders(leaf):
            return change(leaf)
        old = leaves(leaf)
        new = list(map(change, old))
        return leaf if all(map(operator.is_, old, new)) else holders.with_parts(leaf, new)

    return tree_map(changed, value)


def with_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """Return a nested value with a function applied to each of its tensors."""
    return with_leaves(value, lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf)


def is_differentiable(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def is_sparse(tensor: Tensor) -> bool:
    return "sparse" in str(tensor.layout)


def is_plain(value: object) -> bool:
    """Tell whether a value is a tensor that needs no conversion."""
    return isinstance(value, Tensor) and value.is_floating_point() and not is_sparse(value)


def dense(tensor: Tensor) -> Tensor:
    return tensor.to_dense() if is_sparse(tensor) else tensor


def requiring_grad(inputs: Iterable[Tensor]) -> list[Tensor]:
    return [tensor.detach().requires_grad_() for tensor in inputs]


def are_equal(first: Tensor, second: Tensor) -> bool:
    """Tell whether two values are equal, counting NaN as equal to NaN.

    Sparse tensors are not looked into.
    """
    if is_sparse(first) or first.shape != second.shape:
        return is_sparse(first)
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def placed(function: object, inputs: Any, where: torch.device) -> Any:
    """Move the inputs to the run's device.

    A getter that used the device is trusted with its integers: lengths belong on the CPU.
    """
    is_aware = any(tensor.device == where for tensor in tensors(inputs))
    if isinstance(function, torch.nn.Module) and not is_aware:
        function.to(where)

    def place(tensor: Tensor) -> Tensor:
        return tensor if is_aware and not is_differentiable(tensor) else tensor.to(where)

    return with_tensors(inputs, place)


def to_real(source: str, tensor: Tensor) -> str:
    """Return the code for the dense real tensor that stands for an input."""
    if is_sparse(tensor):
        source += "._values()" if tensor.is_sparse else ".values()"
    return f"as_real({source})" if tensor.is_complex() else source


def from_real(source: str, original: str, tensor: Tensor) -> str:
    """Return the code that undoes `to_real`.

    `original` is the code for the tensor as it was given.
    """
    if tensor.is_complex():
        source = f"as_complex({source})"
    if not is_sparse(tensor):
        return source
    kind = str(tensor.layout).rpartition("_")[2]
    by_rows = ("crow", "col") if kind.endswith("r") else ("ccol", "row")
    indices = [f"{original}.{name}_indices()" for name in ([""] if kind == "coo" else by_rows)]
    return f"torch.sparse_{kind}_tensor({', '.join(indices)}, {source}, {original}.shape)"


class Pick(NamedTuple):
    """The code around a function's value that gives one output."""

    prefix: str = ""
    suffix: str = ""

    def of(self, source: str) -> str:
        return f"{self.prefix}{source}{self.suffix}"

    def then(self, suffix: str, prefix: str = "") -> Pick:
        """Return this code with a further step around it."""
        return Pick(prefix + self.prefix, self.suffix + suffix)

    @property
    def is_complex(self) -> bool:
        return self.prefix.startswith("as_real(")


WHOLE = (Pick(),)


def outputs_of(value: object) -> tuple[Pick, ...]:
    """Return every tensor of a value that can have a derivative, as a dense real one."""
    picks = tuple(_picks(value, Pick()))
    if not picks:
        raise lacks_a_tensor(value)
    is_whole = type(value) is tuple and len(value) > 1 and all(map(is_plain, value))
    return WHOLE if is_whole else picks


def lacks_a_tensor(value: object) -> CaseFailure:
    """Return the failure of a function whose value has nothing to differentiate."""
    kind = value.dtype if isinstance(value, Tensor) else type(value).__name__
    return CaseFailure("failed", f"the function must return a floating-point tensor, not {kind}")


def _picks(value: Any, pick: Pick) -> Iterator[Pick]:
    """Yield the code that picks each differentiable tensor out of a nested value."""
    if is_differentiable(value):
        pick = pick.then(".to_dense()") if is_sparse(value) else pick
        yield pick.then(")", "as_real(") if value.is_complex() else pick
    else:
        for part, picked in _parts(value, pick):
            yield from _picks(part, picked)


def _parts(value: Any, pick: Pick) -> list[tuple[object, Pick]]:
    """List a container's parts, by name where the printed code can use one."""
    if isinstance(value, Mapping) and all(type(key) in (str, int) for key in value):
        return [(part, pick.then(f"[{key!r}]")) for key, part in value.items()]
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return [(part, pick.then(f"[{index}]")) for index, part in enumerate(value)]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return [(getattr(value, name), pick.then(f".{name}")) for name in names]
    return [
        (part, pick.then(f")[0][{index}]", "tree_flatten("))
        for index, part in enumerate(tree_flatten(value)[0])
        if part is not value
    ]


def overwrite(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Copy each second tensor into the first, unseen by autograd, where that can be written."""
    for tensor, content in pairs:
        with contextlib.suppress(RuntimeError):  # it is expanded, or has been resized
            tensor.data.copy_(content)
