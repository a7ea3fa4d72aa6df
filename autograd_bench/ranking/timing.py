"""The timed rounds of `rank`, as trials for the engine.

The uncompiled strategies share a worker. Each compiled one has its own, and takes turns with the
best uncompiled one, the anchor, through which all can be compared.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from autograd_bench.engine import schedule
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.progress import Listener
from autograd_bench.engine.schedule import Policy
from autograd_bench.engine.trials import Trial, Variant
from autograd_bench.engine.turns import Pace
from autograd_bench.ranking.records import Contest, Entry
from autograd_bench.results.records import Result, Round

# A strategy this far behind the anchor gets no rounds, unless they cost next to nothing.
_HOPELESS_FACTOR, _NEGLIGIBLE_SECONDS = 3, 0.002
_SECONDS_A_STRATEGY, _LEAST_SECONDS_A_MATCH = 0.012, 0.07
# Of a call, or of a set-up that every round pays again.
_LONG_SECONDS = 0.05


@dataclass
class _UntilOneFails(Policy):
    """The times themselves never decide the number of rounds, which would bend the intervals."""

    has_failed: bool = False
    spares_first_call: bool = True

    def is_open(self, trial: Trial) -> bool:
        return not self.has_failed

    def observe(self, trial: Trial) -> None:
        self.has_failed |= not trial.can_run

    def pace(self, trial: Trial) -> Pace:
        seconds = max(_SECONDS_A_STRATEGY, _LEAST_SECONDS_A_MATCH / len(trial.variants))
        return Pace(seconds, spares_first_call=self.spares_first_call)


def time_strategies(pool: Pool, contest: Contest, limits: Policy, listener: Listener) -> None:
    """Time the strategies in rounds.

    When a strategy fails, the others go on without it, perhaps with another anchor.
    """
    while (field := contenders(contest)) and (done := len(contest.rounds)) < limits.rounds:
        plain = [entry for entry in field if not entry.strategy.backend]
        groups = [plain, *([field[0], entry] for entry in field[len(plain) :])]
        trials = [Trial(contest.job, [_variant(contest, e) for e in group]) for group in groups]
        fewest = max(0, limits.fewest_rounds - done)
        policy = _UntilOneFails(limits.rounds - done, limits.deadline, fewest)
        policy.renews_parents = compiles = len(groups) > 1
        policy.spares_first_call = compiles or (field[0].estimate or 0) < _LONG_SECONDS
        try:
            schedule.run_rounds(pool, trials, policy, listener)
        finally:
            _collect(contest, groups, trials)
        if not policy.has_failed:
            return


def contenders(contest: Contest) -> list[Entry]:
    """List the strategies to time, with the anchor first and the compiled ones last.

    None without an anchor.
    """
    rivals = contest.rivals
    estimates = {
        entry: entry.estimate
        for entry in contest.sound
        if entry.estimate and (entry in rivals or (entry.set_up_seconds or 0) < _LONG_SECONDS)
    }
    ordered = sorted(
        estimates, key=lambda e: (bool(e.strategy.backend), e not in rivals, estimates[e])
    )
    if ordered and ordered[0].strategy.backend:
        return []
    return [
        entry
        for entry in ordered
        if estimates[entry] < _HOPELESS_FACTOR * estimates[ordered[0]]
        or (estimates[entry] < _NEGLIGIBLE_SECONDS and not entry.strategy.backend)
    ]


def _variant(contest: Contest, entry: Entry) -> Variant:
    case = replace(contest.job.cases[0], api=entry.strategy.api)
    return Variant(entry.interpreter, contest.call_of(entry), Result(case, "ok"))


def _collect(contest: Contest, groups: list[list[Entry]], trials: Sequence[Trial]) -> None:
    """Store the rounds that every trial has had."""
    results = [dict(zip(g, m.results, strict=True)) for g, m in zip(groups, trials, strict=True)]
    timed = ({round_.index for round_ in trial.results[0].rounds} for trial in trials)
    for index in sorted(set.intersection(*timed)):
        rounds = [{entry: _round_of(own[entry], index) for entry in own} for own in results]
        contest.rounds.append(rounds)
    for entry, result in (item for trial_results in results for item in trial_results.items()):
        if result.status != "ok":
            entry.status, entry.message = result.status, result.message


def _round_of(result: Result, index: int) -> Round:
    return next(round_ for round_ in result.rounds if round_.index == index)
