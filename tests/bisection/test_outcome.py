"""What the end of a search says."""

import json

import pytest
from factories import paired_run

from autograd_bench.bisection import outcome
from autograd_bench.bisection.state import Candidate, Judgement, Search, Symptom


@pytest.mark.parametrize("was_slower", [False, True])
def test_a_good_step_that_was_already_slower_is_named(was_slower):
    run = paired_run({"a": [-0.11, -0.12] * 3})
    good = Judgement("good", "a vjp 0.91x", {"a vjp": "a cause"} if was_slower else {})
    symptom = Symptom(run.after.results[0].case, "slower", 0.82)
    search = Search(symptom, {"v2": good, "v3": Judgement("bad", "a vjp 0.89x")})
    ended = outcome.Outcome(
        Candidate("v1", "", "build"), [Candidate("v3", "", "build")], search, run
    )
    warnings = json.loads(outcome.as_json(ended))["warnings"]
    for text in (outcome.as_markdown(ended, aligned=False), " ".join(warnings)):
        assert ("v2 already had a vjp 0.91x" in text) == was_slower
