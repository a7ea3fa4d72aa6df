"""A table says only what its data supports, and leads with what a reviewer must not miss."""

import re
from dataclasses import replace

import pytest
from factories import paired_run, run, steady

from autograd_bench.comparison import from_turns, saved_times
from autograd_bench.comparison.table import as_markdown
from autograd_bench.results.records import Coverage, Fingerprint, TensorSketch

QUIET, NOISY = [0.001, -0.001] * 4, [0.3, -0.3] * 4


def table(record):
    return as_markdown(from_turns.comparison(record, 0.02))


def test_a_mean_is_given_only_with_its_interval():
    assert "geometric" not in table(paired_run({"a": [0.17], "b": [0.16]}))
    assert "mean speedup 1.000x (0.9" in table(paired_run({"a": QUIET, "b": QUIET}))


@pytest.mark.parametrize("logs", [QUIET, NOISY], ids=["same", "unsure"])
def test_a_count_that_changed_is_in_the_headline_and_outside_the_fold(logs):
    record = paired_run({f"m{index}": logs for index in range(20)})
    record.before.results[17].operator_calls, record.after.results[17].operator_calls = 88, 98
    shown, folded = table(record).split("<details>", 1)
    assert "exact counts changed in 1 row" in shown.splitlines()[0]
    assert "98 operator calls, was 88" in shown and "m17" not in folded


@pytest.mark.parametrize(
    ("data", "sentence"),
    [
        ([0.0, 0.0], "The values were compared, and agree, in every timed row."),
        ([0.0, 1.0], "The values were compared, and agree, in 1 timed row."),
        ([1.0, 1.0], "the values of a vjp, b vjp were not compared, as they differ between two"),
    ],
)
def test_the_table_says_whether_the_values_agree(data, sentence):
    record, tensors = paired_run({"a": QUIET, "b": QUIET}), [TensorSketch(1, 1e-7, 1.0, [1.0] * 8)]
    for (old, new), own in zip(record.pairs, data, strict=True):
        old.fingerprint, new.fingerprint = Fingerprint(0.0, tensors), Fingerprint(own, tensors)
    assert sentence in table(record)


@pytest.mark.parametrize("build", [{"version": "2.9.1+cu128"}, {"built_for": "CUDA"}])
def test_a_cpu_wheel_against_a_cuda_wheel_gets_a_warning(build):
    before, after = run(steady("a", 1.0)), run(steady("a", 1.0))
    before.build = replace(before.build, **build)
    after.build = replace(after.build, version="2.13.0+cpu")
    warnings = saved_times.comparison(before, after, 0.02).warnings
    assert warnings == ["different kind of build: CUDA before, CPU only after"]


@pytest.mark.parametrize(("wrt", "verdict"), [("inputs", "same"), ("0", "unpaired")])
def test_a_default_pairs_whether_or_not_it_was_spelled_out(wrt, verdict):
    before, after = run(steady("a", 1.0)), run(steady("a", 1.0, parameters={"--wrt": wrt}))
    assert saved_times.comparison(before, after, 0.02).rows[0].verdict == verdict


def test_a_terminal_gets_what_changed_and_one_line_for_the_rest():
    record = paired_run({f"m{index}": QUIET for index in range(20)} | {"hit": [-0.1, -0.101] * 4})
    text = as_markdown(from_turns.comparison(record, 0.02), aligned=True)
    assert [line.split()[1] for line in text.splitlines() if "| vjp" in line] == ["hit"]
    assert "The same: 20 rows, from 1.000x to 1.000x" in text


def test_a_baseline_with_other_threads_never_makes_a_run_look_slower():
    before, after = run(steady("a", 1.0), threads=4), run(steady("a", 3.0), threads=1)
    (row,) = saved_times.comparison(before, after, 0.02).rows
    assert (row.verdict, row.note) == ("unsure", "not judged, as the runs differ in their settings")


def test_rounds_that_ran_side_by_side_are_allowed_for():
    before, after = run(steady("a", 1.0), threads=1), run(steady("a", 1.1), threads=1)
    assert saved_times.comparison(before, after, 0.02).rows[0].verdict == "slower"
    after.readings = [replace(reading, lanes=4) for reading in after.readings]
    assert saved_times.comparison(before, after, 0.02).rows[0].verdict == "unsure"


def test_a_row_that_the_saved_times_call_changed_is_never_same():
    apart = saved_times.comparison(run(steady("a", 1.0)), run(steady("a", 2.0)), 0.02)
    saved = {row.row: row.interval for row in apart.rows}
    (row,) = from_turns.comparison(paired_run({"a": QUIET}), 0.02, saved_times=saved).rows
    assert (row.verdict, row.speedup) == ("unsure", pytest.approx(1))
    assert row.note == "0.50x by the saved times, which the turns do not show"


def test_a_name_pairs_whether_its_accents_are_composed_or_apart():
    sides = (run(steady(name, 1.0)) for name in ("mod\u00e8le", "mode\u0300le"))
    assert [row.verdict for row in saved_times.comparison(*sides, 0.02).rows] == ["same"]


def with_gradients(**norms):
    tensors = [TensorSketch(4, 1e-7, n, [n] * 8, name=name) for name, n in norms.items()]
    return Fingerprint(0.0, tensors)


@pytest.mark.parametrize(
    ("after", "note"),
    [
        (with_gradients(bias=2.0, weight=1.0), None),
        (with_gradients(kernel=1.0, bias=2.0, unused=0.0), None),
        (
            with_gradients(bias=2.02, weight=1.0),
            "relative error of about 0.01 in the gradient of bias",
        ),
        (with_gradients(bias=2.0), "the gradient of weight is now None, and was a tensor"),
        (Fingerprint(0.0, [], "returned"), None),
    ],
    ids=["reordered", "renamed", "wrong", "lost", "from an earlier release"],
)
def test_gradients_are_compared_by_their_names(after, note):
    record = paired_run({"a": QUIET})
    ((old, new),) = record.pairs
    old.fingerprint, old.repeats, new.fingerprint = (
        with_gradients(weight=1.0, bias=2.0),
        True,
        after,
    )
    (row,) = from_turns.comparison(record, 0.02).rows
    assert (row.verdict, row.note) == ("differs" if note else "same", note)


def test_gradients_that_are_all_zero_agree_with_nothing():
    record = paired_run({"a": QUIET})
    for result in record.pairs[0]:
        result.fingerprint = with_gradients(weight=0.0)
    assert "were not compared" in table(record)


def test_rows_that_neither_side_supports_fold_into_one_line():
    record = paired_run(dict.fromkeys("abc", QUIET))
    for pair, cause in zip(record.pairs[1:], ("no setup_context", "no jvp"), strict=True):
        for result in pair:
            result.status, result.message = "unsupported", f"the custom Function Solve: {cause}"
    text = table(record)
    assert (
        "Neither side supports 2 rows (vjp of b, c), because of the custom Function Solve" in text
    )
    assert "| b |" not in text and "| a |" in text


def test_a_long_table_sums_up_the_rest_in_a_line():
    rows = {f"m{index}": QUIET for index in range(300)} | {"hit": [-0.1, -0.101] * 4}
    text = table(paired_run(rows))
    assert text.count("| vjp |") == 1 and "The same: 300 rows, from 1.000x" in text


@pytest.mark.parametrize(
    ("changed", "logs", "warning"),
    [
        ([], QUIET, "The cases call 2 operators of the 500 that have"),
        (["cumprod", "mm"], [-0.1, -0.101] * 4, "derivatives.yaml changed for cumprod, which no"),
        ([], [-0.1, -0.101] * 4, None),
    ],
)
def test_a_table_says_when_it_may_have_missed_a_compiled_change(changed, logs, warning):
    record = paired_run({"a": logs})
    record.after.coverage = Coverage(
        "autograd-bench ab --suite operators", 500, changed, ["add", "mm"]
    )
    text = table(record)
    assert ("may have missed the change" in text.splitlines()[0]) == bool(warning)
    assert ("--suite operators" in text) == bool(warning) and (warning or "") in text


def test_only_the_headline_the_changed_rows_and_a_line_on_the_builds_are_above_the_fold():
    record = paired_run({"quiet": QUIET, "hit": [-0.1, -0.101] * 4, "vague": [0.04, -0.04] * 4})
    for side, name in zip(record.sides, ("old", "new"), strict=True):
        folder = f"/work/envs/{name}"
        side.build = replace(side.build, label=folder, folder=folder, environment={"A": folder})
        side.settings = replace(side.settings, allocator="retain")
    text = table(record)
    headline, rows, builds = text.partition("<details>")[0].strip().split("\n\n")
    assert re.search(
        r"mean speedup [\d.]+x \(.+ to .+\); the unsure row lies within 0\.9", headline
    )
    assert rows.count("| vjp |") == 1 and builds.startswith("Before: torch 2.13.0")
    assert not re.search("/work|allocator retain|id ab12", text)


def test_a_sentence_with_a_name_in_it_is_not_set_as_code():
    record = paired_run({"a": QUIET})
    record.after.results[0].status = "failed"
    record.after.results[0].message = "the function __init__ of the layer fails"
    assert "failed: the function `__init__` of the layer fails" in table(record)


def test_a_warning_names_only_a_few_of_many_operators():
    record = paired_run({"a": QUIET})
    record.after.coverage = Coverage("ab", 500, [f"op{n}" for n in range(113)])
    assert "op7 and 105 more, which no case calls" in table(record)


def test_a_global_mode_that_differs_is_in_the_rows_note():
    record = paired_run({"a": [-0.1, -0.101] * 4})
    record.after.results[0].device_settings = {"anomaly detection": "on"}
    assert "| anomaly detection is now on |" in table(record)
