"""What changed inside a case between two builds, and how much of the change in time it explains.

A count that changed is a fact. A time is a cause only when the whole case is faster or slower, and
the part's own interval, over rounds of fresh workers, excludes zero.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from autograd_bench.comparison.records import ComparedRow
from autograd_bench.explanation.breakdown import tallies_by_group, tallies_by_operator
from autograd_bench.explanation.records import CaseProfile
from autograd_bench.explanation.sources import Sources, line_that_changed
from autograd_bench.protocol import Profiled
from autograd_bench.results.profiles import PATH_SEPARATOR, Profile, Tally
from autograd_bench.stats.intervals import at_one_look, locate
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE

Kind = Literal[
    "values", "fallback", "operator", "node", "outside", "python", "instructions", "source"
]

# A part below this share of the change is not worth a reader's time.
_LEAST_SHARE = 0.1
# An added call also costs dispatch and Python, which are booked as outside the operators. So a
# count leads, unless a mere time explains this many times as much.
_FACTOR_TO_OUTRANK_A_COUNT = 8
# Counts of one build repeat well within this share.
LEAST_CHANGE_IN_INSTRUCTIONS = 0.003
_OUTSIDE = "outside the operators"


@dataclass(frozen=True)
class Cause:
    kind: Kind
    name: str
    counts: tuple[int, int] | None = None
    """Its calls or instructions before and after, or 1 where vmap loops over it."""
    bytes: int = 0
    """The change in what it allocates."""
    inside: str | None = None
    """The operator that made the calls, where that is not the model or a node."""
    seconds: float | None = None
    """The change in its time for a profiled call; None when that is within the noise."""
    share: float | None = None
    """The fraction of the whole change that this cause accounts for."""
    file: str | None = None
    line: int | None = None
    is_edited: bool | None = None
    """Whether the code of this function differs between the builds."""

    @property
    def is_exact(self) -> bool:
        """Whether a count changed, which has no noise."""
        return bool(self.bytes or (self.counts and self.counts[0] != self.counts[1]))


@dataclass(frozen=True)
class Explanation:
    compared: ComparedRow
    profiles: tuple[CaseProfile, CaseProfile] | None
    causes: list[Cause]
    """The one to name first, then the exact ones and then the timed ones, largest first."""


Turn = TypeVar("Turn")
Parts = Mapping[str, float]


def _in_pairs(
    before: Sequence[Sequence[Turn]],
    after: Sequence[Sequence[Turn]],
    parts_of: Callable[[Turn], Parts],
    parts_after: Callable[[Turn], Parts] | None = None,
) -> list[list[tuple[Parts, Parts]]]:
    """Return the seconds of each part on both sides, for each turn of each round."""
    return [
        [(parts_of(old), (parts_after or parts_of)(new)) for old, new in zip(*turns, strict=True)]
        for turns in zip(before, after, strict=True)
    ]


class _Changes:
    """The change in each part's time, from a difference for each round."""

    def __init__(self, rounds: list[list[tuple[Parts, Parts]]], change: float) -> None:
        """Compare two profiles, given the case's change in seconds, or 0 if it shows none."""
        self._rounds = rounds
        self.sizes: dict[str, float] = {}
        for turns in self._rounds:
            for parts in (side for both in turns for side in both):
                self.sizes |= {name: max(x, self.sizes.get(name, 0)) for name, x in parts.items()}
        profiled = sum(map(self.estimate, self.sizes))
        # By chance the profiles may show too little of the change, which would inflate each share.
        self.whole = max(profiled, change, key=abs) if profiled * change > 0 else 0.0

    def _change_in_each_round(self, name: str) -> list[float]:
        return [
            statistics.median(new.get(name, 0) - old.get(name, 0) for old, new in turns)
            for turns in self._rounds
        ]

    def estimate(self, name: str) -> float:
        """Return the mean change in a part's seconds."""
        return statistics.fmean(self._change_in_each_round(name) or [0])

    def timed(self, cause: Cause, part: str, tests: int = 1) -> Cause:
        """Return the cause, with its change in time if that stands out from the noise."""
        if not self.whole:
            return cause
        interval = at_one_look(
            locate(self._change_in_each_round(part), trimmed_share=0), TABLE_ERROR_RATE / tests
        )
        if interval.low <= 0 <= interval.high:
            return cause
        return replace(cause, seconds=interval.estimate, share=interval.estimate / self.whole)

    def notable(self, causes: dict[str, Cause]) -> list[Cause]:
        """Keep the causes that explain a notable share of the change.

        A part smaller than that is not even tested.
        """
        least = _LEAST_SHARE * abs(self.whole)
        parts = [part for part in causes if self.sizes.get(part, 0) >= least]
        timed = (self.timed(causes[part], part, len(parts)) for part in parts)
        large = [cause for cause in timed if (cause.share or 0) >= _LEAST_SHARE]
        return sorted(large, key=lambda cause: -(cause.share or 0))


def explain(
    compared: ComparedRow, before: CaseProfile | None, after: CaseProfile | None
) -> Explanation:
    """Return the causes of a row's change, with the one to name first at the front."""
    causes = [Cause("values", compared.note or "")] if compared.verdict == "differs" else []
    change = 0.0
    if compared.verdict in ("faster", "slower"):
        change = (compared.after or 0) - (compared.before or 0)
    gained, lost = _fallback_changes(compared)
    # A loop that went away does not explain a slowdown.
    leading, trailing = (lost, gained) if change < 0 else (gained, lost)
    if not change:
        leading, trailing = leading + trailing, []
    causes += leading
    if before and after:
        causes += _causes_in_profiles(before, after, change if before.rounds else 0.0)
        causes += _causes_in_instructions(before, after)
        trailing += _causes_in_source(before, after, change if before.traced_rounds else 0.0)
    causes = sorted(
        causes + trailing, key=lambda cause: cause.kind != "values" and not cause.is_edited
    )
    return Explanation(compared, (before, after) if before and after else None, causes)


def _fallback_changes(compared: ComparedRow) -> tuple[list[Cause], list[Cause]]:
    """Return the operators that vmap now loops over, and those that it no longer does."""
    old, new = compared.counts
    return (
        [Cause("fallback", name, (0, 1)) for name in new.fallbacks_beyond(old)],
        [Cause("fallback", name, (1, 0)) for name in old.fallbacks_beyond(new)],
    )


def _causes_in_profiles(before: CaseProfile, after: CaseProfile, change: float) -> list[Cause]:
    """Return the operators, nodes and Python functions that changed, the main one first."""
    direction = (change > 0) - (change < 0)
    owner, operators = _operator_changes(before.counted, after.counted)

    def parts_of(turn: Profiled) -> Parts:
        return _seconds_by_name(tallies_by_group(turn.profile, owner)) | {
            _OUTSIDE: turn.profile.outside_seconds
        }

    changes = _Changes(_in_pairs(before.rounds, after.rounds, parts_of), change)

    def weight(cause: Cause) -> float:
        """Return the weight to sort a cause by: its time or, without times, its count."""
        old, new = cause.counts or (0, 0)
        own = changes.estimate(cause.name) if before.rounds else new - old
        return direction * own if direction else abs(own)

    counted = [cause for cause in operators.values() if cause.is_exact]
    exact = [changes.timed(cause, cause.name, len(counted)) for cause in counted]
    exact.sort(key=lambda cause: ((cause.share or 0) > 0, weight(cause)), reverse=True)
    timed = changes.notable({n: c for n, c in operators.items() if not c.is_exact})
    timed += changes.notable({_OUTSIDE: Cause("outside", _OUTSIDE)})
    timed.sort(key=weight, reverse=True)

    first = []
    best = weight(exact[0]) if exact and (exact[0].share or 0) > 0 else 0.0
    if timed and (not best or weight(timed[0]) > _FACTOR_TO_OUTRANK_A_COUNT * best):
        first = [timed.pop(0)]
    nodes = _node_changes(before, after, direction)
    python = []
    if any(c.kind == "outside" and (c in first or (c.share or 0) > 0.5) for c in first + timed):
        functions = _Changes(_in_pairs(before.rounds, after.rounds, lambda t: t.python), change)
        python = functions.notable({n: Cause("python", n) for n in functions.sizes})
    return [*first, *exact, *nodes, *timed, *_python_causes(python, before, after, direction)]


def _causes_in_source(before: CaseProfile, after: CaseProfile, change: float) -> list[Cause]:
    """Return the project's functions that were edited or do other work, the edited ones first."""
    if not (before.traced and after.traced):
        return []
    old, new = Sources(before.traced), Sources(after.traced)
    rounds = _in_pairs(
        before.traced_rounds,
        after.traced_rounds,
        lambda turn: _seconds_by_name(old.by_function(turn.places)),
        lambda turn: _seconds_by_name(new.by_function(turn.places)),
    )
    changes, known, others = _Changes(rounds, change), [], {}
    for key in filter(None, old.runs | new.runs):
        was, now, (file, _, name) = old.totals[key], new.totals[key], key.rpartition(":")
        cause = Cause("source", name, (was.calls, now.calls), now.bytes - was.bytes, file=file)
        is_edited = old.code_of(key) != new.code_of(key)
        cause = replace(cause, line=line_that_changed(key, old, new), is_edited=is_edited)
        if is_edited or cause.is_exact or old.runs[key] != new.runs[key]:
            known.append(changes.timed(cause, key))
        else:
            others[key] = cause
    direction = (change > 0) - (change < 0)

    def order(cause: Cause) -> tuple[bool, float, int]:
        was, now = cause.counts or (0, 0)
        more = now - was
        return bool(cause.is_edited), cause.share or 0, direction * more or abs(more)

    return sorted([*known, *changes.notable(others)], key=order, reverse=True)


def python_call_totals(before: CaseProfile, after: CaseProfile) -> tuple[int, int]:
    return sum(before.python_calls.values()), sum(after.python_calls.values())


def _python_causes(
    timed: list[Cause], before: CaseProfile, after: CaseProfile, direction: int
) -> list[Cause]:
    """List the Python functions whose time changed, then those whose calls alone changed."""
    old, new = before.python_calls, after.python_calls
    was, now = python_call_totals(before, after)
    calls = {name: (old.get(name, 0), new.get(name, 0)) for name in old | new}
    changed = [name for name, both in calls.items() if both[0] != both[1]] if was != now else []
    changed.sort(key=lambda name: (direction or now - was) * (calls[name][0] - calls[name][1]))
    named = {cause.name for cause in timed}
    return [
        *(replace(cause, counts=calls.get(cause.name)) for cause in timed),
        *(Cause("python", name, calls[name]) for name in changed if name not in named),
    ]


def _seconds_by_name(tallies: dict[str, Tally]) -> dict[str, float]:
    return {name: tally.seconds for name, tally in tallies.items()}


def _calls_on_both_sides(
    old: dict[str, Tally], new: dict[str, Tally]
) -> dict[str, tuple[int, int]]:
    return {n: (old.get(n, Tally()).calls, new.get(n, Tally()).calls) for n in old | new}


def _operator_changes(
    before: Profile, after: Profile
) -> tuple[Callable[[list[str]], str], dict[str, Cause]]:
    """Attribute each path of operators to one operator, and sum the changes for each.

    One more clone is also one more copy_ and one more empty, and most of its time is theirs. So a
    changed operator answers for the changed ones that it calls.
    """
    calls = _calls_on_both_sides(tallies_by_operator(before), tallies_by_operator(after))
    changed = {name for name, (was, now) in calls.items() if was != now}

    def owner(path: list[str]) -> str:
        place = len(path) - 1
        while place and path[place] in changed and path[place - 1] in changed:
            place -= 1
        return path[place]

    old, new = tallies_by_group(before, owner), tallies_by_group(after, owner)
    causes = {}
    for name in old | new:
        was, now = old.get(name, Tally()), new.get(name, Tally())
        # Its total may have changed only within an operator that answers for that.
        counts = calls[name] if was.calls != now.calls else (calls[name][1],) * 2
        cause = Cause("operator", name, counts, now.bytes - was.bytes)
        causes[name] = (
            replace(cause, inside=_caller(before, after, name)) if cause.is_exact else cause
        )
    return owner, causes


def _caller(before: Profile, after: Profile, name: str) -> str | None:
    """Return the outermost operator around the changed calls of `name`, if there is just one."""
    callers = {
        path.partition(PATH_SEPARATOR)[0]
        for path in before.operators | after.operators
        if path.rpartition(PATH_SEPARATOR)[2] == name
        for old, new in [(side.operators.get(path, Tally()) for side in (before, after))]
        if (old.calls, old.bytes) != (new.calls, new.bytes)
    }
    return callers.pop() if len(callers) == 1 and name not in callers else None


def _node_changes(before: CaseProfile, after: CaseProfile, direction: int) -> list[Cause]:
    """Return the backward nodes whose calls changed.

    Only their counts: a node's own time is part of what lies outside the operators.
    """
    calls = _calls_on_both_sides(before.counted.nodes, after.counted.nodes)
    changed = [name for name, (was, now) in calls.items() if was != now]
    changed.sort(key=lambda name: (direction or 1) * (calls[name][0] - calls[name][1]))
    return [Cause("node", name, calls[name]) for name in changed]


def instruction_totals(before: CaseProfile, after: CaseProfile) -> tuple[int, int] | None:
    if not (before.instructions and after.instructions):
        return None
    return round(sum(before.instructions.values())), round(sum(after.instructions.values()))


def _causes_in_instructions(before: CaseProfile, after: CaseProfile) -> list[Cause]:
    was, now = instruction_totals(before, after) or (0, 0)
    if abs(now - was) <= LEAST_CHANGE_IN_INSTRUCTIONS * was:
        return []
    old, new = before.instructions or {}, after.instructions or {}
    counts = {name: (round(old.get(name, 0)), round(new.get(name, 0))) for name in old | new}
    causes = [
        Cause("instructions", name, both, share=(both[1] - both[0]) / (now - was))
        for name, both in counts.items()
        if both[0] != both[1]
    ]
    first = max(causes, key=lambda cause: cause.share or 0)
    return sorted(causes, key=lambda cause: (cause is not first, -abs(cause.share or 0)))
