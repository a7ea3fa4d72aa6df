"""What `rank` finds out about one function. It is printed, and never stored."""

from __future__ import annotations

from dataclasses import dataclass, field

from autograd_bench.engine.launch import Interpreter
from autograd_bench.errors import CaseFailure, Status
from autograd_bench.plan.selection import Job
from autograd_bench.plan.wants import Form
from autograd_bench.protocol import Answer, Reference, StrategyCall
from autograd_bench.ranking.strategies import Strategy
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import Round

PLAIN = Interpreter()
"""The interpreter that the uncompiled strategies share."""


@dataclass
class Measurement:
    """A strategy's result along the same probes. The later parts are taken where it is off."""

    reference: Reference
    epsilon: float
    actual: list[float]
    nudged: list[list[float]] = field(default_factory=list)
    in_float64: list[float] | None = None


@dataclass(eq=False)
class Entry:
    """One strategy of a contest, with all that its check has found."""

    strategy: Strategy
    status: Status | None = None
    message: str | None = None
    interpreter: Interpreter = PLAIN
    was_hopeless: bool = False
    """Whether it was stopped, as far slower than the best, before one call had ended."""
    evidence: Measurement | None = None
    evidence_of_gradients: Measurement | None = None
    counts: Counts = field(default_factory=Counts)
    estimate: float | None = None
    """The quickest of a few calls, in the worker that checked it."""
    compile_seconds: float | None = None
    set_up_seconds: float | None = None
    """The time that a strategy's set-up takes before its first product."""
    answer: Answer | None = None
    data: tuple[float, ...] = ()
    """A summary of the data that the strategy was checked on."""
    noise: float = 0.0
    """The distance that its answer moved under a nudge, where there is no reference."""
    noise_of_gradients: float = 0.0
    dissents: bool = False
    """Whether its result differs from backpropagation's, where there is no reference.

    It then has no rank.
    """

    def remark(self, text: str) -> None:
        """Add a remark to the strategy's note."""
        self.message = f"{self.message}; {text}" if self.message else text

    def fail(self, failure: CaseFailure) -> None:
        self.status, self.message = failure.status, failure.message


RoundOfTrial = dict[Entry, Round]
"""One round of the strategies that took turns, slice for slice.

The first one is in every trial of its round.
"""


@dataclass
class Contest:
    """One function and one wanted derivative, with the strategies that compete for it."""

    job: Job
    want: str
    form: Form | None = None
    then_backward: bool = False
    failure: CaseFailure | None = None
    """The reason why no strategy could be tried."""
    warnings: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    """A line for each name of a strategy that was asked for in vain."""
    unchecked: str | None = None
    """The reason why there is no reference."""
    gradients_unchecked: str | None = None
    """The same for the backward pass through the result."""
    where_modes_part: str | None = None
    causes: list[str] = field(default_factory=list)
    """What about the function explains the wrong results."""
    entries: list[Entry] = field(default_factory=list)
    rounds: list[list[RoundOfTrial]] = field(default_factory=list)
    finished: bool = False

    def call_of(self, entry: Entry) -> StrategyCall:
        """Return the request that makes a worker choose this entry's strategy."""
        strategy = entry.strategy
        arguments = list(strategy.arguments)
        return StrategyCall(
            self.want, strategy.code, arguments, strategy.backend, self.then_backward
        )

    @property
    def sound(self) -> list[Entry]:
        """The strategies that ran and passed their check."""
        return [entry for entry in self.entries if entry.status == "ok" and not entry.dissents]

    @property
    def rivals(self) -> list[Entry]:
        """The strategies that get a rank.

        A strategy with a set-up does less in a call, so it stands aside.
        """
        return [entry for entry in self.sound if not entry.strategy.has_set_up] or self.sound

    @property
    def anchor(self) -> Entry | None:
        """What the others' results are held against: backpropagation, if it ran."""
        return min(self.rivals, key=lambda entry: entry.strategy.uses_forward_mode, default=None)

    @property
    def has_failed(self) -> bool:
        """A strategy that torch lacks, or that is far too slow, is an answer and no failure."""
        if self.failure:
            return self.failure.status != "unsupported"
        fine = (None, "ok", "unsupported")
        counting = (e for e in self.entries if not (e.was_hopeless or e.strategy.has_set_up))
        return not self.sound or any(entry.status not in fine for entry in counting)
