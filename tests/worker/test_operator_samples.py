"""An operator's sample says something of its derivative, and nothing else is timed with it."""

import sys
from dataclasses import replace

import cloudpickle
import pytest
from commands import forked
from factories import result
from in_process import session_on

from autograd_bench import protocol
from autograd_bench.plan.case import Source
from autograd_bench.results.records import Fingerprint
from autograd_bench.stats import values
from autograd_bench.worker.device import CPU

DROPOUTS = (
    "dropout",
    "dropout2d",
    "dropout3d",
    "alpha_dropout",
    "feature_alpha_dropout.with_train",
)
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def chosen(name):
    session = session_on(CPU)
    source = Source("operator", "", f"nn.functional.{name}", name, {"elements": "0"}, is_ours=True)
    assert isinstance(session.remote.load(source, None), protocol.Loaded)
    assert session.remote.choose(protocol.TaskCall("vjp", "autograd", None)) is None
    return session


def shows_an_error_of_one_percent(name):
    session = chosen(name)
    right = session.remote.fingerprint()
    wrong = [
        replace(t, norm=1.01 * t.norm, projections=[1.01 * p for p in t.projections]) for t in right
    ]
    sides = (
        replace(result("a"), fingerprint=Fingerprint(0, own), repeats=True)
        for own in (right, wrong)
    )
    function, inputs = session.subject.problem.function, session.subject.inputs
    return bool(values.difference(*sides)) and function(*inputs) is not inputs[0]


@pytest.fixture(scope="module")
def seen():
    """In a fork, since importing PyTorch's list freezes torch's global flags."""
    return forked(
        lambda: (
            {name: shows_an_error_of_one_percent(name) for name in (*DROPOUTS, "hardtanh")},
            chosen("rrelu").remote.measure_costs().python_calls,
        )
    )


@pytest.mark.parametrize("name", [*DROPOUTS, "hardtanh"])
def test_a_derivative_that_is_one_percent_wrong_shows(seen, name):
    assert seen[0][name]


def test_a_random_operator_is_timed_without_the_seeding_that_its_tests_wrap_it_in(seen):
    assert "rrelu in torch/nn/functional.py" in seen[1]
    assert not [name for name in seen[1] if "seed" in name or "rng_state" in name]
