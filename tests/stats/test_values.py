"""A build whose values changed `differs`, and one that only rounds otherwise does not."""

import json
import math
import os
from dataclasses import replace

import pytest
import torch
from commands import DATA, LIGHT, models, refusal, rows_of, tool
from factories import run, save, steady
from hypothesis import given
from hypothesis import strategies as st

from autograd_bench.comparison import saved_times
from autograd_bench.engine.fingerprints import to_store
from autograd_bench.plan.tasks import APIS, TASKS
from autograd_bench.results.records import Fingerprint
from autograd_bench.stats import agreement
from autograd_bench.worker.model import fingerprint
from autograd_bench.worker.model.problem import Problem

VERDICTS = {
    "scales_a_tiny_gradient": "differs",
    "errs_beside_a_kink": "differs",
    "loses_a_tiny_constant_gradient": "differs",
    "sums_in_another_order": "unpaired",  # for want of timed calls
    "ignores_the_seed": "unpaired",
}
FLAGS = (*LIGHT, "--task-filter", "vjp", "--num-iters", 0)


@pytest.fixture(scope="module")
def compared():
    flags = (*FLAGS, "--after-env", "SIDE=after", "--format", "json")
    return tool("ab", *models("two_sided.py", *VERDICTS), *flags)


def test_two_saved_runs_are_judged_alike(tmp_path):
    getters = ["scales_a_tiny_gradient", "ignores_the_seed"]
    files = [tmp_path / f"{side}.json" for side in ("before", "after")]
    for file in files:
        flags = (*models("two_sided.py", *getters), *FLAGS, "--output", file)
        tool("run", *flags, env=os.environ | {"SIDE": file.stem})
    rows = rows_of(tool("compare", *files, "--format", "json"))
    assert all(rows[getter]["verdict"] == VERDICTS[getter] for getter in getters)


def test_only_a_changed_value_differs_and_it_has_no_speedup(compared):
    rows = rows_of(compared)
    assert {model: row["verdict"] for model, row in rows.items()} == VERDICTS
    tiny = rows["scales_a_tiny_gradient"]
    assert (tiny["speedup"], tiny["note"]) == (
        None,
        "relative error of about 0.01 in returned tensor 2",
    )


@pytest.mark.parametrize("model", ["errs_beside_a_kink", "loses_a_tiny_constant_gradient"])
def test_float64_finds_what_float32_hides(compared, model):
    assert rows_of(compared)[model]["note"].endswith(", in float64")


def test_unseeded_data_is_named_and_no_build_is_blamed(compared):
    assert "the values of ignores_the_seed vjp were not compared" in compared.stderr
    assert "sums_in_another_order vjp were not" not in compared.stderr


def printed(*tensors):
    return list(map(fingerprint.sketch_of, fingerprint.tensors_in(tensors)))


def with_values(result, tensor, data=0.0, noise=1e-6, **fields):
    tensors = [replace(found, noise=noise * found.norm) for found in printed(tensor)]
    return replace(result, fingerprint=Fingerprint(data, tensors), repeats=True, **fields)


def test_values_from_other_data_are_not_compared():
    before = with_values(steady("a", 1.0), torch.ones(3))
    after = with_values(steady("a", 1.0), torch.zeros(3), data=0.5)
    comparison = saved_times.comparison(run(before), run(after), 0.02)
    assert comparison.rows[0].verdict == "same"
    assert "were not compared" in comparison.warnings[0]


@pytest.mark.parametrize(
    ("status_of_func", "verdicts"),
    [("ok", ["unpaired", "differs"]), ("unsupported", ["broken", "unpaired"])],
)
def test_an_api_is_excused_only_when_the_other_is_known_to_differ(status_of_func, verdicts):
    before = [with_values(steady("a", 1.0, api=api), torch.ones(3)) for api in APIS]
    before[1].status = status_of_func
    after = [
        with_values(result, factor * torch.ones(3), status="wrong", rounds=[])
        for result, factor in zip(before, (1, 1.01), strict=True)
    ]
    assert [
        row.verdict for row in saved_times.comparison(run(*before), run(*after), 0.02).rows
    ] == verdicts


def test_an_erratic_build_is_not_excused_by_its_own_noise():
    before = with_values(steady("a", 1.0), torch.ones(30))
    after = with_values(before, torch.arange(30.0), noise=1)
    assert saved_times.comparison(run(before), run(after), 0.02).rows[0].verdict == "differs"


@pytest.mark.parametrize(("factor", "warnings"), [(1.0, 0), (1.05, 1)])
def test_a_change_that_only_noise_excuses_gets_a_warning(factor, warnings):
    before = with_values(steady("a", 1.0), torch.ones(3), noise=1)
    after = with_values(before, factor * torch.ones(3), noise=1)
    comparison = saved_times.comparison(run(before), run(after), 0.02)
    assert (comparison.rows[0].verdict, len(comparison.warnings)) == ("same", warnings)


def test_changed_counts_stand_in_the_table(cli, tmp_path):
    before = replace(steady("a", 1.0), peak_bytes=2**20, operator_calls=1000, fallbacks=[])
    after = replace(before, peak_bytes=2**20 + 4, operator_calls=1012, fallbacks=["aten::sum"])
    files = save(run(before), tmp_path / "before.txt"), save(run(after), tmp_path / "after.txt")
    note = "peak memory 1 MiB, 4 B more; "
    note += "1,012 operator calls, was 1,000; now vmap loops over aten::sum"
    assert f"| {note} |" in cli("compare", *files).stdout
    assert "| note |" not in cli("compare", files[0], files[0]).stdout


def test_a_file_without_fingerprints_compares_with_one_that_has_them(cli):
    files = DATA / "format-1-run.json", DATA / "format-1-run-with-counts.json"
    assert ["fingerprint" in file.read_text() for file in files] == [False, True]
    rows = json.loads(cli("compare", *files, "--format", "json").stdout)["rows"]
    assert any(row["speedup"] and row["after_operator_calls"] for row in rows)
    assert not any(row["verdict"] == "differs" or row["before_operator_calls"] for row in rows)


def test_a_damaged_fingerprint_is_refused(cli, tmp_path):
    stored = json.loads((DATA / "format-1-run-with-counts.json").read_text())
    stored["results"][0]["fingerprint"]["tensors"][0]["projections"].pop()
    (tmp_path / "a.json").write_text(json.dumps(stored))
    assert "tensors[0]: needs 8 projections" in refusal(cli("compare", "a.json", "a.json"))


@given(
    seed=st.integers(0, 2**31),
    exponent=st.integers(-30, 30),
    elements=st.integers(1, 3000),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_a_stored_print_shrugs_off_rounding_and_not_one_percent(seed, exponent, elements, dtype):
    generator = torch.Generator().manual_seed(seed)
    values, error = torch.randn(2, elements, generator=generator, dtype=dtype) * 10.0**exponent
    error *= float(values.double().norm() / error.double().norm())

    def mismatch(other):
        return agreement.mismatch(*(shortened(printed(torch.ones(9), x)) for x in (values, other)))

    assert mismatch(values + 10 * torch.finfo(dtype).eps * error) is None
    assert "returned tensor 2" in mismatch(values * 1.01)
    assert "returned tensor 2" in mismatch(values + 0.01 * error)


def test_a_tiny_gradient_that_is_lost_altogether_differs():
    problem = Problem(
        lambda x, y: x.sin().sum() + 1e-12 * y.sin().sum(), [*torch.rand(2, 9)], seed=0
    )
    call = problem.bind(TASKS["vjp"], "autograd")
    found = printed(*call())
    nudged = [
        printed(*call(fingerprint.nudged(problem.inputs, problem.precision, sign)))
        for sign in (1, -1)
    ]
    found = agreement.with_noise(found, nudged)
    assert "about 1 in returned tensor 2" in agreement.mismatch(
        found, printed(call()[0], torch.zeros(9))
    )


@pytest.mark.parametrize(
    ("noise", "change", "differs"),
    [("turns", "stretches", True), ("turns", "turns", False), ("stretches", "stretches", False)],
)
def test_a_wrong_factor_shows_through_noise_that_only_turns_a_tensor(noise, change, differs):
    torch.manual_seed(0)
    values = torch.randn(500)

    def moved(how, share):
        return printed(values + share * (values if how == "stretches" else torch.randn(500)))

    before = agreement.with_noise(printed(values), [moved(noise, 0.05), moved(noise, -0.05)])
    after = agreement.with_noise_of(moved(change, 0.01), before)
    assert bool(agreement.mismatch(before, after)) == differs


def test_huge_values_give_a_print_that_can_be_stored():
    (found,) = shortened(printed(torch.full([5000], 1e308, dtype=torch.float64)))
    assert all(map(math.isfinite, [found.norm, *found.projections]))


def shortened(prints):
    return to_store(0.0, prints).tensors
