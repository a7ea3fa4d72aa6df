"""What a run stores: samples and their context. Everything else is derived when it is read.

These classes are the file format, field for field. A new field needs a default, so that older
files still open; any other change needs a new `FORMAT.version` and a migration.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from autograd_bench.errors import CaseFailure, Status
from autograd_bench.plan.case import Allocator, Case, Row, Shard
from autograd_bench.plan.metrics import METRICS, Metric, MetricName
from autograd_bench.results.counts import NAMES as COUNT_NAMES
from autograd_bench.results.counts import Counts

# No call is quicker than the clock, or slower than a decade. Ratios within this range are finite.
SHORTEST_SECONDS, LONGEST_SECONDS = 1e-12, 1e9
_PROJECTIONS = 8


def _require_times(seconds: list[float]) -> None:
    if not seconds:
        raise ValueError("needs one or more positive times in seconds")
    for extreme in (min(seconds), max(seconds)):
        if not SHORTEST_SECONDS <= extreme <= LONGEST_SECONDS:
            raise ValueError(f"holds {extreme!r}, which is not a positive time in seconds")


@dataclass(frozen=True)
class Round:
    """One case's calls in one fresh worker."""

    index: int
    slices: list[list[float]]
    """The seconds of each call, grouped into the stretches that ran without a break."""
    control: dict[str, float] = field(default_factory=dict)
    """Seconds that each kind of torch-free work took between the slices."""
    clock: Literal["wall", "cpu"] = "wall"
    """Of the slices. It is CPU time only where that misses nothing but other processes' turns."""
    mean_seconds: float | None = None
    """Of every call, the untimed ones too, less the time for which others held the CPU."""
    cpu_seconds: float | None = None
    """For each call, of all threads together."""

    def __post_init__(self) -> None:
        for seconds in self.slices or [[]]:
            _require_times(seconds)
        if self.control:
            _require_times(list(self.control.values()))
        for mean in (self.mean_seconds, self.cpu_seconds):
            if mean is not None:
                _require_times([mean])

    @property
    def seconds(self) -> list[float]:
        return [sample for stretch in self.slices for sample in stretch]


@dataclass(frozen=True)
class TensorPrint:
    """A few numbers that stand for one tensor of a result."""

    elements: int
    epsilon: float
    norm: float
    projections: list[float]
    noise: float = 0.0
    """How far it moved when the inputs were nudged by a few roundings."""
    sideways_noise: float = 0.0
    """The part of that which was no mere change of scale."""

    def __post_init__(self) -> None:
        in_range = min(self.elements, self.norm, self.noise) >= 0 and 0 < self.epsilon < 1
        if not in_range or len(self.projections) != _PROJECTIONS:
            raise ValueError(f"needs {_PROJECTIONS} projections, and its other numbers in range")


@dataclass(frozen=True)
class Fingerprint:
    data: float
    """Equal, but for rounding, for equal data."""
    tensors: list[TensorPrint]


@dataclass
class _Outcome:
    case: Case
    status: Status | None = None
    """None until the case has been tried."""
    message: str | None = None


@dataclass
class Result(Counts, _Outcome):
    inputs: str | None = None
    source_digest: str | None = None
    cross_checked: bool = False
    rounds: list[Round] = field(default_factory=list)
    fingerprint: Fingerprint | None = None
    fine_fingerprint: Fingerprint | None = None
    """In float64; taken where rounding drowns the other."""
    repeats: bool = False
    """Whether the model is known to give the same values in every process."""
    shard: int | None = None
    """In a merged run, the one that it came from."""
    last_look: int | None = None
    """In a resumed comparison, the rounds that it had when the comparison first ended."""
    device_settings: dict[str, str] = field(default_factory=dict)
    """Those of the run's that the model's file changed."""
    instructions: float | None = None
    """For each call, in place of rounds, under that metric."""

    def __post_init__(self) -> None:
        if self.instructions is not None and (self.rounds or not 1 <= self.instructions < 2**64):
            raise ValueError("has instructions out of range, or beside rounds")

    @property
    def counts(self) -> Counts:
        return Counts(**{name: getattr(self, name) for name in COUNT_NAMES})

    @counts.setter
    def counts(self, found: Counts) -> None:
        vars(self).update(vars(found))

    @property
    def is_timed(self) -> bool:
        return self.status == "ok" and bool(self.rounds)

    @property
    def is_measured(self) -> bool:
        return self.status == "ok" and bool(self.rounds or self.instructions)

    @property
    def has_failed(self) -> bool:
        """`unsupported` is a fact about torch, not a failure of the run."""
        return self.status not in (None, "ok", "unsupported")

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
    """Of the contents of torch's Python files and libraries."""
    library_folders: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    """The variables that were set for this side of a paired run alone."""
    built_for: str | None = None
    """CUDA, ROCm, XPU or "CPU only"."""
    label: str | None = None
    """In a paired run: the user's label, or else the build as it was named."""
    project: str | None = None
    """With `git:REV`, the commit of the user's project, or "the working tree"."""
    project_digest: str | None = None
    """Of the contents of that project's Python files."""

    @property
    def is_debug(self) -> bool:
        return (self.build_type or "").lower() in ("debug", "relwithassert")


@dataclass(frozen=True)
class Device:
    kind: str
    name: str | None
    settings: dict[str, str]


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
    """Timed calls per case in all; None when they were fitted to a time budget."""
    cpus: list[int] | None = None
    allocator: Allocator = "system"
    allocator_variables: dict[str, str] | None = None
    """The user's own settings of the allocator, from the environment; None where not recorded."""
    metric: MetricName = "time"
    counter: str | None = None
    """For instructions, the versions of Valgrind and of the C library."""


@dataclass(frozen=True)
class Reading:
    """The state of the machine while one model had one of its rounds."""

    round: int
    model: str
    began: float
    """In seconds since 1970."""
    seconds: float
    other_load: float
    """Cores that other processes kept busy, on average."""
    throttled_seconds: float
    """Time for which a CPU quota, or the hypervisor, held the run back."""
    shard: int | None = None
    """As in a result."""

    def __post_init__(self) -> None:
        _require_times([self.seconds])
        if not all(0 <= x <= LONGEST_SECONDS for x in (self.other_load, self.throttled_seconds)):
            raise ValueError("has a load out of range")


@dataclass(frozen=True)
class Changes:
    """How a build's files differ from those of the first build of its comparison."""

    count: int
    files: list[str]
    """The first few."""
    warning: str | None = None
    """If no case ran a changed function."""


@dataclass
class Run:
    started: str
    arguments: list[str]
    settings: Settings
    build: Build
    device: Device
    machine: Machine
    results: list[Result]
    readings: list[Reading] = field(default_factory=list)
    finished: bool = False
    shard: Shard | None = None
    shard_machines: list[Machine] = field(default_factory=list)
    """In a merged run, each shard's. `machine` is then the first one's."""
    changes: Changes | None = None

    def __post_init__(self) -> None:
        for row, count in Counter(result.case.row for result in self.results).items():
            if count > 1:
                raise ValueError(f"holds the case {row} twice")
        if any(
            r.instructions if self.settings.metric == "time" else r.rounds for r in self.results
        ):
            raise ValueError("mixes times and instructions")
        if self.shard and len(self.shard.positions) != len(self.results):
            raise ValueError("holds other cases than its shard's")
        if {r.shard for r in self.results} - {None, *range(1, len(self.shard_machines) + 1)}:
            raise ValueError("holds a case of a shard that it does not have")

    @property
    def metric(self) -> Metric:
        return METRICS[self.settings.metric]

    @property
    def rows_elsewhere(self) -> int:
        """In the other shards of its table, which share the table's error rate."""
        return self.shard.rows - len(self.results) if self.shard else 0

    @property
    def sides(self) -> tuple[Run, ...]:
        return (self,)

    @property
    def machines(self) -> list[Machine]:
        return self.shard_machines or [self.machine]

    def machine_of(self, result: Result) -> Machine:
        return self.shard_machines[result.shard - 1] if result.shard else self.machine


@dataclass
class PairedRun:
    """Builds timed in turns, each to be compared with the first. Their results correspond one to
    one, and so do the slices of a round.
    """

    before: Run
    after: Run
    margin: float
    """The threshold at which a row counted as decided, and was sampled no further."""
    seconds: float = 0.0
    by_process: list[str] = field(default_factory=list)
    """Models too large for two workers at once, whose sides took turns by whole processes."""
    unequal_data: list[str] = field(default_factory=list)
    """Models whose random data could not be made the same on both builds."""
    further: list[Run] = field(default_factory=list)
    """The builds after the second. With these, each sits out a case's rounds once it is decided."""

    def __post_init__(self) -> None:
        if any((s.shard, s.metric) != (self.before.shard, self.before.metric) for s in self.sides):
            raise ValueError("has sides of different shards or metrics")
        if self.margin < 0 or not 0 <= self.seconds <= LONGEST_SECONDS:
            raise ValueError("has a margin or a duration out of range")
        if len({len(side.results) for side in self.sides}) > 1 or any(
            _outline(old) != _outline(new) for old, new in self.pairs
        ):
            raise ValueError("has sides whose cases, rounds or slices do not correspond")

    @property
    def finished(self) -> bool:
        return all(side.finished for side in self.sides)

    @property
    def sides(self) -> tuple[Run, ...]:
        return self.before, self.after, *self.further

    @property
    def labels(self) -> list[str]:
        """One for each side, no two alike."""
        labels: list[str] = []
        for side in self.sides:
            label = name = side.build.label or ("after" if labels else "before")
            while label in labels:
                label = f"{name} ({len(labels) + 1})" if label == name else f"{label}'"
            labels.append(label)
        return labels

    @property
    def pairs(self) -> list[tuple[Result, Result]]:
        """For every build after the first."""
        return [pair for side in self.sides[1:] for pair in self.pairs_of(side)]

    def pairs_of(self, side: Run) -> list[tuple[Result, Result]]:
        pairs = zip(self.before.results, side.results)
        return [(beside(old, new) if self.further else old, new) for old, new in pairs]


def beside(first: Result, other: Result) -> Result:
    """The first build's result, with only those rounds in which the other one took part."""
    if (len(first.rounds), first.last_look) == (len(other.rounds), other.last_look):
        return first
    shared = {round_.index for round_ in other.rounds}
    rounds = [round_ for round_ in first.rounds if round_.index in shared]
    return replace(first, rounds=rounds, last_look=other.last_look)


def _outline(result: Result) -> object:
    return result.case.row, [(round_.index, len(round_.slices)) for round_ in result.rounds]


class Moments(NamedTuple):
    """Of single calls, in seconds. NaN where the classic table has no number."""

    mean: float
    variance: float


@dataclass(frozen=True)
class Table:
    """A classic table: all that is left of a run without its samples."""

    rows: dict[Row, Moments]
    note: str | None = None
    """Why the samples beside the table were not used."""
