"""Benchmarks of PyTorch's functional autograd, with verdicts that can be believed.

Workers import this file under Python 3.8, and `--help` must be quick, so the API loads late.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autograd_bench.api import Comparison, InputError, Ranking, Run, ab, compare, rank, run

__version__ = "0.1.0"
__all__ = ["Comparison", "InputError", "Ranking", "Run", "ab", "compare", "rank", "run"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("autograd_bench.api"), name)


def __dir__() -> "list[str]":
    return [*__all__, "__version__"]
