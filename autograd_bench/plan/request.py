"""What a command that times something is asked to do. The command line and the API build these.

A field has its flag's name, and carries that flag's check, so the two accept the same values.
"""

from __future__ import annotations

from dataclasses import MISSING, dataclass, field, fields
from typing import Any, get_args

from autograd_bench.errors import InputError
from autograd_bench.plan import operators, validation
from autograd_bench.plan.case import Allocator, Dtype
from autograd_bench.plan.metrics import METRICS, MetricName
from autograd_bench.plan.selection import Selection, format_wrt
from autograd_bench.plan.tasks import APIS
from autograd_bench.plan.validation import Check
from autograd_bench.plan.workloads import CHANGED, SIZES, SUITES

DTYPES, ALLOCATORS = get_args(Dtype), get_args(Allocator)
_TIMEOUT = 600.0
AUTOCAST_DTYPES = ("bfloat16", "float16")


def checked(check: Check, default: object = None) -> Any:
    """Declare a field of a request, whose value has to pass this check."""
    return field(default=default, metadata={"check": check})


@dataclass(frozen=True, kw_only=True)
class Request(Selection):
    suite: str | None = checked(validation.one_of((*SUITES, CHANGED)))
    api: Any = checked(validation.one_of(APIS))
    size: str = checked(validation.one_of(SIZES))
    dtype: str = checked(validation.one_of(DTYPES), "float32")
    wrt: Any = checked(validation.parse_wrt)
    autocast: str | None = checked(validation.one_of(AUTOCAST_DTYPES))
    metric: Any = checked(validation.one_of(METRICS), "time")
    quick: bool = False
    seed: int = checked(validation.whole_number(-(2**63), 2**64), 0)
    gpu: int = checked(validation.whole_number(-2, 1023), -2)
    num_threads: int | None = checked(validation.thread_count)
    cpus: list[int] | None = None
    timeout: float = checked(validation.positive_number)
    max_memory: int | None = checked(validation.byte_count)
    allocator: Any = checked(validation.one_of(ALLOCATORS))
    rounds: int | None = checked(validation.round_count)
    typed: list[str] | None = None
    """The command line, if there was one."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            value, check = getattr(self, entry.name), entry.metadata.get("check")
            if check and value is not None:
                try:
                    object.__setattr__(self, entry.name, check(value))
                except ValueError as error:
                    raise InputError(f"argument {_flag(entry.name)}: {error}") from None
        if self.size is None:
            object.__setattr__(self, "size", "tiny" if self.quick else "small")
        if self.timeout is None:
            object.__setattr__(self, "timeout", self._usual_timeout())
        threads = self.grid_threads  # which also refuses a bad grid before any work
        if METRICS[self.metric].is_exact and max([*threads, self.num_threads or 1]) > 1:
            raise InputError(f"{self.metric} are counted on one thread; leave the threads out")

    def _usual_timeout(self) -> float:
        """Return a limit under which one of many cases cannot use up the time of the others."""
        if METRICS[self.metric].is_exact or self.compile:
            return _TIMEOUT
        if self.pytest:
            return max(operators.TIMEOUT, (getattr(self, "budget", None) or _TIMEOUT) / 10)
        return operators.TIMEOUT if self.suite in (operators.SUITE, CHANGED) else _TIMEOUT

    @property
    def grid_threads(self) -> list[int]:
        return [int(value.shown) for value in self.all_axes.get("threads", ())]

    @property
    def arguments(self) -> list[str]:
        """A command line that asks for the same. It is stored, for --resume."""
        if self.typed is not None:
            return self.typed
        words = [f"--set={name}={value!r}" for name, value in self.parameters.items()]
        words += [f"--grid={name}={','.join(map(repr, x))}" for name, x in self.axes.items()]
        for entry in fields(self):
            value = getattr(self, entry.name)
            default = entry.default if entry.default_factory is MISSING else entry.default_factory()
            if value != default and entry.name not in ("parameters", "axes"):
                values = [format_wrt(value)] if entry.name == "wrt" else value
                listed = values if isinstance(values, list) else [values]
                listed = ["=".join(one) if isinstance(one, tuple) else one for one in listed]
                flag = entry.metadata.get("flag") or _flag(entry.name)
                words += [flag + ("" if one is True else f"={one}") for one in listed]
        return words


@dataclass(frozen=True, kw_only=True)
class JudgingRequest(Request):
    """A request for a command that ends in verdicts."""

    threshold: float | None = checked(validation.percentage)
    """The least change that counts, in percent."""
    budget: float | None = checked(validation.positive_number)

    @property
    def margin(self) -> float:
        return margin_of(self.threshold, self.metric)


def margin_of(threshold: float | None, metric: MetricName) -> float:
    """Convert a threshold in percent, or else the metric's default, to a fraction."""
    return (METRICS[metric].threshold if threshold is None else threshold) / 100


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
