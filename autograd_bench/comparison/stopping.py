"""When `ab` stops sampling a row, and how long the row's next round is."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from autograd_bench.comparison import hidden_costs, paired, pairing
from autograd_bench.engine.matches import Match
from autograd_bench.engine.schedule import Stop
from autograd_bench.engine.turns import Pace
from autograd_bench.results.records import PairedRun
from autograd_bench.stats import ratios

# A round's error is its processes' luck, which only more rounds reduce, plus the noise between
# slices, which more time does. So each side is timed for about as long as it takes to start.
_SECONDS_A_ROUND = 1.5
_LEAST_SECONDS_A_CASE = 0.075
# Loading a model and warming it up cost about as much as these.
_LEAST_CALLS = 4
_LONGEST_SECONDS_FOR_LEAST_CALLS = 4.0
_ROUNDS_BEFORE_LOOKING_FOR_STALLS = 2
_MOST_OF_THE_TIME_LEFT = 0.25


class Paired(Stop):
    """Times every row that can be compared, in every round."""

    def __init__(self, run: PairedRun, deadline: float = math.inf) -> None:
        settings = run.before.settings
        super().__init__(settings.rounds, deadline=deadline, calls=settings.calls)
        self.run = run
        self._comparable: list[Match] = []
        self.open: set[Match] = set()

    def begin(self, matches: Sequence[Match]) -> None:
        """After their checks."""
        self._comparable = [match for match in matches if pairing.may_be_timed(*match.results)]
        self.open = set(self._comparable)

    def is_open(self, match: Match) -> bool:
        return match in self.open and match.can_run

    def pace(self, match: Match, open_matches: int, seconds_left: float) -> Pace:
        seconds = max(_SECONDS_A_ROUND / open_matches, _LEAST_SECONDS_A_CASE)
        is_affordable = _LEAST_CALLS * _seconds_a_call(match) < _LONGEST_SECONDS_FOR_LEAST_CALLS
        return Pace(seconds, _LEAST_CALLS if is_affordable else 0)

    @property
    def error_rate(self) -> float:
        rows = sum(match.can_run for match in self._comparable)
        return paired.share_of_the_error_rate(self.run, rows)


class UntilDecided(Paired):
    def __init__(self, run: PairedRun, deadline: float, timeout: float) -> None:
        super().__init__(run, deadline)
        self._timeout = timeout
        self._doubted: set[Match] = set()
        self._newly_decided: list[Match] = []

    def begin(self, matches: Sequence[Match]) -> None:
        super().begin(matches)
        for match in self._comparable:
            self.observe(match)
        self._newly_decided.clear()

    def observe(self, match: Match) -> None:
        before, after = match.results
        if not (match.can_run and before.rounds) or self.calls is not None:
            return
        verdict, doubt = paired.so_far(self.run, before, after, self.error_rate)
        self._doubted.discard(match)
        if doubt and not doubt.is_final:
            self._doubted.add(match)
            return
        is_enough = verdict != "unsure" and not hidden_costs.could_miss_a_stall(after)
        if is_enough or doubt or verdict == "slower":
            self.open.discard(match)
            self._newly_decided.append(match)

    def take_newly_decided(self) -> list[Match]:
        decided, self._newly_decided = self._newly_decided, []
        return decided

    def pace(self, match: Match, open_matches: int, seconds_left: float) -> Pace:
        usual = super().pace(match, open_matches, seconds_left)
        seconds = 2 * hidden_costs.CALLS_IN_A_ROW * _seconds_a_call(match)
        is_affordable = seconds < _MOST_OF_THE_TIME_LEFT * min(seconds_left, self._timeout)
        if is_affordable and self._needs_a_long_round(match):
            return Pace(usual.seconds, hidden_costs.CALLS_IN_A_ROW)
        return usual

    def _needs_a_long_round(self, match: Match) -> bool:
        before, after = match.results
        if len(before.rounds) < _ROUNDS_BEFORE_LOOKING_FOR_STALLS:
            return False
        looks_slower = ratios.locate_ratio(before, after).centre < -math.log1p(self.run.margin)
        return match in self._doubted or (
            hidden_costs.could_miss_a_stall(after) and not looks_slower
        )


def _seconds_a_call(match: Match) -> float:
    """Of the slower side; infinite before the first round."""
    if not match.results[0].rounds:
        return math.inf
    return max(statistics.fmean(result.rounds[-1].seconds) for result in match.results)
