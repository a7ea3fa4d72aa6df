"""The one place where evidence about a row becomes a verdict, an interval and a reason."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from autograd_bench.errors import Status
from autograd_bench.stats.intervals import Interval, Location, at_look
from autograd_bench.stats.noise import FEWEST_PARENTS

Verdict = Literal["broken", "differs", "slower", "faster", "fixed", "unsure", "same", "unpaired"]
Outcome = Status | Literal["absent", "untried"]
"""How a case ended on one side."""

TABLE_ERROR_RATE = 0.05
"""The chance that any row of an unchanged build is called changed. The rows share it equally."""
SAME_ERROR_RATE = 0.01
"""The chance that a row which changed by the threshold or more is called the same."""
OWN_ERROR_RATE = SAME_ERROR_RATE
"""The error rate of a row's own interval. A row can lie beyond only one end of the threshold, but
in simulation a variance that is borrowed from other rows errs up to twice as often as it should."""
# An interval that spans a thousandfold says nothing, and its ends could overflow.
_WIDEST_RADIUS = math.log(1000)
# An interval this much narrower than the threshold, which still straddles it, may do so for hours.
_NARROW_SHARE_OF_THE_THRESHOLD = 0.25


class Reason(enum.Enum):
    """Why a row has its verdict. The values are a JSON row's `reason`."""

    INTERVAL = "interval"
    # Why a row is unsure
    NOT_TIMED = "not-timed"
    FEW_ROUNDS = "few-rounds"
    WIDE_INTERVAL = "wide-interval"
    NEAR_THRESHOLD = "near-threshold"
    STALLS = "stalls"
    OTHER_THREADS = "other-threads"
    GPU_TIME = "gpu-time"
    ALLOCATOR = "allocator"
    FEW_CALLS = "few-calls"
    SAVED_TIMES = "saved-times"
    UNLIKE_SETTINGS = "unlike-settings"
    EDITED_BENCHMARK = "edited-benchmark"
    NO_SAMPLES = "no-samples"
    # Why its times do not decide it
    VALUES = "values"
    FAILURE = "failure"
    BOTH_FAILED = "both-failed"
    BASELINE_FAILED = "baseline-failed"
    UNSUPPORTED = "unsupported"
    ONE_SIDE = "one-side"
    UNLIKE_CASES = "unlike-cases"
    OTHER_API = "other-api"
    NOT_REACHED = "not-reached"
    NO_CALLS = "no-calls"


class Exemption(enum.Enum):
    """What was observed of a row that has nothing to be slower than."""

    NEW = "new"
    REMOVED = "removed"
    SKIPPED = "skipped on both sides"
    FIXED = "failing on the old build"


class Criteria(NamedTuple):
    margin: float
    """The threshold as a fraction. A margin of 0.02 reaches from 1/1.02 to 1.02."""
    error_rate: float
    """This row's share of the table's error rate."""


class OtherCost(NamedTuple):
    """A measure of the calls' cost that can only withhold the verdict on typical calls."""

    reason: Reason
    speedup: Interval
    least_margin: float = 0.0
    """The change within which this measure is mere noise, whatever the threshold."""
    counts_against_faster: bool = True
    is_independent: bool = False
    """Whether it may well stay as it was when typical calls get faster."""


@dataclass(frozen=True)
class Timing:
    """What the samples say of a row. All speedups are logarithms."""

    typical: Location | Interval
    """The speedup of typical calls. Only rounds in turns give a location, which may be extended."""
    other_costs: tuple[OtherCost, ...] = ()
    page_faults: float = 0.0
    """The most that the page faults, which the retaining allocator hides, could add to it."""
    may_hide_stalls: bool = False
    """Whether another row stalls, and this one has too few calls to show that."""
    saved_times: Interval | None = None
    """The speedup between two runs' own times, where their builds then took turns."""
    obstacle: Reason | None = None
    """Why no interval on these samples could be believed."""
    is_exact: bool = False

    def interval(self, error_rate: float = OWN_ERROR_RATE) -> Interval:
        """Return the interval on typical calls, by default for this row alone."""
        typical = self.typical
        return typical if isinstance(typical, Interval) else at_look(typical, error_rate)


@dataclass(frozen=True)
class Evidence:
    """All that is known of one row."""

    before: Outcome = "ok"
    after: Outcome = "ok"
    timing: Timing | None = None
    awaits_rounds: bool = False
    """Whether a row without samples would get some, given time."""
    are_unlike: bool = False
    """Whether the two sides' cases are different workloads."""
    values_differ: bool = False
    other_api_differs: bool = False
    """Whether the same task gives other values than before under the other API."""
    failed_checks: int = 1
    """How many checks a baseline that is not `ok` has failed, each in a fresh process."""


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: Reason
    interval: Interval | None = None
    """The interval on the log speedup of typical calls."""
    contrary: float | None = None
    """The log speedup by another measure, which kept the row from its verdict."""
    suspected: Verdict | None = None
    """The change that the evidence shows for an unsure row, though not all of it does."""
    slowdown: float = math.inf
    """The greatest slowdown, as a fraction, that the evidence does not rule out."""
    exemption: Exemption | None = None
    has_failed: bool = False
    """Whether the case failed on the later build, whatever it did on the baseline."""

    @property
    def speedup(self) -> float | None:
        return math.exp(self.interval.estimate) if self.interval else None

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The least and the greatest speedup that any of the evidence allows."""
        if not self.interval or not (own := bounds(self.interval)):
            return None
        if self.contrary is None:
            return own
        other = bounds(Interval(self.contrary, self.interval.radius)) or own
        return min(own[0], other[0]), max(own[1], other[1])


def decide(evidence: Evidence, criteria: Criteria) -> Decision:
    """Return a row's verdict, with the interval that it rests on and the reason for it."""
    if settled := _without_times(evidence):
        has_failed = evidence.after not in ("ok", "unsupported", "absent", "untried")
        exemption = None if has_failed else settled.exemption
        return replace(settled, exemption=exemption, has_failed=has_failed)
    if not (timing := evidence.timing):
        if evidence.awaits_rounds:
            return Decision("unsure", Reason.NOT_TIMED)
        return Decision("unpaired", Reason.NO_CALLS)
    typical = _by_typical_calls(timing, criteria)
    if not typical.interval or not typical.bounds:
        return typical
    doubts = _doubts(typical.verdict, typical.interval, timing, criteria.margin)
    worst = min(doubts, key=lambda d: (d.suspected != "slower", d.contrary or 0), default=typical)
    return replace(worst, slowdown=_possible_slowdown(timing, typical.verdict, criteria.margin))


def _without_times(evidence: Evidence) -> Decision | None:
    """Return the decision on a row that failed, differs or lacks a side, if it does."""
    before, after = evidence.before, evidence.after
    if "absent" in (before, after):
        why = Exemption.REMOVED if after == "absent" else Exemption.NEW
        return Decision("unpaired", Reason.ONE_SIDE, exemption=why)
    if evidence.are_unlike:
        return Decision("unpaired", Reason.UNLIKE_CASES)
    if "untried" in (before, after):
        return None if evidence.awaits_rounds else Decision("unpaired", Reason.NOT_REACHED)
    if before != "ok":
        if not evidence.failed_checks:  # it had passed its check, so it is not simply mended
            return Decision("unpaired", Reason.BASELINE_FAILED)
        if before == after == "unsupported":
            return Decision("unpaired", Reason.UNSUPPORTED, exemption=Exemption.SKIPPED)
        exemption = Exemption.FIXED if evidence.failed_checks > 1 else None
        if after == "ok":
            return Decision("fixed", Reason.FAILURE, exemption=exemption)
        return Decision("unpaired", Reason.BOTH_FAILED, exemption=exemption)
    if evidence.values_differ:
        return Decision("differs", Reason.VALUES)
    # When two APIs disagree both are `wrong`. If just one of them differs, only it is to blame.
    if after == "wrong" and evidence.other_api_differs:
        return Decision("unpaired", Reason.OTHER_API)
    return None if after == "ok" else Decision("broken", Reason.FAILURE)


def _by_typical_calls(timing: Timing, criteria: Criteria) -> Decision:
    """Judge the speedup of typical calls. Only a change has to share the table's error rate."""
    typical, margin = timing.typical, criteria.margin
    if isinstance(typical, Location) and typical.count < FEWEST_PARENTS:
        return Decision("unsure", Reason.FEW_ROUNDS, Interval(typical.centre, math.inf))
    for_a_change, own = timing.interval(criteria.error_rate), timing.interval()
    if timing.obstacle:
        return Decision("unsure", timing.obstacle, replace(own, radius=math.inf))
    if (verdict := judge(for_a_change, margin)) in ("faster", "slower"):
        return Decision(verdict, Reason.INTERVAL, for_a_change)
    if judge(own, margin) == "same":
        return Decision("same", Reason.INTERVAL, own)
    if timing.is_exact or own.radius < _NARROW_SHARE_OF_THE_THRESHOLD * math.log1p(margin):
        return Decision("unsure", Reason.NEAR_THRESHOLD, own)
    return Decision("unsure", Reason.WIDE_INTERVAL if bounds(own) else Reason.FEW_ROUNDS, own)


def _costs_that_count(timing: Timing, verdict: Verdict) -> list[OtherCost]:
    return [
        cost for cost in timing.other_costs if cost.counts_against_faster or verdict != "faster"
    ]


def _doubts(
    verdict: Verdict, speedup: Interval, timing: Timing, margin: float
) -> Iterator[Decision]:
    """Yield `unsure` for each other measure that contradicts what typical calls say.

    No such measure gives a verdict, so none needs a share of the error rate.
    """
    with_faults = speedup.estimate + timing.page_faults
    if timing.page_faults and verdict not in ("unsure", judge(Interval(with_faults, 0), margin)):
        suspected = None if verdict == "same" else verdict
        yield Decision("unsure", Reason.ALLOCATOR, speedup, with_faults, suspected)
    if verdict == "slower":
        return
    for cost in _costs_that_count(timing, verdict):
        estimate, own_margin = cost.speedup.estimate, max(margin, cost.least_margin)
        shown = judge(cost.speedup, own_margin)
        # For a row that is unsure anyway, only a slowdown beyond its interval is news.
        is_news = verdict != "unsure" or estimate < speedup.low
        is_beyond = abs(estimate) > math.log1p(own_margin) and is_news
        is_contrary = estimate < 0 and (is_beyond or not cost.is_independent)
        if shown in ("faster", "slower") and shown != verdict and is_news:
            yield Decision("unsure", cost.reason, speedup, estimate, shown)
        elif is_contrary if verdict == "faster" else is_beyond:
            yield Decision("unsure", cost.reason, speedup, estimate)
    if saved := timing.saved_times:
        shown = judge(saved, margin)
        is_news = verdict == "same" or (shown == "slower" and saved.high < speedup.low)
        if shown in ("faster", "slower") and is_news:
            yield Decision("unsure", Reason.SAVED_TIMES, speedup, saved.estimate, shown)
    if verdict == "same" and timing.may_hide_stalls:
        yield Decision("unsure", Reason.FEW_CALLS, speedup)


def _possible_slowdown(timing: Timing, verdict: Verdict, margin: float) -> float:
    """Return the greatest slowdown that any measure allows, which only grows with worse evidence.

    An estimate beyond the threshold would be `slower` if its interval were narrower. So it rules
    nothing out, or else more noise could turn a gate that stops into one that passes.
    """
    # A gate has to clear every row, however many, so each has its own interval.
    own, edge = timing.interval(), math.log1p(margin)
    estimates = [own.estimate, own.estimate + timing.page_faults]
    estimates += [
        cost.speedup.estimate + math.log1p(max(margin, cost.least_margin)) - edge
        for cost in _costs_that_count(timing, verdict)
    ]
    is_contradicted = timing.saved_times and judge(timing.saved_times, margin) == "slower"
    may_stall = timing.may_hide_stalls and verdict != "faster"
    if min(estimates) < -edge or is_contradicted or may_stall:
        return math.inf
    return math.expm1(own.radius - min(estimates))


def judge(interval: Interval, margin: float) -> Verdict:
    """Say where an interval on a log speedup lies: beyond the threshold, within it, or neither."""
    edge = math.log1p(margin)
    if interval.low > 0 and interval.estimate > edge:
        return "faster"
    if interval.high < 0 and interval.estimate < -edge:
        return "slower"
    return "same" if -edge <= interval.low and interval.high <= edge else "unsure"


def bounds(interval: Interval) -> tuple[float, float] | None:
    """Convert an interval on a log speedup to two speedups, or None if it says nothing."""
    if interval.radius > _WIDEST_RADIUS:
        return None
    return math.exp(interval.low), math.exp(interval.high)
