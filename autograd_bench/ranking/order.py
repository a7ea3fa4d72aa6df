"""From the trials of a contest to ranks, in which what cannot be told apart is tied."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from autograd_bench.ranking.records import Contest, Entry, RoundOfTrial
from autograd_bench.stats.intervals import Interval, at_one_look, locate
from autograd_bench.stats.ratios import reduce_round
from autograd_bench.stats.summary import log_time
from autograd_bench.stats.verdicts import (
    TABLE_ERROR_RATE,
    Criteria,
    Evidence,
    Timing,
    bounds,
    decide,
)

# No luck doubles a time in one round, or adds a quarter to it in each of three. So few rounds have
# next to no interval, and for such a gap this bound stands in.
_BEYOND_LUCK = math.log(2)


@dataclass(frozen=True)
class Standing:
    """One strategy's line in a ranking."""

    entry: Entry
    rank: int | None = None
    is_tied: bool = False
    seconds: float | None = None
    relative: float | None = None
    """The strategy's time divided by the quickest strategy's."""
    bounds: tuple[float, float] | None = None
    is_rough: bool = False
    """Whether it had no paired rounds."""
    calls_to_repay: int | None = None
    """The number of calls after which its compilation or set-up has paid for itself."""


@dataclass(frozen=True)
class Ranked:
    contest: Contest
    standings: list[Standing]
    """The best first, and those without a rank last."""

    @property
    def winners(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.rank == 1]

    @property
    def recommended(self) -> Standing | None:
        """The quickest strategy, preferring one that needs no compiler among equals."""
        return min(self.winners, key=lambda s: bool(s.entry.strategy.backend), default=None)

    @property
    def best_with_set_up(self) -> Standing | None:
        """The strategy that first repays its set-up, for several vectors at one point."""
        gaining = (s for s in self.standings if s.calls_to_repay and not s.rank)
        return min(gaining, key=lambda s: s.calls_to_repay or 0, default=None)

    @property
    def best_uncompiled(self) -> Standing | None:
        return next((s for s in self.standings if s.rank and not s.entry.strategy.backend), None)


class _Times:
    def __init__(self, contest: Contest, margin: float) -> None:
        self._rounds, self._margin = [_log_times(trials) for trials in contest.rounds], margin
        timed = sum(self.is_paired(entry) for entry in contest.sound)
        # Every pair counts, since the times themselves decide which pairs are compared.
        self._error_rate = TABLE_ERROR_RATE / max(1, math.comb(timed, 2))

    def is_paired(self, entry: Entry) -> bool:
        return bool(self._rounds) and all(entry in round_times for round_times in self._rounds)

    def log_time(self, entry: Entry) -> float:
        if self.is_paired(entry):
            return statistics.fmean(round_times[entry] for round_times in self._rounds)
        assert entry.estimate
        return math.log(entry.estimate)

    def _log_ratios_by_round(self, entry: Entry, other: Entry) -> list[float]:
        if self.is_paired(entry) and self.is_paired(other):
            return [round_times[entry] - round_times[other] for round_times in self._rounds]
        return [self.log_time(entry) - self.log_time(other)]

    def gap(self, entry: Entry, other: Entry) -> Interval:
        """Return the interval on the log of one strategy's time divided by another's."""
        return at_one_look(
            locate(self._log_ratios_by_round(entry, other), trimmed_share=0), self._error_rate
        )

    def is_slower(self, entry: Entry, other: Entry) -> bool:
        speedup, gaps = self.gap(other, entry), self._log_ratios_by_round(entry, other)
        if min(gaps) > _BEYOND_LUCK / len(gaps):
            speedup = Interval(speedup.estimate, min(speedup.radius, _BEYOND_LUCK / len(gaps)))
        criteria = Criteria(self._margin, self._error_rate)
        return decide(Evidence(timing=Timing(speedup)), criteria).verdict == "slower"


def _log_times(trials: Sequence[RoundOfTrial]) -> dict[Entry, float]:
    """Return each strategy's log time from its ratio to the anchor, in which drift cancels."""
    anchor = next(iter(trials[0]))
    level = log_time(trials[0][anchor])
    return {
        entry: level + reduce_round(round_, trial[anchor]).centre
        for trial in trials
        for entry, round_ in trial.items()
    }


def rank(contest: Contest, margin: float) -> Ranked:
    """Order a contest's strategies by time, with ties, and list those without a rank last."""
    times = _Times(contest, margin)
    ordered = sorted(contest.rivals, key=times.log_time)
    plain = next((entry for entry in ordered if not entry.strategy.backend), None)

    def standing(entry: Entry, place: int | None = None, is_tied: bool = False) -> Standing:
        gap, cost, repaid = times.gap(entry, ordered[0]), entry.compile_seconds, None
        cost = cost if place else entry.set_up_seconds
        if plain and cost and times.gap(plain, entry).estimate > math.log1p(margin):
            saved = math.exp(times.log_time(plain)) - math.exp(times.log_time(entry))
            repaid = math.ceil(cost / saved)
        return Standing(
            entry,
            place,
            is_tied,
            seconds=math.exp(times.log_time(entry)),
            relative=math.exp(gap.estimate),
            bounds=None if entry is ordered[0] else bounds(gap),
            is_rough=not times.is_paired(entry),
            calls_to_repay=repaid,
        )

    standings: list[Standing] = []
    for group in _ties(ordered, times):
        standings += [standing(entry, len(standings) + 1, len(group) > 1) for entry in group]
    apart = sorted((entry for entry in contest.sound if entry not in ordered), key=times.log_time)
    rest = [Standing(entry) for entry in contest.entries if entry not in contest.sound]
    return Ranked(contest, [*standings, *map(standing, apart), *rest])


def _ties(ordered: Sequence[Entry], times: _Times) -> list[list[Entry]]:
    """Group the strategies that are tied.

    A group lasts until a strategy is shown to be slower than the group's first.
    """
    groups: list[list[Entry]] = []
    for entry in ordered:
        if not groups or times.is_slower(entry, groups[-1][0]):
            groups.append([])
        groups[-1].append(entry)
    return groups


class Crossing(NamedTuple):
    earlier: Ranked
    later: Ranked
    outgoing: str


def crossings(sweep: Sequence[Ranked]) -> list[Crossing]:
    """Find the places in a sweep where another strategy takes the lead.

    Swaps within a tie do not count.
    """
    changes = []
    decided = [ranked for ranked in sweep if ranked.winners]
    leaders = _names_of_winners(decided[0]) if decided else []
    for earlier, later in pairwise(decided):
        staying = [name for name in leaders if name in _names_of_winners(later)]
        if not staying:
            changes.append(Crossing(earlier, later, leaders[0]))
        leaders = staying or _names_of_winners(later)
    return changes


def _names_of_winners(ranked: Ranked) -> list[str]:
    return [standing.entry.strategy.name for standing in ranked.winners]
