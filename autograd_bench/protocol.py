"""The messages between the controller and a worker: one line of JSON each.

A process starts as a parent. After `Prepare` it either answers each `Fork` with a fresh worker, or
serves as the one worker itself. A worker takes `Start`, then `Load` for a model, then `Choose` or
`Attempt` for the call that the further requests speak of.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Dict, Generic, List, Optional, TypeVar, Union

from autograd_bench.errors import Status
from autograd_bench.plan.tasks import Api, Wrt
from autograd_bench.plan.wants import Form
from autograd_bench.results.counts import Counts
from autograd_bench.results.profiles import Profile, Tally
from autograd_bench.results.records import Build, Device, TensorPrint

Reply = TypeVar("Reply")

LINE_START = '{"message"'
"""A start-up script can print before the pipe is the worker's own. Such lines lack this."""
END_OF_OUTPUT = b"\0end of output\0"
"""A parent writes this to standard error after the last words of a fork."""
ADDRESS_SEED = "AUTOGRAD_BENCH_ADDRESS_SEED"
"""A variable for a process whose addresses the kernel did not draw: a seed, a space and padding."""
_TYPE = "$type"


class Request(Generic[Reply]):
    """Its parameter is the type of the reply. Any request may get a `Failure` or a `Refusal`."""


@dataclass(frozen=True)
class Failure:
    status: Status
    message: str
    tried: bool = True


@dataclass(frozen=True)
class Refusal:
    message: str


# Processes


@dataclass(frozen=True)
class Ready:
    stamp: str
    """Changes when torch's files do."""
    can_fork: bool


@dataclass(frozen=True)
class Prepare(Request[Ready]):
    """Import torch, and what these APIs import at their first use."""

    apis: list[Api]
    may_fork: bool


@dataclass(frozen=True)
class Forked:
    pid: int


@dataclass(frozen=True)
class Fork(Request[Forked]):
    """The fork takes over the pipes until it ends, which the parent reports as `Exited`."""


@dataclass(frozen=True)
class Exited:
    status: int
    """Negative for a signal."""


@dataclass(frozen=True)
class Start(Request[None]):
    threads: int
    gpu: int
    memory_limit: int
    cpus: list[int] | None


@dataclass(frozen=True)
class EnterProject(Request[None]):
    """From now on, import the user's project from this copy of its working tree."""

    tree: str
    copy: str
    roots: list[str]


@dataclass(frozen=True)
class ProveProject(Request[None]):
    """Refuses unless the model has imported that copy, and nothing of another."""

    model_file: str


# Builds


@dataclass(frozen=True)
class Description:
    build: Build
    device: Device
    files: dict[str, list[str]] = field(default_factory=dict)
    """Those behind the digest, by the path that each has in a wheel: its path and checksum."""


@dataclass(frozen=True)
class Describe(Request[Description]):
    with_digest: bool


@dataclass(frozen=True)
class ListFiles(Request[Dict[str, str]]):
    """All that a copy of this build needs, by the path that it has in a wheel."""


@dataclass(frozen=True)
class ListFilesOutside(Request[List[str]]):
    """Those of torch's loaded files that do not lie in the folder."""

    folder: str


# Models and their values


@dataclass(frozen=True)
class Statement:
    setup: str
    code: str


@dataclass(frozen=True)
class Model:
    path: str
    getter: str
    name: str
    arguments: dict[str, str]
    wrt: Wrt
    seed: int
    dtype: str = "float32"
    autocast: str | None = None
    statement: Statement | None = None
    """In place of the getter."""


@dataclass(frozen=True)
class ListParameters(Request[Optional[List[str]]]):
    """A getter's; None if it takes any."""

    path: str
    getter: str


@dataclass(frozen=True)
class Loaded:
    signature: str
    """The inputs' types and shapes."""
    unplayed: int
    """Tensors that the tape could not supply."""
    data: float
    """Equal, but for rounding, for equal data."""
    output: list[float]
    """The norm of the function's value, and its projections."""
    note: str | None = None
    """What had to be done to make it callable again and again."""
    device_settings: dict[str, str] = field(default_factory=dict)
    """Those that the model's file changed."""


@dataclass(frozen=True)
class Load(Request[Loaded]):
    model: Model
    tape: str | None


@dataclass(frozen=True)
class DigestData(Request[int]):
    """Equal on two builds that drew the very same data."""


@dataclass(frozen=True)
class FindWhereModesPart(Request[Optional[str]]):
    """What in the function gives forward mode another derivative than backpropagation's."""


@dataclass(frozen=True)
class Choose(Request[None]):
    task: str
    api: Api
    backend: str | None


@dataclass(frozen=True)
class TakeFingerprint(Request[List[TensorPrint]]):
    nudge: int = 0
    """1 or -1 moves the inputs by a few roundings, in opposite directions."""


@dataclass(frozen=True)
class InFloat64:
    data: float
    plain: list[TensorPrint]
    nudged: list[list[TensorPrint]]


@dataclass(frozen=True)
class TakeFingerprintsInFloat64(Request[InFloat64]):
    """Of a second model. The loaded one stays as it is."""

    model: Model
    task: str
    api: Api


# Timing


@dataclass(frozen=True)
class Usage:
    """What a stretch of calls took in all, the untimed ones too."""

    calls: int
    seconds: float
    """On the wall clock, less the time for which other processes held the CPU."""
    cpu_seconds: float
    """Of the calling thread."""
    blocked_seconds: float | None
    """Asleep, or waiting for a lock, a thread or a device. None where that cannot be told."""
    other_threads_seconds: float
    """Their CPU time since the last stretch ended."""
    page_faults: int
    """A huge page counts as the many small ones that it holds, since it costs as much."""
    preempted_seconds: float = 0.0
    """Within the timed calls, for which any thread was ready to run and had no CPU."""
    waking_seconds: float = 0.0
    """The same before them, when the threads have just been woken."""


@dataclass(frozen=True)
class Timed:
    wall: list[float]
    cpu: list[float]
    """Each call's seconds, on the wall clock and in its thread's CPU time."""
    usage: Usage
    last_cpu: int | None
    block: int = 1
    """The calls of which each of those figures is the mean."""


@dataclass(frozen=True)
class WarmUp(Request[Timed]):
    """Call until the code is warm and, under the retaining allocator, the heap has grown."""

    seconds: float
    """For the calls after the first."""
    retains_memory: bool


@dataclass(frozen=True)
class Time(Request[Timed]):
    calls: int
    seconds: float | None = None
    """Ends the slice sooner."""
    untimed_calls: int = 0
    """Made first, to refill the caches."""
    cpu: int | None = None
    """Move there first."""
    stay: bool = False
    """Whether to stay there even though it is busy."""
    block: int = 1
    """Each of the calls above stands for this many, which are timed together."""


@dataclass(frozen=True)
class Relay(Request[List[Timed]]):
    """Time a slice at each of this worker's turns. The reply lacks any turn that never came."""

    slice: Time
    """Its untimed calls are left out when the turn before was this worker's too."""
    turns: list[int]
    own: int
    pipes: list[str]
    """For each worker, the named pipe through which it gets its turn."""
    seconds_to_wait: float


@dataclass(frozen=True)
class TimeControl(Request[Dict[str, float]]):
    """The seconds of each kind of work that no change to torch can touch."""

    cpu: int | None
    """That of the calls, since each CPU of a shared machine has a pace of its own."""


# Profiling


@dataclass(frozen=True)
class Count(Request[Counts]):
    pass


@dataclass(frozen=True)
class Costs:
    counted: Profile
    flops: int | None
    saved_bytes: int | None
    seconds: float
    forward_seconds: float
    python_calls: dict[str, int]


@dataclass(frozen=True)
class MeasureCosts(Request[Costs]):
    seconds: float
    """To spend on timing the call beside the plain forward pass."""


@dataclass(frozen=True)
class Profiled:
    profile: Profile
    python: dict[str, float]
    """Each Python function's self time in a call under cProfile."""
    last_cpu: int | None = None


@dataclass(frozen=True)
class TakeProfile(Request[Profiled]):
    calls: int
    cpu: int | None
    with_python: bool


@dataclass(frozen=True)
class RunsAnyOf(Request[bool]):
    """Whether a call runs a function that starts within these lines."""

    spans: dict[str, list[list[int]]]
    """For each file, first and last lines."""


@dataclass(frozen=True)
class WriteTrace(Request[None]):
    path: str


@dataclass(frozen=True)
class CountInstructions(Request[None]):
    """Leaves the counts in Callgrind's next dump."""

    calls: int
    vgdb: list[str]


@dataclass(frozen=True)
class StopInstrumenting(Request[None]):
    vgdb: list[str]


# Ranking


@dataclass(frozen=True)
class TryCompiling(Request[None]):
    backend: str


@dataclass(frozen=True)
class Posed:
    form: Form
    warnings: list[str]
    where_modes_part: str | None


@dataclass(frozen=True)
class Pose(Request[Posed]):
    want: str
    then_backward: bool = False


@dataclass(frozen=True)
class Reference:
    """The derivative along a few probes, by finite differences in float64."""

    values: list[float]
    doubt: float
    """How far the differences disagree among themselves."""
    size: float
    """Of the function's own value."""
    is_zero: bool
    """As far as the differences can tell."""
    uses_gradient: bool
    """Whether it is from differences of the gradient, itself checked, and not of the values."""


@dataclass(frozen=True)
class TakeDifferences(Request[Reference]):
    of_gradients: bool = False
    """Of the loss that a backward pass starts from, by the attempted strategy's results."""


@dataclass(frozen=True)
class Attempt(Request[None]):
    """As `Choose`, for a strategy's code."""

    want: str
    code: str
    arguments: list[str]
    backend: str | None
    then_backward: bool = False


@dataclass(frozen=True)
class TimeSetUp(Request[float]):
    """The seconds until a kept strategy has given its first product."""


@dataclass(frozen=True)
class MakeFirstCall(Request[float]):
    """Its seconds. The result is kept for `ProjectFirstCall`, which can take longer than it."""


@dataclass(frozen=True)
class Answer:
    projections: list[float]
    dtype: str
    gradients: list[float] = field(default_factory=list)
    """As the projections, of what a backward pass through the result gave."""


@dataclass(frozen=True)
class ProjectFirstCall(Request[Answer]):
    pass


@dataclass(frozen=True)
class Diagnose(Request[List[str]]):
    """What about the function could make a sound strategy disagree with finite differences."""


@dataclass(frozen=True)
class Project(Request[List[float]]):
    nudge: int = 0
    in_float64: bool = False
    of_gradients: bool = False


@dataclass(frozen=True)
class CountCompiledGraphs(Request[int]):
    pass


Call = Union[Choose, Attempt]

_TYPES = {
    kind.__name__: kind
    for kind in (*globals().values(), Tally)
    if isinstance(kind, type) and is_dataclass(kind)
}


def encode(message: object) -> bytes:
    line = json.dumps({"message": message}, default=lambda m: {_TYPE: type(m).__name__, **vars(m)})
    return f"\n{line}\n".encode()


def is_message(line: bytes) -> bool:
    return line.startswith(LINE_START.encode()) and line.endswith(b"\n")


def decode(line: bytes) -> Any:
    def rebuilt(fields: dict[str, Any]) -> object:
        return _TYPES[fields.pop(_TYPE)](**fields) if _TYPE in fields else fields

    return json.loads(line, object_hook=rebuilt)["message"]
