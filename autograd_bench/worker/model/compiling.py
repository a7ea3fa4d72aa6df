"""torch.compile, set up so that it neither gives up silently nor turns to dynamic shapes."""

from __future__ import annotations

import importlib
from typing import Any, Callable

import torch

from autograd_bench.errors import InputError, suggestion

# Past its limit of 8, torch runs a function uncompiled. A model's cases share its functions.
_MOST_COMPILATIONS = 256


def compiled(function: Callable[..., Any], backend: str | None) -> Callable[..., Any]:
    """Wrap a function so that it is compiled at its first call, if there is a backend."""
    if not backend:
        return function
    dynamo = importlib.import_module("torch._dynamo")
    dynamo.config.cache_size_limit = _MOST_COMPILATIONS
    try:
        return torch.compile(function, backend=backend, dynamic=False)
    except getattr(dynamo.exc, "InvalidBackend", ()):  # which torch 2.0 lacks
        hint = suggestion(backend, dynamo.list_backends(exclude_tags=()))
        raise InputError(f"torch.compile has no backend {backend!r}; {hint}") from None
