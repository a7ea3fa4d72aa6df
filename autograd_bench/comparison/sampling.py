"""Which rows of a comparison get the next rounds: those that gain most for what they cost."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import replace

from autograd_bench.comparison import evidence, gate, needs
from autograd_bench.comparison.evidence import Pair, TurnsEvidence
from autograd_bench.comparison.needs import Costs, Need
from autograd_bench.engine.matches import Contestant, Match
from autograd_bench.engine.schedule import Capacity, Order, Policy
from autograd_bench.engine.turns import Pace
from autograd_bench.plan.case import Row
from autograd_bench.plan.validation import MOST_ROUNDS
from autograd_bench.results.records import Run
from autograd_bench.stats import ratios
from autograd_bench.stats.verdicts import Decision

# Where few rows are open, starting the processes is most of a round, so each is timed for longer.
_SECONDS_A_ROW, _SECONDS_A_ROUND = 0.25, 0.8
_SHARE_OF_THE_TIMEOUT = 0.25
# A tight budget shortens the rounds until this many parents fit in a share of it, or until halving
# them again would save little.
_PARENTS_TO_AFFORD, _SHARE_TO_PLAN, _NOTABLE_SAVING = 4, 0.8, 0.1
_LONGEST_SECONDS, _SHORTEST_SECONDS = 16.0, 0.02
# Forecasts err. So work that brings no verdict waits, unless the rest leaves this much room.
_ROOM_TO_SPARE = 3
# The budget is not used up on rows that are less likely than this to be decided within it.
_LEAST_CHANCE = 0.1


class EveryRow(Policy):
    """A policy that times every row that can be compared, in every round."""

    def __init__(self, run: Run, deadline: float = math.inf) -> None:
        settings = run.before.settings
        super().__init__(settings.rounds, deadline=deadline, calls=settings.calls)
        self.run = run
        self.open: set[Match] = set()
        self._candidates: dict[Match, list[Contestant]] = {}

    def begin(self, matches: Sequence[Match]) -> None:
        """Take on those of the matches that have had their checks."""
        for match in matches:
            if match.is_checked and match not in self._candidates:
                first, *others = match.contestants
                self._candidates[match] = [
                    each for each in others if evidence.may_be_timed(first.result, each.result)
                ]
        self.review()

    def review(self) -> None:
        for match in self._candidates:
            self.observe(match)

    def observe(self, match: Match) -> None:
        """Decide which contestants of a match go on.

        A build that fails, or is finished, leaves the match and costs the others nothing.
        """
        first = match.contestants[0]
        running = (each for each in self._candidates[match] if each.result.status == "ok")
        if staying := [each for each in running if self._needs_more_rounds(match, each)]:
            match.contestants = [first, *staying]
            self.open.add(match)
        else:
            self.open.discard(match)

    def _needs_more_rounds(self, match: Match, challenger: Contestant) -> bool:
        """Tell whether a candidate gets further rounds, as it always does under this policy."""
        return True

    def is_open(self, match: Match) -> bool:
        return match in self.open and match.can_run

    def pace(self, match: Match) -> Pace:
        return Pace(max(_SECONDS_A_ROW, _SECONDS_A_ROUND / len(self.open)))


class UntilDecided(EveryRow):
    """A policy that times each row until it has a verdict and a size, as far as the budget goes."""

    def __init__(
        self,
        run: Run,
        deadline: float,
        timeout: float,
        tolerance: float | None = None,
        rows: Collection[Row] | None = None,
    ) -> None:
        """Prepare to time a run, or these rows of it. A gate's `tolerance` has to be ruled out."""
        super().__init__(run, deadline)
        self._tolerance, self._rows = tolerance, rows
        self.is_only_for_the_gate = False
        """Whether rows that a gate has cleared get no more rounds."""
        self.evidence = TurnsEvidence(run, run.margin, rows)
        self._most_seconds_a_round = _SHARE_OF_THE_TIMEOUT * timeout
        self._needs: dict[Match, dict[Contestant, Need]] = {}
        self._decided: set[int] = set()
        """The ids of the results that have had a verdict."""
        self._newly_decided: list[tuple[Pair, Decision]] = []

    def begin(self, matches: Sequence[Match]) -> None:
        super().begin(matches)
        self._newly_decided.clear()

    def review(self) -> None:
        self.evidence = TurnsEvidence(self.run, self.run.margin, self._rows)
        super().review()

    def observe(self, match: Match) -> None:
        self._needs[match] = {}
        super().observe(match)

    def _needs_more_rounds(self, match: Match, challenger: Contestant) -> bool:
        """Tell whether a candidate goes on, and note its need or its new verdict."""
        pair = match.results[0], challenger.result
        if self.calls is not None or pair[0].status != "ok":
            return True
        decision = self.evidence.decision(*pair)
        if decision.verdict != "unsure" and id(challenger.result) not in self._decided:
            self._decided.add(id(challenger.result))
            self._newly_decided.append((pair, decision))
        if need := self.need_of(pair, decision):
            self._needs[match][challenger] = need
        return need is not None

    def need_of(self, pair: Pair, decision: Decision) -> Need | None:
        """Return what a row needs next. One that a gate has not cleared comes before the others."""
        need = needs.next_need(self.evidence, pair, decision)
        if self._tolerance is None or not gate.needs_more_time(decision, self._tolerance):
            return None if self.is_only_for_the_gate else need
        if need and (need.is_for_an_interval or need.is_for_stalls):
            return replace(need, gain=max(1, need.gain))
        return replace(need or Need([], 0), futures=[2], gain=needs.GAIN_OF_A_CHANGE)

    def take_newly_decided(self) -> list[tuple[Pair, Decision]]:
        decided, self._newly_decided = self._newly_decided, []
        return decided

    @property
    def undecided(self) -> int:
        open_needs = (each for match in self.open for each in self._needs[match])
        return sum(id(each.result) not in self._decided for each in open_needs)

    def plan(
        self, matches: Sequence[Match], capacity: Capacity, seconds_left: float
    ) -> dict[Match, Order]:
        if self.calls is not None:
            return super().plan(matches, capacity, seconds_left)
        wanted = {match: self._greatest_need(match) for match in matches}
        orders = self._affordable_orders(wanted, capacity, seconds_left)
        longest = self._most_seconds_a_round
        wanted = {
            match: need
            for match, need in wanted.items()
            if not need.is_for_stalls or orders[match].seconds_a_round <= longest
        }
        costs = {match: order.forks * order.seconds_a_round for match, order in orders.items()}
        if not (chosen := _worth_their_cost(wanted, costs, capacity, seconds_left)):
            return {}
        # A batch runs under one allocator, so the rows that need the other wait for the next.
        is_under_system = wanted[chosen[0]].is_for_the_system_allocator
        self.allocator = "system" if is_under_system else None
        chosen = [m for m in chosen if wanted[m].is_for_the_system_allocator == is_under_system]
        if chosen[0].job.workload.shares_fixtures:  # so beyond the suspects, keep their own order
            places = {match: place for place, match in enumerate(matches)}
            chosen.sort(key=lambda m: (wanted[m].gain < needs.GAIN_OF_A_CHANGE, places[m]))
        # A parent too many costs less than a further batch, which has to import torch again.
        spare = int(sum(costs[m] for m in chosen) * _ROOM_TO_SPARE < seconds_left)
        return {
            match: _over_lanes(orders[match], _parents_to_order(wanted[match], spare), capacity)
            for match in chosen
        }

    def _greatest_need(self, match: Match) -> Need:
        """Return the need of the build that has most to gain, with the gain of them all."""
        own = self._needs[match].values()
        greatest = max(own, key=lambda need: (need.is_for_an_interval, need.gain))
        return replace(greatest, gain=sum(need.gain for need in own))

    def costs_of(self, match: Match) -> Costs:
        before, after, *_ = match.results
        if after.rounds:
            return Costs.measured(self.evidence, before, after)
        return Costs.guessed(match.seconds_a_call)

    def _affordable_orders(
        self, wanted: dict[Match, Need], capacity: Capacity, seconds_left: float
    ) -> dict[Match, Order]:
        """Lay out each match's rounds, and shorten the longest while the budget is too tight."""
        costs = {match: self.costs_of(match) for match in wanted}
        had = {match: ratios.count_parents(match.results[1].rounds) for match in wanted}
        changes = sum(need.is_about_a_change for need in wanted.values())
        # Under --rounds, forks would leave too few parents.
        may_fork = capacity.can_fork and self.rounds == MOST_ROUNDS

        def order(match: Match, most: float) -> Order:
            parents = _PARENTS_TO_AFFORD - had[match]
            # A fork that has to collect the tests again costs about as much as a parent.
            forks = may_fork and not match.job.workload.shares_fixtures
            # Further parents are started for the changed rows' sake, so those make more of each.
            sharers = changes if wanted[match].is_about_a_change else len(wanted)
            start_up = capacity.start_up_seconds / sharers
            return costs[match].order(parents, start_up, self.run.margin, most, forks)

        def seconds_within(most: float) -> float:
            orders = [order(match, most) for match in wanted if had[match] < _PARENTS_TO_AFFORD]
            work = sum(each.parents * each.forks * each.seconds_a_round for each in orders)
            return capacity.seconds_for(work, max((each.parents for each in orders), default=0))

        most = trial = min(_LONGEST_SECONDS, self._most_seconds_a_round)
        seconds = seconds_within(most)
        while seconds > _SHARE_TO_PLAN * seconds_left and (trial := trial / 2) > _SHORTEST_SECONDS:
            if (fewer := seconds_within(trial)) < (1 - _NOTABLE_SAVING) * seconds:
                most, seconds = trial, fewer
        orders = {match: order(match, most) for match in wanted}
        return {
            match: costs[match].order_for_stalls(own) if wanted[match].is_for_stalls else own
            for match, own in orders.items()
        }


def _worth_their_cost(
    wanted: dict[Match, Need], costs: dict[Match, float], capacity: Capacity, seconds: float
) -> list[Match]:
    """Return the matches whose needs fit in so many seconds, given the cost of one parent of each.

    Those without an interval come first, so that none starves, and then the most gain for its cost.
    If no verdict fits, luck may still bring some, so each then counts as needing a single parent.
    """

    def parents_of(need: Need) -> float:
        return min(need.parents, capacity.lanes) if need.is_for_a_size else need.parents

    def urgency(match: Match) -> tuple[bool, float, float]:
        need, cost = wanted[match], parents_of(wanted[match]) * costs[match]
        return not need.is_for_an_interval, -need.gain / cost, cost

    chosen: list[Match] = []
    work = most_parents = 0.0
    for match in sorted(wanted, key=urgency):
        need = wanted[match]
        is_spare_work = not need.gain and chosen and wanted[chosen[0]].gain
        parents, cost = max(most_parents, parents_of(need)), parents_of(need) * costs[match]
        needed = max(capacity.seconds_for(work + cost, parents), costs[match])
        if needed * (_ROOM_TO_SPARE if is_spare_work else 1) <= seconds:
            chosen.append(match)
            work, most_parents = work + cost, parents
    brings_a_verdict = any(not wanted[match].is_for_a_size for match in chosen)
    if brings_a_verdict or all(need.parents == 1 for need in wanted.values()):
        return chosen
    one_parent = {
        match: replace(need, futures=[1], gain=need.gain / parents_of(need))
        for match, need in wanted.items()
        if need.gain and not need.is_for_stalls and _may_gain(need, costs[match], capacity, seconds)
    }
    return _worth_their_cost(one_parent, costs, capacity, seconds)


def _may_gain(need: Need, cost: float, capacity: Capacity, seconds: float) -> bool:
    """Tell whether so many seconds could meet a need with luck, or narrow a vague interval."""
    if len(need.futures) == 1 or need.is_vague:
        return True
    parents = sorted(need.futures)[int(_LEAST_CHANCE * len(need.futures))]
    return capacity.seconds_for(parents * cost, parents) <= seconds


def _parents_to_order(need: Need, spare: int) -> int:
    """Return the parents that meet a need in three futures of four, or a spare one more."""
    if len(need.futures) > 1:
        return math.ceil(statistics.quantiles(need.futures)[-1])
    return math.ceil(need.parents) + spare * (not need.is_for_stalls)


def _over_lanes(order: Order, parents: int, capacity: Capacity) -> Order:
    """Return an order for these parents, or for the same rounds under one parent in each lane."""
    rounds = parents * order.forks
    parents = max(parents, min(rounds, capacity.lanes))
    return order._replace(parents=parents, forks=math.ceil(rounds / parents))
