"""Where one build's time goes in a case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from autograd_bench.explanation.records import CaseProfile
from autograd_bench.results.profiles import PATH_SEPARATOR, Profile, Tally


def tallies_by_group(profile: Profile, group_of: Callable[[list[str]], str]) -> dict[str, Tally]:
    groups: dict[str, Tally] = defaultdict(Tally)
    for path, tally in profile.operators.items():
        groups[group_of(path.split(PATH_SEPARATOR))] += tally
    return dict(groups)


def tallies_by_operator(profile: Profile) -> dict[str, Tally]:
    return tallies_by_group(profile, lambda path: path[-1])


def breakdown(case_profile: CaseProfile) -> Profile | None:
    """Return the median profile with the exact counts, its operators by name, the longest first."""
    profiles = [turn.profile for turns in case_profile.rounds for turn in turns]
    if not profiles:
        return None
    typical = sorted(profiles, key=lambda profile: profile.seconds)[(len(profiles) - 1) // 2]
    counted = case_profile.counted
    return replace(
        typical,
        operators=_longest_first(tallies_by_operator(counted), tallies_by_operator(typical)),
        nodes=_longest_first(counted.nodes, typical.nodes),
        kernels=_longest_first(counted.kernels, typical.kernels),
    )


def _longest_first(counted: dict[str, Tally], timed: dict[str, Tally]) -> dict[str, Tally]:
    """Join the counts with the times, in order of falling self time."""
    tallies = {
        name: Tally(tally.calls, times.seconds, times.total_seconds, tally.bytes)
        for name, tally in counted.items()
        for times in [timed.get(name, Tally())]
    }
    return dict(sorted(tallies.items(), key=lambda entry: -entry[1].seconds))
