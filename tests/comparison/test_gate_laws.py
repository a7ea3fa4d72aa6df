"""The gate's two laws, over all evidence and over workers that fail at any step.

Conservation: a row is cleared by its times, is exempt for an observed reason, or stops the gate.
Monotony: worse evidence, or a wider interval, never turns a stop into a pass.
"""

import math
import random
import typing
from dataclasses import replace

import factories
import fakes
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autograd_bench.comparison import from_turns
from autograd_bench.comparison.gate import Gate
from autograd_bench.comparison.records import Comparison
from autograd_bench.comparison.rows import Case, decided
from autograd_bench.errors import CaseFailure, Status
from autograd_bench.results import samples_file
from autograd_bench.stats.intervals import Interval, Location
from autograd_bench.stats.verdicts import Criteria, Evidence, OtherCost, Reason, Timing

GATE = Gate(["slower", "broken", "differs"])
FAILURES = [status for status in typing.get_args(Status) if status not in ("ok", "unsupported")]
OUTCOMES = ["ok", "ok", "ok", "unsupported", "absent", "untried", *FAILURES]

changes = st.integers(-16, 16).map(lambda step: step * abs(step) / 900)
radii = st.integers(1, 20).map(lambda step: step**2 / 2500)
locations = st.builds(
    lambda centre, radius, kept: Location(centre, (radius / 3) ** 2, kept, 10),
    *(changes, radii, st.sampled_from([2, 3, 4, 5, 8])),
)
intervals = st.builds(Interval, changes, radii)
costs = st.tuples(
    st.builds(OtherCost, st.just(Reason.STALLS), intervals),
    st.builds(
        OtherCost,
        st.just(Reason.OTHER_THREADS),
        intervals,
        st.sampled_from([0, 0.1]),
        st.booleans(),
    ),
)
timings = st.builds(
    Timing,
    locations,
    st.just(()) | costs,
    st.just(0.0) | changes,
    st.sampled_from([False, False, True]),
    st.none() | intervals,
)


def passes(evidence):
    """Whether a gate passes this row, beside another that is surely the same."""
    sure = Evidence(timing=Timing(Location(0, 1e-8, 8, 20)))
    cases = []
    for name, own in (("row", evidence), ("other", sure)):
        before, after = (factories.steady(name, 1e-3) for _ in range(2))
        for result, outcome in ((before, own.before), (after, own.after)):
            result.status = {"absent": "unsupported", "untried": None}.get(outcome, outcome)
        cases.append(Case(before.case.row, before, after, own))
    rows, side = decided(cases, Criteria(0.02, 0.025)), factories.run(before)
    return GATE.verdict_on(Comparison(side, side, rows, 0.02, [], how_to_go_on=""))[0] == 0


@settings(max_examples=600)
@given(
    st.sampled_from(OUTCOMES),
    st.sampled_from(OUTCOMES),
    st.none() | timings,
    st.integers(0, 2),
    st.booleans(),
)
def test_a_row_passes_only_by_its_times_or_for_a_reason_that_was_observed(
    before, after, timing, failed_checks, awaits_rounds
):
    if passes(Evidence(before, after, timing, awaits_rounds, failed_checks=failed_checks)):
        assert after not in FAILURES
        is_cleared = before == after == "ok" and timing and timing.typical.count >= 3
        assert (
            (is_cleared and timing.typical.centre - 2.3 * timing.typical.variance**0.5 > -0.1)
            or "absent" in (before, after)
            or before == after == "unsupported"
            or (before in ("unsupported", *FAILURES) and failed_checks == 2)
        )


def each_worse(timing, step):
    """Yield the timing with one thing in it made worse, or less certain."""
    typical = timing.typical
    yield replace(timing, typical=replace(typical, centre=typical.centre - step))
    yield replace(timing, typical=replace(typical, variance=(typical.variance**0.5 + step) ** 2))
    yield replace(timing, page_faults=timing.page_faults - step)
    yield replace(timing, may_hide_stalls=True)
    if saved := timing.saved_times:
        yield replace(timing, saved_times=replace(saved, estimate=saved.estimate - step))
    for index, cost in enumerate(timing.other_costs):
        estimate, radius = cost.speedup.estimate, cost.speedup.radius
        for speedup in (Interval(estimate - step, radius), Interval(estimate, radius + step)):
            others = [*timing.other_costs]
            others[index] = cost._replace(speedup=speedup)
            yield replace(timing, other_costs=tuple(others))
    if not timing.other_costs:
        yield replace(timing, other_costs=(OtherCost(Reason.STALLS, Interval(-step, step)),))


@settings(max_examples=600)
@given(timings, radii)
def test_worse_evidence_never_turns_a_stop_into_a_pass(timing, step):
    if not passes(Evidence(timing=timing)):
        assert [w for w in each_worse(timing, step) if passes(Evidence(timing=w))] == []


MISHAPS = {
    "raises": lambda: CaseFailure("failed", "it raised"),
    "crashes": lambda: CaseFailure("crashed", "killed by SIGSEGV"),
    "skips": lambda: CaseFailure("unsupported", "skipped"),
    "hangs": TimeoutError,
}
STEPS = ("Load", "Choose", "TakeFingerprint", "Settle", "Count", "WarmUp", "Time")
scripts = st.none() | st.tuples(
    st.sampled_from(list(MISHAPS)),
    st.sampled_from(STEPS),
    st.integers(0, 3),
    st.sampled_from([1, 2, math.inf]),
)


def scripted(script, seen):
    """A mishap that spares so many requests of one kind, and then strikes so many."""
    struck = []

    def mishap(process, request):
        model = request.source.name if request.name == "load" else process.model
        if script and model == "row" and type(request).__name__ == script[1]:
            kind, _, spared, times = script
            struck.extend([request] * (not any(request is each for each in struck)))
            if spared < len(struck) <= spared + times:
                seen.add((id(process), process.forks))
                raise MISHAPS[kind]()

    return mishap


@settings(max_examples=150)
@given(scripts, scripts)
def test_no_mishap_lets_a_row_pass_that_is_twice_as_slow(of_the_old, of_the_new):
    random.seed(0)
    workers = [set(), set()]
    slower = lambda process: fakes.Cost(0.02 if process.model == "row" else 0.01)  # noqa: E731
    before = fakes.taking(0.01, mishap=scripted(of_the_old, workers[0]))
    after = fakes.FakeBuild(cost=slower, mishap=scripted(of_the_new, workers[1]))
    run = fakes.ab(before, after, ["row", "other"], budget=100, gate=GATE, timeout=3)
    status = GATE.verdict_on(from_turns.comparison(run, run.margin))[0]
    saved = samples_file.loads(samples_file.dumps(run), "file")
    assert GATE.verdict_on(from_turns.comparison(saved, saved.margin))[0] == status
    if not status:
        old, new = (side.results[0] for side in run.sides)
        assert not old.rounds and not new.has_failed
        assert len(workers[0]) >= 2 or old.status == new.status == "unsupported"


@pytest.mark.parametrize(
    ("peak", "retained", "status"),
    [(1_090_000, 0, 0), (1_110_000, 0, 1), (500_000, 4096, 0), (500_000, 4100, 1), (None, 0, 3)],
)
def test_memory_may_grow_by_the_tolerance_or_by_a_few_scalars(peak, retained, status):
    run = factories.paired_run({"a": []})
    for result, own in zip(run.pairs[0], [(1_000_000, 0), (peak, retained)], strict=True):
        result.peak_bytes, result.retained_bytes = own
    assert Gate(["memory"]).verdict_on(from_turns.comparison(run, 0.02))[0] == status


def test_a_gate_on_memory_alone_times_nothing():
    launcher, gate = fakes.FakeLauncher(), Gate(["memory"])
    run = fakes.ab(fakes.taking(1), fakes.taking(1), launcher=launcher, gate=gate)
    assert not launcher.requests("warm_up")
    assert gate.verdict_on(from_turns.comparison(run, 0.02)) == (
        0,
        ["gate passed. Cleared 1 of 1 row"],
    )
