"""Looks inside the containers that torch's pytrees take for leaves, such as dataclasses.

The two functions are kept as source text, since `rank` prints the code that ran.
"""

from __future__ import annotations

from typing import Any, Callable

import torch

SOURCE = """import collections.abc, copy, dataclasses, types
from torch.utils import _pytree as pytree
def parts_of(value, above=()):
    parts = []
    for leaf in pytree.tree_flatten(value)[0]:
        inner = []
        if isinstance(leaf, collections.abc.Mapping):
            inner = list(leaf.values())
        elif isinstance(leaf, types.SimpleNamespace):
            inner = list(vars(leaf).values())
        elif dataclasses.is_dataclass(leaf) and not isinstance(leaf, (type, torch.nn.Module)):
            inner = [getattr(leaf, field.name, None) for field in dataclasses.fields(leaf)]
        inner = parts_of(inner, (*above, id(leaf))) if inner and id(leaf) not in above else []
        parts += inner if any(map(torch.is_tensor, inner)) else [leaf]
    return parts
def with_parts(value, parts):
    return copy.deepcopy(value, dict(zip(map(id, parts_of(value)), parts)))"""


_SCOPE: dict[str, Any] = {"torch": torch}
exec(SOURCE, _SCOPE)
parts_of: Callable[[object], list[Any]] = _SCOPE["parts_of"]
"""Returns a value's leaves, with those of each dataclass or mapping that holds a tensor."""
with_parts: Callable[[Any, list[Any]], Any] = _SCOPE["with_parts"]
"""Returns a copy of a value, with other leaves."""
