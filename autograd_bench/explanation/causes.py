"""What changed inside a case between two builds, and how much of the change in time it explains.

A count that changed is a fact. A time is a cause only when the whole case is faster or slower, and
the part's own interval, over rounds of fresh workers, excludes zero. A profiler distorts times, so
only a part's share is taken from it, and its seconds are that share of the real change.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from autograd_bench.comparison.records import ComparedRow
from autograd_bench.engine import instructions
from autograd_bench.engine.callgrind import Cost
from autograd_bench.explanation.breakdown import tallies_by_group, tallies_by_operator
from autograd_bench.explanation.records import CaseProfile, CompiledEdits
from autograd_bench.explanation.sources import Sources, line_that_changed
from autograd_bench.output.counts import native_name
from autograd_bench.results.profiles import PATH_SEPARATOR, Tally
from autograd_bench.stats.intervals import at_one_look, locate
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, Reason

Kind = Literal[
    "values",
    "fallback",
    "operator",
    "node",
    "outside",
    "python",
    "instructions",
    "source",
    "kernel",
]
Turn = TypeVar("Turn")
Tallies = Mapping[str, Tally]

# A part below this share of the change is not worth a reader's time.
_LEAST_SHARE = 0.1
# An added call also costs dispatch and Python, which are booked as outside the operators. So a
# count leads, unless a mere time explains this many times as much.
_FACTOR_TO_OUTRANK_A_COUNT = 8
# Counts of one build repeat well within this share.
_LEAST_CHANGE_IN_INSTRUCTIONS = 0.003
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
    """Its part of the change in a call's time; None when that is within the noise."""
    share: float | None = None
    """The fraction of the whole change that it accounts for, from 0 to 1."""
    file: str | None = None
    line: int | None = None
    edit: Literal["edited", "added", "removed"] | None = None

    @property
    def more_calls(self) -> int:
        return self.counts[1] - self.counts[0] if self.counts else 0

    @property
    def is_exact(self) -> bool:
        """Whether a count changed, which has no noise."""
        return bool(self.bytes or self.more_calls)


@dataclass(frozen=True)
class Explanation:
    compared: ComparedRow
    profiles: tuple[CaseProfile, CaseProfile] | None
    causes: list[Cause]
    """The one to name first, and then the others of each kind, largest first."""
    way_to_tell: str | None = None

    @property
    def is_in_compiled_code(self) -> bool:
        """Whether it changed, and nothing in Python, a formula or on a GPU accounts for that."""
        kind = self.causes[0].kind if self.causes else "outside"
        is_named = any(cause.edit or cause.kind == "instructions" for cause in self.causes)
        return (
            bool(self.compared.size) and not is_named and kind in ("operator", "outside", "values")
        )


def explain(
    compared: ComparedRow,
    before: CaseProfile | None,
    after: CaseProfile | None,
    edits: CompiledEdits | None = None,
) -> Explanation:
    """Return the causes of a row's change, with the one to name first at the front."""
    edits, (old, new) = edits or CompiledEdits(), compared.counts
    is_decided = compared.verdict in ("faster", "slower")
    change = ((compared.after or 0) - (compared.before or 0)) * is_decided
    loops = [Cause("fallback", name, (0, 1)) for name in new.fallbacks_beyond(old)]
    loops += [Cause("fallback", name, (1, 0)) for name in old.fallbacks_beyond(new)]
    causes = [Cause("values", compared.note or "")] if compared.verdict == "differs" else []
    # A loop that went away does not explain a slowdown.
    causes += [loop for loop in loops if loop.more_calls * change >= 0]
    if before and after:
        causes += _in_profiles(compared, before, after, change, edits)
        causes += _in_source(before, after, change)
    causes += [loop for loop in loops if loop not in causes]
    causes.sort(key=lambda c: (c.kind != "values", c.edit != "edited", c.edit is None))
    both = (before, after) if before and after else None
    return Explanation(compared, both, causes, edits.way_to_tell)


def _changes(kind: Kind, old: Tallies, new: Tallies) -> dict[str, Cause]:
    pairs = {name: (old.get(name, Tally()), new.get(name, Tally())) for name in {**old, **new}}
    return {n: Cause(kind, n, (a.calls, b.calls), b.bytes - a.bytes) for n, (a, b) in pairs.items()}


def _with_shares(
    causes: Mapping[str, Cause],
    rounds: Sequence[Sequence[Sequence[Turn]]],
    parts_of: Callable[[int, Turn], Tallies],
    change: float,
) -> list[Cause]:
    """Give each cause its share of a change, from both sides' turns, and keep those that matter."""
    by_round = [
        [(parts_of(0, old), parts_of(1, new)) for old, new in zip(*turns, strict=True)]
        for turns in zip(*rounds, strict=True)
    ]
    names = {name for turns in by_round for pair in turns for side in pair for name in side}

    def gaps(name: str) -> list[float]:
        """Return a part's change in each round, as a multiple of the real change."""
        return [
            statistics.median(
                b.get(name, Tally()).seconds - a.get(name, Tally()).seconds for a, b in turns
            )
            / change
            for turns in by_round
        ]

    parts = {name: locate(gaps(name), trimmed_share=0) for name in names if change}
    # By chance the profiles may show too little of the change, which would inflate each share.
    whole = max(1.0, sum(part.centre for part in parts.values()))
    tested = [
        name
        for name, cause in causes.items()
        if name in parts and (cause.is_exact or parts[name].centre >= _LEAST_SHARE * whole / 2)
    ]
    error_rate = TABLE_ERROR_RATE / max(len(tested), min(len(parts), round(1 / _LEAST_SHARE)), 1)
    sure = {n: parts[n].centre for n in tested if at_one_look(parts[n], error_rate).low > 0}
    whole = max(whole, sum(sure.values()))
    timed = (
        replace(c, share=sure[n] / whole, seconds=change * sure[n] / whole) if n in sure else c
        for n, c in causes.items()
    )
    kept = [c for c in timed if c.is_exact or c.edit or (c.share or 0) >= _LEAST_SHARE]
    direction = (change > 0) - (change < 0)
    return sorted(
        kept, key=lambda c: (-(c.share or 0), -(direction * c.more_calls or abs(c.more_calls)))
    )


def _in_profiles(
    compared: ComparedRow,
    before: CaseProfile,
    after: CaseProfile,
    change: float,
    edits: CompiledEdits,
) -> Iterator[Cause]:
    """Yield the operators, kernels, nodes and functions that changed, the main one first."""
    old, new, rounds = before.counted, after.counted, (before.rounds, after.rounds)
    for name in edits.formulas:
        if f"aten::{name}" in tallies_by_operator(new):
            yield Cause("source", f"the formula of {name}", file="derivatives.yaml", edit="edited")
    was, now = compared.gpu_seconds
    on_gpu = now - was if was and now and (change or compared.reason is Reason.GPU_TIME) else 0
    launched = _changes("kernel", old.kernels, new.kernels)
    kernels = _with_shares(launched, rounds, lambda _, turn: turn.profile.kernels, on_gpu)
    is_the_gpus = bool(on_gpu) and (not change or on_gpu / change > 0.5)
    yield from kernels if is_the_gpus else ()

    operators = _in_operators(before, after, change)
    by_name = (
        {name: Tally(n) for name, n in side.python_calls.items()} for side in (before, after)
    )
    python = _with_shares(
        {n: c for n, c in _changes("python", *by_name).items() if not n.startswith("<")},
        rounds,
        lambda _, turn: {name: Tally(seconds=seconds) for name, seconds in turn.python.items()},
        change,
    )
    native = _in_instructions(before, after, edits)
    first = operators[0] if operators else None
    if not first or first.kind == "outside":  # then Python or other C++ has the time
        is_pythons = bool(python and (python[0].share or not (first or native)))
        yield from [*python, *native, *operators] if is_pythons else [*native, *operators, *python]
    else:  # added operators bring their own Python
        yield from [*operators, *native] if first.is_exact else [*native, *operators]
    yield from (node for node in _changes("node", old.nodes, new.nodes).values() if node.is_exact)
    yield from () if is_the_gpus else kernels


def _in_operators(before: CaseProfile, after: CaseProfile, change: float) -> list[Cause]:
    """Return the operators that changed, and the time outside them, the main one first.

    One more clone is also one more copy_ and one more empty, and most of its time is theirs. So a
    changed operator answers for the changed ones that it calls.
    """
    old, new = before.counted, after.counted
    totals = _changes("operator", tallies_by_operator(old), tallies_by_operator(new))
    paths = [p for p, c in _changes("operator", old.operators, new.operators).items() if c.is_exact]

    def owner(path: list[str]) -> str:
        while len(path) > 1 and all(n in totals and totals[n].more_calls for n in path[-2:]):
            path = path[:-1]
        return path[-1]

    causes = _changes("operator", tallies_by_group(old, owner), tallies_by_group(new, owner))
    for name, cause in causes.items():
        own = (path.split(PATH_SEPARATOR) for path in paths)
        callers = {path[0] for path in own if path[-1] == name}
        inside = callers.pop() if len(callers) == 1 and name not in callers else None
        counts = totals[name].counts if cause.more_calls else cause.counts
        causes[name] = replace(cause, counts=counts, inside=inside)
    found = _with_shares(
        causes | {_OUTSIDE: Cause("outside", _OUTSIDE)},
        (before.rounds, after.rounds),
        lambda _, turn: (
            tallies_by_group(turn.profile, owner)
            | {_OUTSIDE: Tally(seconds=turn.profile.outside_seconds)}
        ),
        change,
    )
    return sorted(found, key=lambda c: -(c.share or 0) * _FACTOR_TO_OUTRANK_A_COUNT**c.is_exact)


def _in_source(before: CaseProfile, after: CaseProfile, change: float) -> list[Cause]:
    """Return the project's functions that were edited, or that do other work."""
    if not (before.traced and after.traced):
        return []
    sides = old, new = Sources(before.traced), Sources(after.traced)
    causes = _changes("source", old.totals, new.totals)
    for key in filter(None, old.runs | new.runs):
        (file, _, name), was, now = key.rpartition(":"), old.code_of(key), new.code_of(key)
        cause = replace(causes.get(key, Cause("source", key)), name=name, file=file)
        if was != now:
            # A function that ran on one side alone may exist on both, in a file that was not read.
            edit = "removed" if new.lacks(key) else "added" if old.lacks(key) else "edited"
            cause = replace(cause, edit=edit if (was and now) or edit != "edited" else None)  # type: ignore[arg-type]
        causes[key] = replace(cause, line=line_that_changed(key, old, new))
    causes.pop("", None)
    rounds = before.traced_rounds, after.traced_rounds
    return _with_shares(causes, rounds, lambda i, turn: sides[i].by_function(turn.places), change)


def _in_instructions(before: CaseProfile, after: CaseProfile, edits: CompiledEdits) -> list[Cause]:
    """Return the edited C++ functions that ran, or else the one that the change comes from."""
    if not ((old := before.instructions) and (new := after.instructions)):
        return []
    was, now = instructions.total(old), instructions.total(new)
    change = (now - was) * (abs(now - was) > _LEAST_CHANGE_IN_INSTRUCTIONS * was)
    edited, likely = [], []
    for symbol in old | new:
        first, second, name = old.get(symbol, Cost()), new.get(symbol, Cost()), native_name(symbol)
        share = min(1.0, max(0.0, (second.inclusive - first.inclusive) / change)) if change else 0.0
        counts = round(first.inclusive), round(second.inclusive)
        cause = Cause("instructions", name, counts, share=share or None)
        if file := edits.functions.get(name.rpartition("::")[2].rpartition(" ")[2]):
            edit = "edited" if all(counts) else "added" if counts[1] else "removed"
            edited.append(replace(cause, file=file, edit=edit))  # type: ignore[arg-type]
        # What an edit calls runs more often, and what calls it includes more than it does.
        elif share > 0.5 and all(counts) and round(first.calls) == round(second.calls):
            likely.append(cause)
    edited.sort(key=lambda cause: -(cause.share or 0))
    return edited or sorted(likely, key=lambda cause: cause.counts or (0, 0))[:1]
