"""The schedule of `rank`: for each function, the strategies' checks and then their rounds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from autograd_bench.errors import CaseFailure, suggestion
from autograd_bench.plan.strategies import strategies
from autograd_bench.plan.tasks import Api
from autograd_bench.results.contest import Contest, Entry
from autograd_bench.runner import heats, vetting
from autograd_bench.runner.contestants import Contestants
from autograd_bench.runner.rounds import Step


@dataclass(frozen=True)
class Rules:
    apis: Sequence[Api]
    patterns: Sequence[str]
    """Of the strategies' names; none means all."""
    backend: str | None
    checks_values: bool
    fewest_rounds: int
    most_rounds: int
    budget: float
    """The times themselves never decide the number of rounds, which would bend the intervals."""


def hold(contestants: Contestants, contest: Contest, rules: Rules) -> Iterator[Step]:
    yield Step("loading", contest.job.workload.name)
    try:
        vetting.pose(contestants.fresh(), contest)
        contest.entries = _entries(contest, rules)
    except CaseFailure as failure:
        contest.failure = failure
        contestants.retire_used()
    else:
        yield from vetting.Vetting(contestants, contest, rules.checks_values).steps()
        yield from _rounds(contestants, contest, rules)
    contest.finished = True
    contestants.restart_the_clock()


def _rounds(contestants: Contestants, contest: Contest, rules: Rules) -> Iterator[Step]:
    crowded: set[Entry] = set()
    while (done := len(contest.rounds)) < rules.most_rounds:
        is_spent = contestants.seconds > rules.budget and not contestants.has_one_waiting
        field = [entry for entry in heats.contenders(contest) if entry not in crowded]
        if not field or (is_spent and done >= rules.fewest_rounds):
            return
        yield Step(f"round {done + 1}", contest.job.workload.name)
        with contestants.fresh(wanted=rules.most_rounds - done) as bench:
            crowded |= heats.add_round(contestants, bench, contest, field)


def share_done(contest: Contest, rules: Rules) -> float:
    """The checks count as one round."""
    checked = sum(bool(entry.status) for entry in contest.entries) / max(1, len(contest.entries))
    return (checked + len(contest.rounds)) / (1 + max(rules.fewest_rounds, len(contest.rounds) + 1))


def _entries(contest: Contest, rules: Rules) -> list[Entry]:
    assert contest.form
    found = [s for s in strategies(contest.want, contest.form) if s.api in rules.apis]
    names = [strategy.name for strategy in found]
    # Neither ends a sweep: which strategies there are depends on the sizes.
    contest.unmatched = [
        f"no strategy matches {pattern!r}; {suggestion(pattern, names)}"
        for pattern in rules.patterns
        if not any(fnmatchcase(name, pattern) for name in names)
    ]
    found = [s for s in found if any(fnmatchcase(s.name, p) for p in rules.patterns or ["*"])]
    if not found:
        lack = f"--api {rules.apis[0]} has no strategy for this; try the other API"
        raise CaseFailure("unsupported", contest.unmatched[0] if names else lack)
    compiled = [strategy.compiled(rules.backend) for strategy in found] if rules.backend else []
    return [Entry(strategy) for strategy in (*found, *compiled)]
