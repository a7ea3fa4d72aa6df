"""A table says only what its data supports, and leads with what a reviewer must not miss."""

from dataclasses import replace

import pytest
from factories import paired_run, run, steady

from autograd_bench.comparison import paired, saved_runs
from autograd_bench.comparison.table import as_markdown
from autograd_bench.results.records import Fingerprint, TensorPrint

QUIET, NOISY = [0.001, -0.001] * 4, [0.3, -0.3] * 4


def table(record):
    return as_markdown(paired.compare(record, 0.02))


def test_a_mean_is_given_only_with_its_interval():
    assert "geometric" not in table(paired_run({"a": [0.17], "b": [0.16]}))
    assert "mean speedup 1.000x (0.9" in table(paired_run({"a": QUIET, "b": QUIET}))


@pytest.mark.parametrize("logs", [QUIET, NOISY], ids=["same", "unsure"])
def test_a_count_that_changed_is_in_the_headline_and_outside_the_fold(logs):
    record = paired_run({f"m{index}": logs for index in range(20)})
    record.before.results[17].operator_calls, record.after.results[17].operator_calls = 88, 98
    shown, folded = table(record).split("<details>")
    assert "exact counts changed in 1 row" in shown.splitlines()[0]
    assert "98 operator calls, was 88" in shown and "m17" not in folded


@pytest.mark.parametrize(
    ("data", "sentence"),
    [
        ([0.0, 0.0], "The values were compared, and agree, in every timed row."),
        ([0.0, 1.0], "The values were compared, and agree, in 1 of the 2 timed rows."),
        ([1.0, 1.0], "The values of the timed rows were not compared."),
    ],
)
def test_the_table_says_whether_the_values_agree(data, sentence):
    record, tensors = paired_run({"a": QUIET, "b": QUIET}), [TensorPrint(1, 1e-7, 1.0, [1.0] * 8)]
    for (old, new), own in zip(record.pairs, data, strict=True):
        old.fingerprint, new.fingerprint = Fingerprint(0.0, tensors), Fingerprint(own, tensors)
    assert sentence in table(record)


@pytest.mark.parametrize("build", [{"version": "2.9.1+cu128"}, {"built_for": "CUDA"}])
def test_a_cpu_wheel_against_a_cuda_wheel_gets_a_warning(build):
    before, after = run(steady("a", 1.0)), run(steady("a", 1.0))
    before.build = replace(before.build, **build)
    after.build = replace(after.build, version="2.13.0+cpu")
    warnings = saved_runs.compare(before, after, 0.02).warnings
    assert warnings == ["different kind of build: CUDA before, CPU only after"]


@pytest.mark.parametrize(("wrt", "verdict"), [("inputs", "same"), ("0", "unpaired")])
def test_a_default_pairs_whether_or_not_it_was_spelled_out(wrt, verdict):
    before, after = run(steady("a", 1.0)), run(steady("a", 1.0, parameters={"--wrt": wrt}))
    assert saved_runs.compare(before, after, 0.02).rows[0].verdict == verdict
