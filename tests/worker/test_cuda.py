"""What needs a GPU. Without one, only its absence is tested."""

import json

import pytest
import torch
from commands import models, refusal, rows_of, tool

from autograd_bench.worker.device import Device
from autograd_bench.worker.timing import loop

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPUS = torch.cuda.device_count()


def test_a_gpu_that_is_absent_is_refused_and_an_earlier_file_is_kept(tmp_path):
    output = tmp_path / "before.txt"
    output.write_text("earlier")
    assert f"has no GPU {GPUS}" in refusal(tool("run", "--gpu", GPUS, "--output", output))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@needs_gpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_model_runs_and_the_gpu_is_recorded(tmp_path, dtype):
    output = tmp_path / "run.json"
    done = tool("run", "--quick", "--num-iters", 1, "--dtype", dtype, "--output", output)
    assert done.returncode == 0, done.stderr
    stored = json.loads(output.read_text())
    assert {(r["status"], r["case"]["device"]) for r in stored["results"]} == {("ok", "cuda")}
    assert all(result["peak_bytes"] > 0 for result in stored["results"])
    assert stored["device"]["name"] == torch.cuda.get_device_name(0)
    assert {"matmul TF32", "cuDNN TF32", "cuDNN benchmark"} <= set(stored["device"]["settings"])


@needs_gpu
def test_the_clock_waits_for_the_chosen_device_and_not_the_current_one():
    device = torch.device("cuda", GPUS - 1)
    matrix = torch.rand(8192, 8192, device=device)
    loop.time_calls(
        lambda: matrix @ matrix,
        Device(device, getattr(torch, "accelerator", None), torch.cuda).clock,
        calls=3,
    )
    assert torch.cuda.current_stream(device).query()


@needs_gpu
def test_two_workers_share_a_gpu():
    done = tool("ab", *models("sound.py", "cubes"), "--rounds", 2, "--format", "json")
    assert done.returncode == 0, done.stderr
    assert rows_of(done)["cubes"]["speedup"] > 0
