"""What passes between the controller and a worker: one line of JSON for each message.

A process starts as a parent, whose first request is `prepare`. It then answers each `fork` with a
fresh worker, or serves as the one worker itself. A request to a worker calls the method of that
name on its session, in `worker/server.py` and `worker/session.py`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Callable, Dict, List, Optional, Union

from autograd_bench.plan.tasks import Api
from autograd_bench.results.profiles import Profile, Tally
from autograd_bench.results.records import Build, DeviceDescription

LINE_START = '{"message"'
"""A start-up script can print before the pipe is the worker's own. Such lines lack this."""
END_OF_OUTPUT = b"\0end of output\0"
"""A parent writes this to standard error after the last words of a fork."""
ADDRESS_SEED = "AUTOGRAD_BENCH_ADDRESS_SEED"
"""A variable for a process whose addresses the kernel did not draw: a seed, a space and padding."""
Spans = Dict[str, List[List[int]]]
"""The first and last lines of some functions, by their file."""
Names = Dict[str, Optional[List[str]]]
"""The parameters of each subject, by its name. None stands for any."""
_TYPE = "$type"


@dataclass(frozen=True)
class Request:
    """A call of a method of the worker's session. Its reply may be one of our two exceptions."""

    name: str
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)


class Proxy:
    """An object that turns each call of a method, or of an attribute's method, into a request."""

    def __init__(self, handle: Callable[[Request], object], path: str = "") -> None:
        self._handle, self._path = handle, path

    def __getattr__(self, name: str) -> Proxy:
        return Proxy(self._handle, f"{self._path}.{name}".lstrip("."))

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._handle(Request(self._path, list(args), kwargs))


@dataclass(frozen=True)
class StillWorking:
    """What a worker sends between the calls of one request, since the time limit is for each."""


@dataclass(frozen=True)
class Forked:
    """A fork has taken over the pipes, until the parent reports that it has `Exited`."""

    pid: int


@dataclass(frozen=True)
class Exited:
    status: int
    """The exit status, or the negative number of the signal that ended the process."""


@dataclass(frozen=True)
class UsedFiles:
    own_modules: dict[str, str] = field(default_factory=dict)
    """The path of each of the user's own modules, by its name."""
    model_files: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """The real path of every module, library and data file, which may be among the above."""
    operators: list[str] = field(default_factory=list)
    """The operators that the counted calls have made."""
    variables: list[str] = field(default_factory=list)
    """The names of the environment variables that Python code has looked up."""
    installed_modules: dict[str, str] = field(default_factory=dict)
    """The real path of each installed module other than torch's that is Python source."""

    def add(self, newly_used: UsedFiles) -> None:
        self.operators[:] = {*self.operators, *newly_used.operators}
        self.variables[:] = {*self.variables, *newly_used.variables}
        self.own_modules.update(newly_used.own_modules)
        self.installed_modules.update(newly_used.installed_modules)
        self.model_files[:] = {*self.model_files, *newly_used.model_files}
        self.others.extend(set(newly_used.others).difference(self.others))


@dataclass(frozen=True)
class Description:
    build: Build
    device: DeviceDescription
    files: dict[str, list[str]] = field(default_factory=dict)
    """The path and checksum of each file in the digest, by the path that it has in a wheel."""
    gpu_uuid: str | None = None
    formulas: dict[str, int] = field(default_factory=dict)
    """A checksum of each operator's entries in derivatives.yaml, where the build has that file."""
    sources: dict[str, list[str]] = field(default_factory=dict)
    """The path and checksum of each source of a checkout's libraries, by its path there."""


@dataclass(frozen=True)
class Loaded:
    signature: str
    """The inputs' types and shapes."""
    unreplayed: int
    """The number of tensors that the recording could not supply."""
    data: float
    """A summary of the model's data, which is equal for equal data but for rounding."""
    output: list[float] = field(default_factory=list)
    """The norm of the function's value, and its projections."""
    note: str | None = None
    """What had to be done to make it callable again and again."""
    device_settings: dict[str, str] = field(default_factory=dict)
    """The global modes of torch, and the device's settings, that setting it up changed."""
    wrt: str | None = None
    has_only_a_tiny_sample: bool = False
    is_changed_by_calls: bool = False
    """Whether only loading it again brings back the state in which its first call finds it."""
    needs_single_calls: bool = False
    """Whether untimed work lies between its calls, which rules out blocks."""
    iterations: int = 1
    """How many of the user's calls make one of ours, where a teardown follows so many."""
    has_a_loop: bool = False
    """Whether it is timed in blocks wherever it can be, as `timeit` does."""
    stays_open: bool = False
    """Whether its own code is still running around the calls, until it is told to finish."""


@dataclass(frozen=True)
class TaskCall:
    """A task of the loaded model, as the call that further requests are about."""

    task: str
    """The task to time, or nothing for the plain function, which records no graph."""
    api: Api
    backend: str | None


@dataclass(frozen=True)
class StrategyCall:
    """The code of one of `rank`'s strategies, as the call that further requests are about."""

    want: str
    code: str
    arguments: list[str]
    backend: str | None
    then_backward: bool = False


Call = Union[TaskCall, StrategyCall]


@dataclass(frozen=True)
class Settled:
    """What the plain calls have shown, apart from their values."""

    seconds: float
    compilations: int = 0
    compile_seconds: float | None = None
    remark: str | None = None
    imports: list[str] = field(default_factory=list)
    """The modules that they, or earlier work in the same worker, have imported."""


@dataclass(frozen=True)
class Slice:
    """A stretch of calls to time without a break."""

    calls: int
    cpu: int | None = None
    """The CPU to move to before the calls."""
    stay: bool = False
    """Whether to stay there and share it with the other sides."""
    block: int = 1
    """The number of calls that are timed together as each one of the calls above."""
    seconds: float | None = None
    """The time after which the slice ends, even if calls are left. With `stay` it is CPU time."""
    least_calls: int = 1


@dataclass(frozen=True)
class Usage:
    """What a stretch of calls took in all."""

    calls: int
    seconds: float
    """The wall-clock time, less the time for which other processes held the CPU."""
    cpu_seconds: float
    """The CPU time of the calling thread."""
    blocked_seconds: float | None
    """The time spent asleep, or waiting for a lock, a thread or a device.

    None where that cannot be told.
    """
    other_threads_seconds: float
    """The CPU time of the other threads since the last stretch ended."""
    queued_seconds: float = 0.0
    """The time for which any thread was ready to run but had no CPU."""


@dataclass(frozen=True)
class Timed:
    """The times of one slice of calls."""

    wall: list[float]
    cpu: list[float]
    """The seconds of each call in its thread's CPU time, where `wall` has the wall clock's."""
    usage: Usage
    last_cpu: int | None
    duration: float
    """The seconds of the whole slice, with the untimed work between its calls."""

    @property
    def seconds_a_call(self) -> float:
        return self.duration / self.usage.calls


@dataclass(frozen=True)
class Traced:
    """A call's costs, by the innermost line of the user's project. A key is `FILE:LINE`."""

    places: dict[str, Tally]
    """The costs of each line, in which the calls are operator calls."""
    runs: dict[str, int]
    """How often each line was executed."""
    sources: dict[str, str] = field(default_factory=dict)


@dataclass
class Costs:
    counted: Profile
    """The profile whose counts are exact. Its times are not used: recording memory skews them."""
    flops: int | None
    saved_bytes: int | None
    python_calls: dict[str, int] = field(default_factory=dict)
    """The calls of each Python function, including those that it makes of built-ins."""


@dataclass(frozen=True)
class Profiled:
    profile: Profile
    python: dict[str, float]
    """The time that each Python function takes itself in a call under cProfile."""
    last_cpu: int | None = None


@dataclass(frozen=True)
class Reference:
    """The derivative along a few probes, by finite differences in float64."""

    values: list[float]
    doubt: float
    """How far the differences disagree among themselves."""
    size: float
    """The size of the function's own value."""
    is_zero: bool
    """Whether the derivative is zero, as far as finite differences can tell."""
    uses_gradient: bool
    """Whether it is from differences of the gradient, itself checked, and not of the values."""


@dataclass(frozen=True)
class Answer:
    projections: list[float]
    dtype: str
    gradients: list[float] = field(default_factory=list)
    """The projections of the gradients that a backward pass through the result gave."""


def encode(message: object) -> bytes:
    def fields_of(record: object) -> dict[str, object]:
        return {_TYPE: [record.__module__, type(record).__name__], **vars(record)}

    return f"\n{json.dumps({'message': message}, default=fields_of)}\n".encode()


def is_whole_message(line: bytes) -> bool:
    return line.startswith(LINE_START.encode()) and line.endswith(b"\n")


def decode(line: bytes) -> Any:
    def rebuilt(fields: dict[str, Any]) -> object:
        if _TYPE not in fields:
            return fields
        module, name = fields.pop(_TYPE)
        return getattr(import_module(module), name)(**fields)

    return json.loads(line, object_hook=rebuilt)["message"]
