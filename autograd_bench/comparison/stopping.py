"""Which rows of a comparison get the next rounds: those that gain most for what they cost."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.comparison import hidden_costs, needs, pairing
from autograd_bench.comparison.evidence import Evidence, Pair
from autograd_bench.comparison.needs import Need
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Contestant, Match
from autograd_bench.engine.schedule import Capacity, Policy
from autograd_bench.engine.turns import Pace
from autograd_bench.results.records import Run, with_shared_rounds

# A round's error is its processes' luck, which only more rounds reduce, plus the noise between
# slices, which more time does. The two cost about the same when a row is timed for this long; or
# longer where so few rows are open that starting the processes is most of a round.
_SECONDS_A_ROW, _SECONDS_A_ROUND = 0.25, 0.8
# A tight budget shortens the rounds, so that it has room for this many.
_ROUNDS_TO_AFFORD, _LEAST_SECONDS_A_ROW = 10, 0.01
_SHARE_OF_THE_TIMEOUT = 0.25
# Without an interval a gate could neither pass nor fail, so it gets these whatever the budget.
_ROUNDS_FOR_A_GATE = 5
# Without a gate, the first round may overrun the budget by the larger of the budget and this.
_LEAST_SECONDS_OF_GRACE = 20
# Forecasts err. So work that brings no verdict waits, unless the rest leaves this much room.
_ROOM_TO_SPARE = 3


class Paired(Policy):
    """A policy that times every row that can be compared, in every round."""

    def __init__(self, run: Run, deadline: float = math.inf) -> None:
        settings = run.before.settings
        super().__init__(settings.rounds, deadline=deadline, calls=settings.calls)
        self.run = run
        self.open: set[Match] = set()
        self._candidates: dict[Match, list[Contestant]] = {}

    def begin(self, matches: Sequence[Match]) -> None:
        """Take on the matches, which have had their checks."""
        for match in matches:
            first, *others = match.contestants
            self._candidates[match] = [
                each for each in others if pairing.may_be_timed(first.result, each.result)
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


class UntilDecided(Paired):
    """A policy that times each row until it has a verdict, as far as the budget goes."""

    def __init__(
        self, run: Run, deadline: float, timeout: float, is_for_a_gate: bool = False
    ) -> None:
        super().__init__(run, deadline)
        self.fewest_rounds = _ROUNDS_FOR_A_GATE if is_for_a_gate else 1
        self._twins: dict[Interpreter, Interpreter] = {}
        self.evidence = Evidence(run, run.margin)
        self._most_seconds_a_round = _SHARE_OF_THE_TIMEOUT * timeout
        self._affordable_seconds: float | None = None
        self._needs: dict[Match, dict[Contestant, Need]] = {}
        self._looking_for_stalls: set[Match] = set()
        """The matches whose long rounds the current batch has budgeted for."""
        self._decided: set[int] = set()
        self._undecided: set[int] = set()
        """The ids of the results that further rounds could still give a verdict."""
        self._newly_decided: list[Pair] = []

    def begin(self, matches: Sequence[Match]) -> None:
        for match in matches:
            if match.results[0].allocator:
                match.contestants = list(map(self._under_the_system_allocator, match.contestants))
        super().begin(matches)
        self._newly_decided.clear()

    def _under_the_system_allocator(self, contestant: Contestant) -> Contestant:
        own = contestant.interpreter
        twin = self._twins.setdefault(own, replace(own, has_the_system_allocator=True))
        return replace(contestant, interpreter=twin)

    def _start_again_under_the_system_allocator(self, match: Match) -> None:
        everyone = [match.contestants[0], *self._candidates[match]]
        for contestant in everyone:
            contestant.result.rounds.clear()
            contestant.result.allocator = "system"
        first, *self._candidates[match] = map(self._under_the_system_allocator, everyone)
        match.contestants = [first]
        self.observe(match)

    def review(self) -> None:
        self.evidence = Evidence(self.run, self.run.margin)
        super().review()

    def observe(self, match: Match) -> None:
        self._needs[match] = {}
        self._undecided -= {id(each.result) for each in self._candidates[match]}
        super().observe(match)

    def _needs_more_rounds(self, match: Match, challenger: Contestant) -> bool:
        """Tell whether a candidate goes on, and note its need or its new verdict."""
        if self.calls is not None or match.results[0].status != "ok":
            return True
        pair = with_shared_rounds(match.results[0], challenger.result), challenger.result
        need = needs.next_need(self.evidence, *pair)
        if need and need.is_for_stalls and need.seconds_a_round > self._most_seconds_a_round:
            need = None
        if need:
            self._needs[match][challenger] = need
        if need and need.gain:
            self._undecided.add(id(challenger.result))
        elif id(challenger.result) not in self._decided:
            self._decided.add(id(challenger.result))
            self._newly_decided.append(pair)
        return need is not None

    def take_newly_decided(self) -> list[Pair]:
        decided, self._newly_decided = self._newly_decided, []
        return decided

    @property
    def undecided(self) -> int:
        return len(self._undecided)

    def rounds_to_play(
        self, matches: Sequence[Match], capacity: Capacity, seconds_left: float
    ) -> dict[Match, int]:
        """Choose the next batch. A row that needs the system's allocator starts again."""
        if self.calls is not None:
            return super().rounds_to_play(matches, capacity, seconds_left)
        if self._affordable_seconds is None:
            sides = sum(len(match.contestants) for match in matches)
            self._affordable_seconds = seconds_left * capacity.lanes / sides / _ROUNDS_TO_AFFORD
        wanted = {match: self._need_of(match) for match in matches}
        chosen = _worth_their_cost(wanted, capacity, seconds_left)
        for match in chosen:
            if any(need.is_for_the_system_allocator for need in self._needs[match].values()):
                self._start_again_under_the_system_allocator(match)
        # A batch runs under one allocator, so the rows that need the other wait for the next.
        chosen = [m for m in chosen if m.results[0].allocator == chosen[0].results[0].allocator]
        self._looking_for_stalls = {match for match in chosen if wanted[match].is_for_stalls}
        # A round too many costs less than a further batch, which has to import torch again.
        return {match: math.ceil(_upper_quartile(wanted[match].futures)) for match in chosen}

    def _need_of(self, match: Match) -> Need:
        """Return the need of the build that has most to gain, with the gain of them all."""
        own = self._needs[match].values()
        return replace(max(own, key=lambda need: need.gain), gain=sum(need.gain for need in own))

    def last_moment(self, started: float) -> float:
        if self.fewest_rounds > 1:
            return math.inf
        return max(self.deadline, started) + max(self.deadline - started, _LEAST_SECONDS_OF_GRACE)

    def pace(self, match: Match) -> Pace:
        seconds = super().pace(match).seconds
        if self.calls is not None:
            return Pace(seconds)
        seconds = min(seconds, max(self._affordable_seconds or 0, _LEAST_SECONDS_A_ROW))
        if match in self._looking_for_stalls:
            return Pace(seconds, hidden_costs.CALLS_IN_A_ROW, self._most_seconds_a_round)
        return Pace(seconds)


def _worth_their_cost(wanted: dict[Match, Need], capacity: Capacity, seconds: float) -> list[Match]:
    """Return the matches whose needs fit in so many seconds, the most gain for its cost first.

    If none fits, luck may still decide some, so each then counts as needing a single round.
    """

    def cost(match: Match) -> float:
        return wanted[match].rounds * wanted[match].seconds_a_round

    in_order = sorted(wanted, key=lambda m: (-wanted[m].gain / (cost(m) or 1e-9), cost(m)))
    chosen: list[Match] = []
    work = most_rounds = 0.0
    for match in in_order:
        is_spare_work = not wanted[match].gain and chosen and wanted[chosen[0]].gain
        rounds = max(most_rounds, wanted[match].rounds)
        needed = capacity.seconds_for(work + cost(match), rounds)
        if needed * (_ROOM_TO_SPARE if is_spare_work else 1) <= seconds:
            chosen.append(match)
            work, most_rounds = work + cost(match), rounds
    if chosen or all(need.rounds == 1 for need in wanted.values()):
        return chosen
    one_round = {
        match: replace(need, futures=[1], gain=need.gain / need.rounds)
        for match, need in wanted.items()
        if need.gain and not need.is_for_stalls
    }
    return _worth_their_cost(one_round, capacity, seconds)


def _upper_quartile(values: Sequence[float]) -> float:
    return statistics.quantiles(values)[-1] if len(values) > 1 else values[0]
