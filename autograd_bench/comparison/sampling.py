"""Which rows of a comparison get the next rounds: first a verdict for each, then precision."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from autograd_bench.comparison import evidence, needs
from autograd_bench.comparison.evidence import Pair, TurnsEvidence
from autograd_bench.comparison.gate import Gate
from autograd_bench.comparison.needs import Costs, Goal, Shortfall
from autograd_bench.engine.schedule import Capacity, Order, Policy
from autograd_bench.engine.trials import Trial, Variant
from autograd_bench.engine.turns import Pace
from autograd_bench.plan.case import Row
from autograd_bench.plan.validation import MOST_ROUNDS
from autograd_bench.results.records import Run
from autograd_bench.stats.intervals import LOOKS, Interval, next_look
from autograd_bench.stats.verdicts import Decision

# Where few rows are open, starting the processes is most of a round, so each is timed for longer.
_SECONDS_A_ROW, _SECONDS_A_ROUND = 0.25, 0.8
_SHARE_OF_THE_TIMEOUT = 0.25
# A tight budget shortens the rounds until the first look fits in a share of it, or until halving
# them again would save little.
_SHARE_TO_PLAN, _NOTABLE_SAVING = 0.6, 0.1
_LONGEST_SECONDS, _SHORTEST_SECONDS = 16.0, 0.02


class EveryRow(Policy):
    """A policy that times every row that can be compared, in every round."""

    def __init__(self, run: Run, deadline: float = math.inf) -> None:
        settings = run.before.settings
        super().__init__(settings.rounds, deadline=deadline, calls=settings.calls)
        self.run = run
        self.open: set[Trial] = set()
        self._candidates: dict[Trial, list[Variant]] = {}

    def begin(self, trials: Sequence[Trial]) -> None:
        """Take on those of the trials that have had their checks."""
        for trial in trials:
            if trial.is_checked and trial not in self._candidates:
                first, *others = trial.variants
                self._candidates[trial] = [
                    each for each in others if evidence.may_be_timed(first.result, each.result)
                ]
        self.review()

    def review(self) -> None:
        for trial in self._candidates:
            self.observe(trial)

    def observe(self, trial: Trial) -> None:
        """Decide which variants of a trial go on.

        A build that fails, or is finished, leaves the trial and costs the others nothing.
        """
        first = trial.variants[0]
        running = (each for each in self._candidates[trial] if each.result.status == "ok")
        if staying := [each for each in running if self._needs_more_rounds(trial, each)]:
            trial.variants = [first, *staying]
            self.open.add(trial)
        else:
            self.open.discard(trial)

    def _needs_more_rounds(self, trial: Trial, candidate: Variant) -> bool:
        """Tell whether a candidate gets further rounds, as it always does under this policy."""
        return True

    def is_open(self, trial: Trial) -> bool:
        return trial in self.open and trial.can_run

    def pace(self, trial: Trial) -> Pace:
        return Pace(max(_SECONDS_A_ROW, _SECONDS_A_ROUND / len(self.open)))


class UntilDecided(EveryRow):
    """A policy that times each row until it has a verdict and a size, as far as the budget goes."""

    def __init__(
        self,
        run: Run,
        deadline: float,
        timeout: float,
        gate: Gate | None = None,
        rows: Collection[Row] | None = None,
        saved_times: Mapping[Row, Interval] | None = None,
    ) -> None:
        """Prepare to time a run, or these rows of it."""
        super().__init__(run, deadline)
        self._gate, self._rows, self._saved_times = gate or Gate(), rows, saved_times
        self.is_only_for_the_gate = False
        """Whether rows that the gate has cleared get no more rounds."""
        self.evidence = TurnsEvidence(run, run.margin, rows, saved_times)
        self._most_seconds_a_round = _SHARE_OF_THE_TIMEOUT * timeout
        self._lacking: dict[Trial, dict[Variant, Shortfall]] = {}
        self._decided: set[Variant] = set()
        """The candidates that have had a verdict."""
        self._newly_decided: list[tuple[Pair, Decision]] = []

    def begin(self, trials: Sequence[Trial]) -> None:
        super().begin(trials)
        self._newly_decided.clear()

    def review(self) -> None:
        self.evidence = TurnsEvidence(self.run, self.run.margin, self._rows, self._saved_times)
        super().review()

    def observe(self, trial: Trial) -> None:
        self._lacking[trial] = {}
        super().observe(trial)

    def _needs_more_rounds(self, trial: Trial, candidate: Variant) -> bool:
        """Tell whether a candidate goes on, and note what it lacks, or its new verdict."""
        pair = trial.results[0], candidate.result
        if self.calls is not None or pair[0].status != "ok":
            return True
        decision = self.evidence.decision(*pair)
        if decision.verdict != "unsure" and candidate not in self._decided:
            self._decided.add(candidate)
            self._newly_decided.append((pair, decision))
        if lacking := self.shortfall(pair, decision):
            self._lacking[trial][candidate] = lacking
        return lacking is not None

    def shortfall(self, pair: Pair, decision: Decision) -> Shortfall | None:
        """Return what a row lacks. One that a gate has not cleared comes before the others."""
        lacking = needs.shortfall(self.evidence, pair, decision)
        if not self._gate.waits_for(decision):
            return None if self.is_only_for_the_gate else lacking
        if lacking and lacking.goal is Goal.INTERVAL:
            return lacking
        parents = next_look(had := needs.parents_of(pair)) - had
        lacking = lacking or Shortfall(Goal.VERDICT, parents)
        return lacking._replace(
            goal=Goal.VERDICT, parents=min(parents, lacking.parents), may_have_changed=True
        )

    def take_newly_decided(self) -> list[tuple[Pair, Decision]]:
        decided, self._newly_decided = self._newly_decided, []
        return decided

    @property
    def undecided(self) -> int:
        return sum(len(self._lacking[trial].keys() - self._decided) for trial in self.open)

    def plan(
        self, trials: Sequence[Trial], capacity: Capacity, seconds_left: float
    ) -> dict[Trial, Order]:
        """Order the rows by their goals, and then by cost, and take those that the time allows."""
        if self.calls is not None:
            return super().plan(trials, capacity, seconds_left)
        wanted = {trial: min(self._lacking[trial].values()) for trial in trials}
        orders = self._affordable_orders(wanted, capacity, seconds_left)

        def urgency(trial: Trial) -> tuple[Goal, bool, float]:
            lacking, cost = wanted[trial], wanted[trial].parents * orders[trial].seconds_a_parent
            # Tests keep their own order, in which they share their fixtures.
            return (
                lacking.goal,
                not lacking.may_have_changed,
                cost * (not trial.job.workload.shares_fixtures),
            )

        chosen: dict[Trial, Order] = {}
        work = 0.0
        for trial in sorted(trials, key=urgency):
            lacking, order, had = wanted[trial], orders[trial], needs.parents_of(_pair(trial))
            if lacking.goal > Goal.INTERVAL and not lacking.needs_long_rounds:
                if had + lacking.parents >= LOOKS[-1] > 3 * had and had >= LOOKS[3]:
                    continue  # no number of parents is expected to decide it
                most = max(next_look(had) - had, capacity.lanes // len(trials))
                order = order._replace(parents=min(order.parents, most))
            elif lacking.goal is Goal.STALLS and order.seconds_a_round > self._most_seconds_a_round:
                continue
            # Lanes would rather use their live parents than start more, so less urgent work waits.
            is_enough = sum(each.parents for each in chosen.values()) >= capacity.lanes
            if is_enough and lacking.goal > wanted[next(iter(chosen))].goal:
                break
            cost = order.parents * order.seconds_a_parent
            if max((work + cost) / capacity.lanes, order.seconds_a_parent) <= seconds_left:
                chosen[trial], work = order, work + cost
        return chosen

    def _affordable_orders(
        self, wanted: dict[Trial, Shortfall], capacity: Capacity, seconds_left: float
    ) -> dict[Trial, Order]:
        """Lay out each trial's rounds, and shorten the first look's while the budget is too tight.

        Later rounds keep their length. Short ones would use up a look, and decide nothing.
        """
        costs = {trial: Costs(self.evidence, *_pair(trial)) for trial in wanted}
        # Under --rounds, forks would leave too few parents.
        may_fork = capacity.can_fork and self.rounds == MOST_ROUNDS
        start_up = capacity.start_up_seconds * capacity.lanes / max(len(wanted), capacity.lanes)

        longest = min(_LONGEST_SECONDS, self._most_seconds_a_round)

        def order(trial: Trial, most: float) -> Order:
            most = most if wanted[trial].goal is Goal.INTERVAL else min(longest, seconds_left / 4)
            # A fork that has to collect the tests again costs about as much as a parent.
            forks = may_fork and not trial.job.workload.shares_fixtures
            return costs[trial].order(wanted[trial], start_up, self.run.margin, most, forks)

        def seconds_within(most: float) -> float:
            due = [order(trial, most) for trial in wanted if wanted[trial].goal is Goal.INTERVAL]
            work = sum(each.parents * each.seconds_a_parent for each in due)
            return capacity.seconds_for(work, max((each.parents for each in due), default=0))

        most = shorter = longest
        seconds = seconds_within(most)
        while seconds > _SHARE_TO_PLAN * seconds_left and shorter / 2 > _SHORTEST_SECONDS:
            if (fewer := seconds_within(shorter := shorter / 2)) < (1 - _NOTABLE_SAVING) * seconds:
                most, seconds = shorter, fewer
        return {trial: order(trial, most) for trial in wanted}


def _pair(trial: Trial) -> Pair:
    return trial.results[0], trial.results[1]
