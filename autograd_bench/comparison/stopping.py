"""When `ab` stops sampling a row, and how long the row's next round is."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.comparison import hidden_costs, paired, pairing
from autograd_bench.engine.matches import Contestant, Match
from autograd_bench.engine.schedule import Stop
from autograd_bench.engine.turns import Pace
from autograd_bench.results.records import PairedRun, Result, beside
from autograd_bench.stats import ratios

# A round's error is its processes' luck, which only more rounds reduce, plus the noise between
# slices, which more time does. While rounds are few, each one also narrows the sequence a lot. So
# a side is timed for about half as long as it takes to start.
_SECONDS_A_ROUND = 0.8
_LEAST_SECONDS_A_CASE = 0.05
# The budget should have room for this many. Noise lengthens a round only so far, and a round of
# long calls shrinks to one ABBA group, since each of the first rounds narrows an interval a lot.
_ROUNDS_TO_AFFORD, _MOST_SECONDS_A_CASE = 20, 1.0
# Three ABBA groups, so that one which met a burst of page faults can be left out.
_LEAST_CALLS, _MOST_SECONDS_FOR_THEM = 6, 4.0
# A long round costs several others, and is wasted on a row that gets too few for a verdict.
_ROUNDS_BEFORE_LOOKING_FOR_STALLS = 4
# Five can give a verdict, but the sixth halves the interval, which says by how much.
_FEWEST_ROUNDS = 6
# For a long round: as a precaution, and once a row lacks nothing else for its verdict.
_SHARE_OF_THE_TIME_LEFT, _SHARE_WHEN_NEEDED = 0.25, 0.5
_SHARE_OF_THE_TIMEOUT = 0.25
# A row that needs more than this to rule out a stall lets the others go first. One that is still
# open after so many rounds may be too near the threshold ever to end.
_SHARE_OF_THE_BUDGET_TO_GO_LAST, _MOST_ROUNDS_TO_GO_FIRST = 0.2, 24


class Paired(Stop):
    """Times every row that can be compared, in every round."""

    def __init__(self, run: PairedRun, deadline: float = math.inf) -> None:
        settings = run.before.settings
        super().__init__(settings.rounds, deadline=deadline, calls=settings.calls)
        self.run = run
        self._comparable: list[tuple[Result, Result]] = []
        self.open: set[Match] = set()

    def begin(self, matches: Sequence[Match]) -> None:
        """After their checks."""
        for match in matches:
            first, *others = match.contestants
            timed = [each for each in others if pairing.may_be_timed(first.result, each.result)]
            self._comparable += [(first.result, each.result) for each in timed]
            self.open.add(match)
            self._keep(match, timed)

    def observe(self, match: Match) -> None:
        self._keep(match, [each for each in match.contestants[1:] if each.result.status == "ok"])

    def _keep(self, match: Match, challengers: Sequence[Contestant]) -> None:
        """One build that fails, or is decided, costs the others nothing."""
        if challengers:
            match.contestants = [match.contestants[0], *challengers]
        else:
            self.open.discard(match)

    def is_open(self, match: Match) -> bool:
        return match in self.open and match.can_run

    def pace(self, match: Match, open_matches: int, seconds_left: float) -> Pace:
        seconds = max(_SECONDS_A_ROUND / open_matches, _LEAST_SECONDS_A_CASE)
        return Pace(seconds, _LEAST_CALLS, _MOST_SECONDS_FOR_THEM)

    @property
    def error_rate(self) -> float:
        rows = sum(old.status == new.status == "ok" for old, new in self._comparable)
        return paired.share_of_the_error_rate(self.run, rows)


class UntilDecided(Paired):
    def __init__(self, run: PairedRun, deadline: float, timeout: float) -> None:
        super().__init__(run, deadline)
        self._timeout, self._seconds_left = timeout, math.inf
        self._budget = 0.0
        self._doubted: set[Contestant] = set()
        self._in_a_long_round: set[Match] = set()
        self._newly_decided: list[tuple[Result, Result]] = []

    def begin(self, matches: Sequence[Match]) -> None:
        super().begin(matches)
        for match in filter(self.is_open, matches):
            self.observe(match)
        self._newly_decided.clear()

    def observe(self, match: Match) -> None:
        super().observe(match)
        self._in_a_long_round.discard(match)
        if self.is_open(match) and self.calls is None:
            others = match.contestants[1:]
            self._keep(match, [each for each in others if not self._is_decided(match, each)])

    def _is_decided(self, match: Match, challenger: Contestant) -> bool:
        after = challenger.result
        if not after.rounds:
            return False
        before = beside(match.results[0], after)
        verdict, doubt = paired.verdict_so_far(self.run, before, after, self.error_rate)
        is_unproven = verdict in ("same", "faster") and hidden_costs.could_miss_a_stall(after)
        can_be_proven = is_unproven and (
            _has_had_a_long_round(after) or self._seconds_for_a_long_round(match, is_needed=True)
        )
        has_enough_rounds = len(before.rounds) >= min(_FEWEST_ROUNDS, before.last_look or math.inf)
        self._doubted.discard(challenger)
        if (not doubt.is_final) if doubt else can_be_proven:
            self._doubted.add(challenger)
        elif verdict != "unsure" and has_enough_rounds:
            self._newly_decided.append((before, after))
            return True
        return False

    def take_newly_decided(self) -> list[tuple[Result, Result]]:
        decided, self._newly_decided = self._newly_decided, []
        return decided

    def postpone(self, open_matches: Sequence[Match]) -> set[Match]:
        """If the budget runs out, it then costs one row its verdict, and not several."""
        costly = set(filter(self._is_costly_to_call_same, open_matches))
        most_rounds = min(_MOST_ROUNDS_TO_GO_FIRST, self.rounds)
        if all(m in costly or len(m.results[0].rounds) >= most_rounds for m in open_matches):
            return set()
        # Their long rounds are then due at once, in every lane.
        self._doubted.update(each for match in costly for each in match.contestants[1:])
        return costly

    def _is_costly_to_call_same(self, match: Match) -> bool:
        limit = _SHARE_OF_THE_BUDGET_TO_GO_LAST * (self._budget or math.inf)
        return all(
            len(after.rounds) >= _ROUNDS_BEFORE_LOOKING_FOR_STALLS
            and hidden_costs.seconds_to_rule_out_a_stall(after) > limit
            and ratios.looks_same(before, after, margin=self.run.margin)
            for before, after in _pairs(match)
        )

    def pace(self, match: Match, open_matches: int, seconds_left: float) -> Pace:
        usual, self._seconds_left = super().pace(match, open_matches, seconds_left), seconds_left
        is_needed = any(
            each in self._doubted and not _has_had_a_long_round(each.result)
            for each in match.contestants
        )
        if self._wants_a_long_round(match) and (
            seconds := self._seconds_for_a_long_round(match, is_needed)
        ):
            self._in_a_long_round.add(match)
            # One side may take as long as both should, since other load can stretch its calls.
            return Pace(usual.seconds, hidden_costs.CALLS_IN_A_ROW, most_seconds=seconds)
        if self.deadline == math.inf:
            return usual
        self._budget = self._budget or seconds_left
        affordable = self._budget / _ROUNDS_TO_AFFORD / open_matches / len(match.contestants)
        if not any(map(_lacks_only_calls, match.results[1:])):
            usual = replace(usual, most_seconds=min(usual.most_seconds, affordable))
        longest = min(affordable, _MOST_SECONDS_A_CASE)
        return replace(usual, precision=self._precision(match), seconds_for_precision=longest)

    def _precision(self, match: Match) -> float:
        """What a round's error has to be for a verdict in about ten rounds."""
        change = min(
            abs(ratios.locate_ratio(before, after).centre) if after.rounds else 0.0
            for before, after in _pairs(match)
        )
        return max(self.run.margin, change / 2) / 3

    def _seconds_for_a_long_round(self, match: Match, is_needed: bool) -> float | None:
        """Of two sides; None if the budget or the time limit has no room for one."""
        call = max(statistics.fmean(r.rounds[-1].seconds) for r in match.results[1:] if r.rounds)
        seconds = 2 * hidden_costs.CALLS_IN_A_ROW * call
        share = _SHARE_WHEN_NEEDED if is_needed else _SHARE_OF_THE_TIME_LEFT
        limit = min(share * self._seconds_left, _SHARE_OF_THE_TIMEOUT * self._timeout)
        return seconds if seconds * len(match.results) / 2 < limit else None

    def _wants_a_long_round(self, match: Match) -> bool:
        """So that a rare stall would show. A slower row needs no such proof."""
        is_under_way = match in self._in_a_long_round  # in another lane
        for challenger, (before, after) in zip(match.contestants[1:], _pairs(match), strict=True):
            if len(after.rounds) < _ROUNDS_BEFORE_LOOKING_FOR_STALLS:
                continue
            has_had_one = _has_had_a_long_round(after)
            looks_slower = ratios.looks_slower(before, after, margin=self.run.margin)
            if challenger in self._doubted or not (has_had_one or is_under_way or looks_slower):
                return True
        return False


def _has_had_a_long_round(result: Result) -> bool:
    return any(len(round_.seconds) >= hidden_costs.CALLS_IN_A_ROW for round_ in result.rounds)


def _lacks_only_calls(result: Result) -> bool:
    """To rule out a stall. Its rounds then keep their length, or it could never be `same`."""
    return _has_had_a_long_round(result) and hidden_costs.could_miss_a_stall(result)


def _pairs(match: Match) -> list[tuple[Result, Result]]:
    first, *others = match.results
    return [(beside(first, other), other) for other in others]
