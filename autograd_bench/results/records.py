"""What a run stores: samples and their context. Everything else is derived when it is read.

These classes are the file format, field for field. A new field needs a default, so that older
files still open; any other change needs a new `FORMAT.version` and a migration.
"""

from __future__ import annotations

import statistics
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Sequence

from autograd_bench.errors import ABSENT, CaseFailure, Status
from autograd_bench.plan.case import Allocator, Case, Row, Shard
from autograd_bench.plan.metrics import METRICS, TIME, Metric, MetricName
from autograd_bench.results.counts import NAMES as COUNT_NAMES
from autograd_bench.results.counts import Counts

# No call is quicker than the clock, or slower than a decade. Ratios within this range are finite.
SHORTEST_SECONDS, LONGEST_SECONDS = 1e-12, 1e9
_PROJECTIONS = 8
CALLS_OF_A_RESULT = 3
"""The second call shows what the first has changed, and the third what changes every time."""


def _require_times(seconds: list[float]) -> None:
    if not seconds:
        raise ValueError("needs one or more positive times in seconds")
    for extreme in (min(seconds), max(seconds)):
        if not SHORTEST_SECONDS <= extreme <= LONGEST_SECONDS:
            raise ValueError(f"holds {extreme!r}, which is not a positive time in seconds")


@dataclass(frozen=True)
class Round:
    """A round holds one case's calls in one fresh worker."""

    index: int
    slices: list[list[float]]
    """The seconds of each call, grouped into the stretches that ran without a break."""
    control: dict[str, float] = field(default_factory=dict)
    """The seconds that each kind of torch-free work took between the slices."""
    clock: Literal["wall", "cpu"] = "wall"
    """The clock that the slices were timed on.

    It is CPU time only where that misses nothing but other processes' turns.
    """
    mean_seconds: float | None = None
    """The mean time of all calls, untimed ones too, less the time that others held the CPU."""
    cpu_seconds: float | None = None
    """The CPU time of a call, of all threads together."""
    elapsed: float | None = None
    """The wall time that the round took for all sides, with the loading and the warm-up."""
    preparing: float = 0.0
    """The part of that time which passed before the first slice."""
    parent: int | None = None
    """The index of the first round that was forked from the same parents, if that is another."""
    allocator: Allocator | None = None
    """The allocator's policy, where that is not the run's."""
    gpu_seconds: float | None = None
    """The time for which a typical call kept the GPU busy."""

    def __post_init__(self) -> None:
        for seconds in self.slices or [[]]:
            _require_times(seconds)
        if self.control:
            _require_times(list(self.control.values()))
        for mean in (self.mean_seconds, self.cpu_seconds, self.elapsed, self.gpu_seconds):
            if mean is not None:
                _require_times([mean])
        if not 0 <= self.preparing <= (self.elapsed or 0):
            raise ValueError("has a preparation that is no part of its time")

    def __hash__(self) -> int:
        return hash((self.index, self.slices[0][0], self.mean_seconds))

    @property
    def family(self) -> int:
        """A number that the rounds of the same parents share."""
        return self.index if self.parent is None else self.parent

    @property
    def samples(self) -> int:
        return sum(map(len, self.slices))

    @property
    def seconds(self) -> list[float]:
        return [sample for stretch in self.slices for sample in stretch]


@dataclass(frozen=True)
class TensorForm:
    """What a part of a result is, apart from its values."""

    dtype: str
    """A tensor's dtype, or else "None", "float" or "ndarray"."""
    shape: list[int] = field(default_factory=list)
    device: str = "cpu"
    requires_grad: bool = False


@dataclass(frozen=True)
class TensorSketch:
    """A few numbers that stand for one tensor of a result."""

    elements: int
    epsilon: float
    norm: float
    projections: list[float]
    noise: float = 0.0
    """How far it moved when the inputs were nudged by a few roundings."""
    sideways_noise: float = 0.0
    """The part of that which was no mere change of scale."""
    name: str | None = None
    """The name of the tensor of which it is the gradient or the change."""
    is_a_change: bool = False
    """Whether it is what the call added to that tensor, in place."""
    non_finite: int = 0
    """A checksum of where it has NaN and infinities, which count as zeros in its other numbers."""
    form: TensorForm | None = None
    call: int = 1
    """Which of the calls in a row left it behind."""

    def __post_init__(self) -> None:
        in_range = min(self.elements, self.norm, self.noise) >= 0 and 0 < self.epsilon < 1
        if not in_range or len(self.projections) != _PROJECTIONS:
            raise ValueError(f"needs {_PROJECTIONS} projections, and its other numbers in range")


@dataclass(frozen=True)
class Fingerprint:
    data: float
    """A summary of the model's data, which is equal for equal data but for rounding."""
    tensors: list[TensorSketch]
    covers: Literal["returned", "gradients", "everything"] = "everything"
    """How much of a result was looked at: what the call returned, its gradients too, or all."""
    calls: int = 1
    """How many calls were made in a row."""
    is_steady: bool = False
    """Whether the last of them left just what the first did, which is then stored once."""

    def of_every_call(self) -> list[TensorSketch]:
        """Return the tensors of the first call and of the last."""
        again = [replace(tensor, call=self.calls) for tensor in self.tensors if self.is_steady]
        return [*self.tensors, *again]


@dataclass
class _Tried:
    case: Case
    status: Status | None = None
    """The case's status, which is None until the case has been tried."""
    message: str | None = None


@dataclass
class Result(Counts, _Tried):
    inputs: str | None = None
    source_digest: str | None = None
    cross_checked: bool = False
    rounds: list[Round] = field(default_factory=list)
    fingerprint: Fingerprint | None = None
    fine_fingerprint: Fingerprint | None = None
    """A fingerprint in float64, which is taken where rounding drowns the ordinary one."""
    repeats: bool = False
    """Whether the model is known to give the same values in every process."""
    shard: int | None = None
    """The shard that the result came from, in a merged run."""
    device_settings: dict[str, str] = field(default_factory=dict)
    """The device settings that the model's file changed from the run's."""
    wrt: str | None = None
    """What was differentiated, "parameters" or "inputs", for a module with parameters."""
    has_only_a_tiny_sample: bool = False
    """Whether an operator's inputs could not be made as large as the size asks."""
    summary: str | None = None
    """What `explain` says of the change in this case, where `ab --explain` asked."""
    instructions: float | None = None
    """The instruction count of a call, which replaces the rounds under that metric."""
    runs_an_edit: bool = False
    """Whether the case was seen to run a function in which the builds differ."""
    call_seconds: float | None = None
    """About how long a plain call took in the checks."""
    compile_seconds: float | None = None
    """How long the calls took that compiled something. They are no part of its time."""
    remark: str | None = None
    """What a reader of its time has to know, such as that a count is missing."""
    failed_checks: int = 1
    """How many checks it failed, if it is not `ok`. With none, it failed only as it was timed."""
    is_committed: bool = False
    """Whether both sides ran the baseline's benchmark, as the edited one cannot run there."""

    def __post_init__(self) -> None:
        if self.instructions is not None and (self.rounds or not 1 <= self.instructions < 2**64):
            raise ValueError("has instructions out of range, or beside rounds")

    @property
    def counts(self) -> Counts:
        return Counts(**{name: getattr(self, name) for name in COUNT_NAMES})

    @counts.setter
    def counts(self, value: Counts) -> None:
        vars(self).update(vars(value))

    @property
    def device(self) -> str:
        """The device that its kernels were seen to run on, or else the one that it was given."""
        return " and ".join(self.devices or [self.case.device])

    @property
    def uses_a_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def gpu_seconds(self) -> float | None:
        """The time for which a typical call keeps the GPU busy, where that was measured."""
        seconds = [round_.gpu_seconds for round_ in self.rounds if round_.gpu_seconds]
        return statistics.median(seconds) if seconds else None

    @property
    def is_timed(self) -> bool:
        return self.status == "ok" and bool(self.rounds)

    @property
    def is_measured(self) -> bool:
        return self.status == "ok" and bool(self.rounds or self.instructions)

    @property
    def has_failed(self) -> bool:
        """Whether the case failed; `unsupported` is a fact about torch, and no failure."""
        return self.status not in (None, "ok", "unsupported")

    @property
    def is_known_to_fail(self) -> bool:
        """Whether it is absent, or has failed its check in two processes."""
        return self.is_absent or (self.status not in (None, "ok") and self.failed_checks > 1)

    @property
    def is_absent(self) -> bool:
        """Whether this side has no such case, as when only the other build defines it."""
        return self.message == ABSENT

    @property
    def failure(self) -> str:
        return f"{self.status}: {self.message}"

    def fail(self, failure: CaseFailure) -> None:
        self.status, self.message = failure.status, failure.message


@dataclass(frozen=True)
class Build:
    version: str
    commit: str | None
    python: str
    build_type: str | None
    folder: str
    digest: str
    """A hash of the contents of torch's Python files and libraries."""
    library_folders: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    """The variables that were set for this side of a paired run alone."""
    built_for: str | None = None
    """The device that torch was built for: CUDA, ROCm, XPU or "CPU only"."""
    label: str | None = None
    """The user's label for the build in a comparison, or else the name that it was given by."""
    project: str | None = None
    """The commit of the user's project, or "the working tree", where a side is `git:REV`."""
    project_digest: str | None = None
    """A digest of the contents of that project's or package's files."""
    package: str | None = None
    """The version and folder of the package that was loaded, where a side is NAME==VERSION."""

    @property
    def is_debug(self) -> bool:
        return (self.build_type or "").lower() in ("debug", "relwithassert")


@dataclass(frozen=True)
class DeviceDescription:
    kind: str
    name: str | None
    settings: dict[str, str]
    driver: str | None = None


@dataclass(frozen=True)
class Machine:
    processor: str
    cores: int
    """The cores that the run was allowed to use."""
    cpus: int
    """The logical CPUs that it could be scheduled on. A quota may allow it fewer cores."""
    memory_bytes: int
    system: str
    id: str
    """A short hash, which tells two machines of one kind apart without naming them."""
    governor: str | None = None

    def __post_init__(self) -> None:
        if min(self.cores, self.cpus) < 1:
            raise ValueError("needs at least one core")


@dataclass(frozen=True)
class Settings:
    threads: int
    seed: int
    rounds: int
    calls: int | None
    """The timed calls of a case in all, or None when they were fitted to a time budget."""
    cpus: list[int] | None = None
    allocator: Allocator = "system"
    allocator_variables: dict[str, str] | None = None
    """The user's own settings of the allocator, from the environment; None where not recorded."""
    metric: MetricName = "time"
    counter: str | None = None
    """The versions of Valgrind and of the C library, where instructions are counted."""
    in_turns: bool = False
    """Whether it is a side of a paired run, whose shared CPU and huge pages move its times."""


@dataclass(frozen=True)
class GpuState:
    megahertz: int
    is_throttled: bool
    """Whether heat or the power cap has lowered its clock."""
    other_processes: int


@dataclass(frozen=True)
class Reading:
    """The state of the machine while one model had one of its rounds."""

    round: int
    model: str
    began: float
    """The time at which the reading began, in seconds since 1970."""
    seconds: float
    other_load: float
    """The number of cores that other processes kept busy, on average."""
    throttled_seconds: float
    """The time for which a CPU quota, or the hypervisor, held the run back."""
    shard: int | None = None
    """The shard that the reading came from, in a merged run."""
    lanes: int = 1
    """How many rounds ran side by side."""
    start_up: float = 0.0
    """The seconds for which a round waits for its processes to import torch."""
    gpu: GpuState | None = None
    """The GPU's state right after the model's calls. It is asked for every few seconds at most."""

    def __post_init__(self) -> None:
        _require_times([self.seconds])
        figures = self.other_load, self.throttled_seconds, self.start_up, self.lanes - 1
        if not all(0 <= figure <= LONGEST_SECONDS for figure in figures):
            raise ValueError("has a load out of range")


@dataclass(frozen=True)
class Changes:
    """How a build's files differ from those of the first build of its comparison."""

    count: int
    files: list[str]
    """The first few of the changed files."""
    warning: str | None = None
    """The warning to print if no case ran a changed function."""
    functions: list[str] | None = None
    """The functions that were edited, where nothing else was and the checks could watch them."""
    unreached: list[str] | None = None
    """The edits that `--suite changed` found no case for, or None under any other suite."""


@dataclass(frozen=True)
class Coverage:
    """The operators that the cases call, for a build whose compiled code has changed."""

    command: str
    """The command that times the cases which run the change."""
    formulas: int
    """How many operators have a formula in derivatives.yaml; 0 if that is not known."""
    changed: list[str]
    """The operators whose formulas differ."""
    called: list[str] = field(default_factory=list)


@dataclass
class Side:
    """What one build gave in a run."""

    started: str
    arguments: list[str]
    settings: Settings
    build: Build
    device: DeviceDescription
    machine: Machine
    results: list[Result]
    readings: list[Reading] = field(default_factory=list)
    finished: bool = False
    shard: Shard | None = None
    shard_machines: list[Machine] = field(default_factory=list)
    """The machine of each shard, in a merged run. `machine` is then the first one's."""
    changes: Changes | None = None
    coverage: Coverage | None = None

    def __post_init__(self) -> None:
        for row, count in Counter(result.case.row for result in self.results).items():
            if count > 1:
                raise ValueError(f"holds the case {row} twice")
        if any(r.rounds if self.metric.is_exact else r.instructions for r in self.results):
            raise ValueError("mixes times and instructions")
        if self.shard and len(self.shard.positions) != len(self.results):
            raise ValueError("holds other cases than its shard's")
        if {r.shard for r in self.results} - {None, *range(1, len(self.shard_machines) + 1)}:
            raise ValueError("holds a case of a shard that it does not have")

    @property
    def metric(self) -> Metric:
        return METRICS[self.settings.metric]

    @property
    def has_two_clocks(self) -> bool:
        """Whether it has the GPU's time beside the wall clock's."""
        return self.metric is TIME and any(result.gpu_seconds for result in self.results)

    @property
    def rows_elsewhere(self) -> int:
        """The number of rows in the table's other shards, which share its error rate."""
        return self.shard.rows - len(self.results) if self.shard else 0

    @property
    def machines(self) -> list[Machine]:
        return self.shard_machines or [self.machine]

    def machine_of(self, result: Result) -> Machine:
        return self.shard_machines[result.shard - 1] if result.shard else self.machine


@dataclass
class Run:
    """The samples of one build, or of several that took turns and are compared with the first.

    The sides' results correspond one to one, and so do the slices of a round. With more than two
    sides, each later one sits out a case's rounds once its verdict is known.
    """

    sides: list[Side]
    margin: float = 0.0
    """The threshold at which a row counted as decided, and was sampled no further."""
    seconds: float = 0.0
    """How long the sides took turns."""
    by_process: list[str] = field(default_factory=list)
    """The models whose sides took turns by whole processes, as two workers did not fit."""
    unequal_data: list[str] = field(default_factory=list)
    """The models whose random data could not be made the same on both builds."""
    is_of_kept_runs: bool = False
    """Whether `compare` made it. Its arguments then only name the result files."""

    def __post_init__(self) -> None:
        for side in self.sides:
            side.settings = replace(side.settings, in_turns=self.is_paired)
        if any((s.shard, s.metric) != (self.before.shard, self.before.metric) for s in self.sides):
            raise ValueError("has sides of different shards or metrics")
        if self.margin < 0 or not 0 <= self.seconds <= LONGEST_SECONDS:
            raise ValueError("has a margin or a duration out of range")
        if len({len(side.results) for side in self.sides}) > 1 or any(
            not _correspond(old, new, may_sit_out=bool(self.further)) for old, new in self.pairs
        ):
            raise ValueError("has sides whose cases, rounds or slices do not correspond")

    @property
    def is_paired(self) -> bool:
        return len(self.sides) > 1

    @property
    def before(self) -> Side:
        """The first side, which is the baseline of any others."""
        return self.sides[0]

    @property
    def after(self) -> Side:
        return self.sides[1]

    @property
    def further(self) -> list[Side]:
        return self.sides[2:]

    @property
    def finished(self) -> bool:
        return all(side.finished for side in self.sides)

    def finish(self, seconds: float) -> None:
        """Note that the run has come to its end, after so many seconds in all."""
        self.seconds = seconds
        for side in self.sides:
            side.finished = True

    @property
    def labels(self) -> list[str]:
        """A name for each side, no two alike."""
        labels: list[str] = []
        for side in self.sides:
            label = name = side.build.label or ("after" if labels else "before")
            while label in labels:
                label = f"{name} ({len(labels) + 1})" if label == name else f"{label}'"
            labels.append(label)
        return labels

    @property
    def pairs(self) -> list[tuple[Result, Result]]:
        """Each candidate's result, paired with the baseline's result for the same case."""
        return [pair for side in self.sides[1:] for pair in zip(self.before.results, side.results)]


def _correspond(baseline: Result, candidate: Result, may_sit_out: bool) -> bool:
    """Tell whether a candidate has the baseline's case, and only rounds that the baseline has."""
    old, new = ([(r.index, len(r.slices)) for r in side.rounds] for side in (baseline, candidate))
    has_its_rounds = set(new) <= set(old) if may_sit_out else new == old
    return baseline.case.row == candidate.case.row and has_its_rounds and len(dict(old)) == len(old)


def exit_status(results: Sequence[Result]) -> int:
    """Return 1 if any case failed or none is supported, and else 0."""
    none_ran = all(result.status == "unsupported" for result in results)
    return int(none_ran or any(result.has_failed for result in results))


class Moments(NamedTuple):
    """The mean and variance of single calls, in seconds.

    NaN where the classic table has no number.
    """

    mean: float
    variance: float


@dataclass(frozen=True)
class Table:
    """A classic table: all that is left of a run without its samples."""

    rows: dict[Row, Moments]
    note: str | None = None
    """The reason why the samples beside the table were not used."""
