"""A row on a GPU has the wall clock's time and the GPU's own, here from scripted workers."""

import json
import re

import fakes
import pytest
from commands import LIGHT, refusal, tool

from autograd_bench.comparison import from_turns, table
from autograd_bench.comparison.gate import Gate
from autograd_bench.plan.metrics import GPU_TIME
from autograd_bench.report.page import comparison_page


def compared(wall, gpu, **flags):
    builds = fakes.taking(1e-3, gpu_seconds=1e-4), fakes.taking(wall, gpu_seconds=gpu)
    return from_turns.comparison(fakes.ab(*builds, budget=60, **flags), 0.02)


@pytest.mark.parametrize(
    ("wall", "gpu", "verdict", "passes"),
    [
        (1e-3, 1e-4, "same", True),
        (1e-3, 2e-4, "unsure", False),
        (1e-3, 0.5e-4, "unsure", True),
        (0.8e-3, 1.001e-4, "faster", True),
        (0.8e-3, 2e-4, "unsure", False),
        (2e-3, 1e-4, "slower", False),
    ],
)
def test_a_row_whose_gpu_time_changed_is_never_same(wall, gpu, verdict, passes):
    comparison = compared(wall, gpu)
    status, _ = Gate.of(["slower"], None, 0.02).verdict_on(comparison)
    assert (comparison.rows[0].verdict, status == 0) == (verdict, passes)


def test_both_clocks_are_in_the_table_the_json_and_the_page():
    comparison = compared(1e-3, 2e-4)
    text = table.as_markdown(comparison)
    assert "| GPU, before | GPU, after |" in text
    assert re.search(r"\| (100|99\.\d) µs \| (199|20[01]) µs \|", text)
    assert "by the GPU's time, 0.50x" in text and "--size classic" in text
    (row,) = json.loads(table.as_json(comparison))["rows"]
    assert row["after_gpu_seconds"] == pytest.approx(2 * row["before_gpu_seconds"], rel=0.01)
    assert re.search(
        r'"GPU">[\d.]+ &#181;s <small class="quiet">was [\d.]+ ', comparison_page(comparison)
    )


@pytest.mark.parametrize(("wall", "gpu", "verdict"), [(1e-3, 2e-4, "slower"), (3e-3, 1e-4, "same")])
def test_the_metric_judges_by_the_gpus_time_alone(wall, gpu, verdict):
    (row,) = compared(wall, gpu, metric=GPU_TIME).rows
    assert (row.verdict, row.after) == (verdict, pytest.approx(gpu, rel=0.01))


def test_one_context_serves_all_models_of_a_round():
    launcher = fakes.FakeLauncher()
    comparison = compared(1e-3, 1e-4, models="abcdefgh", launcher=launcher)
    rounds = len(comparison.after.results[0].rounds)
    assert comparison.counts["same"] == 8 and len(launcher.requests("start")) <= 2 * (rounds + 1)
    assert max(reading.start_up for reading in comparison.after.readings) >= 2


def test_the_metric_is_refused_without_a_gpu():
    assert "needs a GPU" in refusal(tool("run", "--metric", "gpu-time", *LIGHT))
