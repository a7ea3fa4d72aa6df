"""The messages between the controller and a worker: one line of JSON each.

A process starts as a parent. After `Prepare` it either answers each `Fork` with a fresh worker, or
serves as the one worker itself. A worker takes `Start`, then `Load` for a model, then `Choose` or
`ChooseStrategy` for the call that the further requests speak of.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Dict, Generic, List, Optional, TypeVar, Union

from autograd_bench.errors import Status
from autograd_bench.plan.case import Source
from autograd_bench.plan.tasks import Api
from autograd_bench.plan.wants import Form
from autograd_bench.results.counts import Counts
from autograd_bench.results.profiles import Profile, Tally
from autograd_bench.results.records import Build, DeviceDescription, TensorForm, TensorPrint

Reply = TypeVar("Reply")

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


class Message(Generic[Reply]):
    """A message to a worker, whose type parameter is the type of the reply.

    Any request may get a `Failure` or a `Refusal`.
    """

    spoils_the_worker = False
    """Whether it leaves a state behind that later work must not meet."""


@dataclass(frozen=True)
class Failure:
    """The reply when a case fails, which becomes its row."""

    status: Status
    message: str
    tried: bool = True


@dataclass(frozen=True)
class Refusal:
    """The reply when the user's input is wrong, which ends the command."""

    message: str


@dataclass(frozen=True)
class StillWorking:
    """What a worker sends between the calls of one request, since the time limit is for each."""


# Processes


@dataclass(frozen=True)
class Ready:
    can_fork: bool


@dataclass(frozen=True)
class Prepare(Message[Ready]):
    """Import torch, and what these APIs import at their first use."""

    imports: list[str]
    may_fork: bool
    kept_files: dict[str, str] = field(default_factory=dict)
    """The copy to read in place of each of these Python files. See `Restored`."""
    kept_modules: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Forked:
    pid: int


@dataclass(frozen=True)
class Fork(Message[Forked]):
    """The fork takes over the pipes until it ends, which the parent reports as `Exited`."""


@dataclass(frozen=True)
class Exited:
    status: int
    """The exit status, or the negative number of the signal that ended the process."""


@dataclass(frozen=True)
class Start(Message[None]):
    """Set the worker's threads, CPUs and device."""

    threads: int
    gpu: int
    memory_limit: int
    cpus: list[int] | None
    scratch: str


@dataclass(frozen=True)
class EnterProject(Message[None]):
    """Import the user's project from this copy of its working tree from now on."""

    tree: str
    copy: str
    roots: list[str]


@dataclass(frozen=True)
class ProveProject(Message[None]):
    """Fail unless the model has imported that copy of the project, and nothing of another."""

    model_file: str
    changed: list[str]
    uncompiled: str | None
    """A changed file that is the source of compiled code, as in a `Project`."""


@dataclass(frozen=True)
class WatchFiles(Message[None]):
    """Note every file that is opened from now on, and whether any of these functions runs."""

    edits: Spans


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
class ListUsedFiles(Message[UsedFiles]):
    """List the files that the worker has used since it was last asked."""


# Builds


@dataclass(frozen=True)
class Description:
    build: Build
    device: DeviceDescription
    files: dict[str, list[str]] = field(default_factory=dict)
    """The path and checksum of each file in the digest, by the path that it has in a wheel."""
    gpu_uuid: str | None = None
    formulas: dict[str, int] = field(default_factory=dict)
    """A checksum of each operator's entries in derivatives.yaml, where the build has that file."""


@dataclass(frozen=True)
class Describe(Message[Description]):
    """Say which build of torch is loaded, and on which device."""

    with_digest: bool


@dataclass(frozen=True)
class ListFiles(Message[Dict[str, str]]):
    """List the files that a copy of this build needs, by the path that each has in a wheel."""


@dataclass(frozen=True)
class ListFilesOutside(Message[List[str]]):
    """List the loaded files of torch that do not lie in a folder."""

    folder: str


# Models and their values


@dataclass(frozen=True)
class ListSubjects(Message[Names]):
    """List the subjects that some patterns stand for, each with what `--set` can set."""

    spoils_the_worker = True  # a user's file may change torch's settings

    source: Source
    patterns: list[str]
    """Globs, or names that have to exist."""
    may_call: bool = True
    """Whether a glob's candidates may be called, to tell getters from their helpers."""


@dataclass(frozen=True)
class LoadedPackage:
    version: str
    folder: str
    digest: str


@dataclass(frozen=True)
class FindPackage(Message[LoadedPackage]):
    """Say which copy of a package the model has imported, and fail if it has none."""

    name: str
    modules: list[str]
    folder: str | None
    """The folder that the package has to come from."""


@dataclass(frozen=True)
class Loaded:
    signature: str
    """The inputs' types and shapes."""
    unplayed: int
    """The number of tensors that the tape could not supply."""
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
    """Whether only a new `Load` brings back the state in which its first call finds it."""
    needs_single_calls: bool = False
    """Whether untimed work lies between its calls, which rules out blocks."""
    iterations: int = 1
    """How many of the user's calls make one of ours, where a teardown follows so many."""
    has_a_loop: bool = False
    """Whether it is timed in blocks wherever it can be, as `timeit` does."""
    stays_open: bool = False
    """Whether its own code is still running around the calls, until `Finish` and `Unload`."""


@dataclass(frozen=True)
class Load(Message[Loaded]):
    """Set up a subject, in place of the one that the worker holds."""

    source: Source
    tape: str | None
    compiler_cache: str | None = None
    """The folder of this build's own compiler cache.

    torch.compile tells builds apart by their Python files alone.
    """


@dataclass(frozen=True)
class DigestData(Message[int]):
    """Return a hash that is equal on two builds only if they drew the very same data."""


@dataclass(frozen=True)
class FindWhereModesPart(Message[Optional[str]]):
    """What in the function gives forward mode another derivative than backpropagation's."""


@dataclass(frozen=True)
class Choose(Message[None]):
    """Choose a task of the loaded model as the call that further requests are about."""

    task: str
    """The task to time, or None for the plain function, which records no graph."""
    api: Api
    backend: str | None


@dataclass(frozen=True)
class Finish(Message[None]):
    """Let the code around the chosen call run to its end, and report its failure."""


@dataclass(frozen=True)
class Unload(Message[None]):
    """Let the subjects tear down what they share, since the worker is about to be ended."""


@dataclass(frozen=True)
class TakeFingerprint(Message[List[TensorPrint]]):
    """Make three calls in a row, and reduce what they leave behind to a few numbers."""

    nudge: int = 0
    """The direction, 1 or -1, in which to move the inputs by a few roundings first."""


@dataclass(frozen=True)
class Settled:
    """What the plain calls have shown, apart from their values."""

    seconds: float
    compilations: int = 0
    compile_seconds: float | None = None
    remark: str | None = None


@dataclass(frozen=True)
class Settle(Message[Settled]):
    """Go on from a fingerprint's calls until they compile nothing more."""


@dataclass(frozen=True)
class InFloat64:
    data: float
    plain: list[TensorPrint]
    nudged: list[list[TensorPrint]]


@dataclass(frozen=True)
class TakeFingerprintsInFloat64(Message[InFloat64]):
    """Take fingerprints of a second copy of the model, made in float64.

    The loaded one stays as it is.
    """

    source: Source
    call: Choose


# Timing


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
class WarmUp(Message[Timed]):
    """Call until the code is warm and, under the retaining allocator, the heap has grown."""

    seconds: float
    """The time to spend on the calls after the first."""
    retains_memory: bool
    known_seconds: float | None = None
    """The length of a call, to be given as the reply with no call made."""


@dataclass(frozen=True)
class Time(Message[Timed]):
    """Time one slice of calls."""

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
class TimeControl(Message[Dict[str, float]]):
    """The seconds of each kind of work that no change to torch can touch."""

    cpu: int | None
    """The CPU that the calls ran on, since each CPU of a shared machine has its own pace."""


# Profiling


@dataclass(frozen=True)
class Count(Message[Counts]):
    """Make the call under the profiler, for its exact counts, and under the watch for edits."""

    after: int = 0
    """The number of plain calls to make first."""


@dataclass(frozen=True)
class Traced:
    """A call's costs, by the innermost line of the user's project. A key is `FILE:LINE`."""

    places: dict[str, Tally]
    """The costs of each line, in which the calls are operator calls."""
    runs: dict[str, int]
    """How often each line was executed."""
    sources: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TraceLines(Message[Optional[Traced]]):
    """Make one call, and attribute its costs to the project's lines.

    The reply is None if that runs no such line, or too many.
    """

    also: list[str]
    """Installed packages and files that count as the project, by their paths in a wheel."""
    in_full: bool
    """Whether to add the sources and the allocations, whose recording skews the times."""


@dataclass(frozen=True)
class Costs:
    counted: Profile
    flops: int | None
    saved_bytes: int | None
    python_calls: dict[str, int]


@dataclass(frozen=True)
class MeasureCosts(Message[Costs]):
    """Count a call's operators by name, its FLOPs, saved bytes and Python calls."""


@dataclass(frozen=True)
class Profiled:
    profile: Profile
    python: dict[str, float]
    """The time that each Python function takes itself in a call under cProfile."""
    last_cpu: int | None = None


@dataclass(frozen=True)
class TakeProfile(Message[Profiled]):
    """Time each operator and autograd node of some calls."""

    calls: int
    cpu: int | None
    with_python: bool


@dataclass(frozen=True)
class HasRunAnEdit(Message[bool]):
    """Tell whether the model's set-up, or the latest counted call, ran a watched function."""


@dataclass(frozen=True)
class WriteTrace(Message[None]):
    spoils_the_worker = True  # a GPU's tracer stays attached, and slows every launch

    path: str


@dataclass(frozen=True)
class CountInstructions(Message[None]):
    """Make some calls, and leave their instruction counts in Callgrind's next dump."""

    calls: int
    vgdb: list[str]


@dataclass(frozen=True)
class StopInstrumenting(Message[None]):
    vgdb: list[str]


# Ranking


@dataclass(frozen=True)
class TryCompiling(Message[None]):
    backend: str


@dataclass(frozen=True)
class Posed:
    form: Form
    warnings: list[str]
    where_modes_part: str | None


@dataclass(frozen=True)
class Pose(Message[Posed]):
    """Say which derivative `rank` wants, and get the form of the function back."""

    want: str
    then_backward: bool = False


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
class TakeDifferences(Message[Reference]):
    """Compute the wanted derivative by finite differences."""

    for_gradients: bool = False
    """Whether to differentiate the loss that is computed from the strategy's results."""


@dataclass(frozen=True)
class ChooseStrategy(Message[None]):
    """Choose a strategy's code as the call to time, as `Choose` does for a task."""

    want: str
    code: str
    arguments: list[str]
    backend: str | None
    then_backward: bool = False


@dataclass(frozen=True)
class TimeSetUp(Message[float]):
    """The seconds until a kept strategy has given its first product."""


@dataclass(frozen=True)
class MakeFirstCall(Message[float]):
    """Make the first call, and return its seconds.

    The result is kept for `ProjectFirstCall`, which can take longer than it.
    """


@dataclass(frozen=True)
class Answer:
    projections: list[float]
    dtype: str
    gradients: list[float] = field(default_factory=list)
    """The projections of the gradients that a backward pass through the result gave."""


@dataclass(frozen=True)
class ProjectFirstCall(Message[Answer]):
    """Project the first call's result along the directions of the finite differences."""


@dataclass(frozen=True)
class Diagnose(Message[List[str]]):
    """What about the function could make a sound strategy disagree with finite differences."""


@dataclass(frozen=True)
class TakeProjections(Message[List[float]]):
    """Make another call, and project its result likewise."""

    nudge: int = 0
    in_float64: bool = False
    for_gradients: bool = False


@dataclass(frozen=True)
class CountCompiledGraphs(Message[int]):
    pass


Call = Union[Choose, ChooseStrategy]

_TYPES = {
    kind.__name__: kind
    for kind in (*globals().values(), Tally, TensorForm)
    if isinstance(kind, type) and is_dataclass(kind)
}


def encode(message: object) -> bytes:
    line = json.dumps({"message": message}, default=lambda m: {_TYPE: type(m).__name__, **vars(m)})
    return f"\n{line}\n".encode()


def is_whole_message(line: bytes) -> bool:
    return line.startswith(LINE_START.encode()) and line.endswith(b"\n")


def decode(line: bytes) -> Any:
    def rebuilt(fields: dict[str, Any]) -> object:
        return _TYPES[fields.pop(_TYPE)](**fields) if _TYPE in fields else fields

    return json.loads(line, object_hook=rebuilt)["message"]
