"""The operators that a vmap ran in a loop, for want of a batching rule."""

from __future__ import annotations

import contextlib
import re
import warnings
from typing import Iterator

import torch

# The wording of both vmaps: torch.func's, and the legacy one behind `vectorize=True`.
_WARNING = re.compile(r"not yet implemented the batching rule for (\w+::\w+)")
_LEGACY_SWITCH = "_debug_only_display_vmap_fallback_warnings"
CAN_BE_SEEN = hasattr(torch._C, _LEGACY_SWITCH)


@contextlib.contextmanager
def watching() -> Iterator[list[str]]:
    """Yield a list that, after the block, names the operators that vmap had to loop over."""
    operators: list[str] = []
    switch = getattr(torch._C, _LEGACY_SWITCH, lambda _: None)
    switch(True)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield operators
    finally:
        switch(False)
    operators += sorted(
        {name for warning in caught for name in _WARNING.findall(str(warning.message))}
    )
