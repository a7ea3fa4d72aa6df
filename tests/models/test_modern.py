"""The modern suite does what its names say, and leaves the default suite alone."""

import pytest
import torch
from commands import models, refusal, tool
from releases import needs_compile
from tensors import META, dot

from autograd_bench.plan.selection import Selection, choose_workloads, plan_jobs
from autograd_bench.plan.tasks import TASKS
from autograd_bench.plan.workloads import SIZES, built_in_workloads
from autograd_bench.results.reading import read
from autograd_bench.worker.model.problem import Problem

MODERN = {workload.name: workload for workload in built_in_workloads("modern")}


def problem_of(name, size="tiny", device="cpu"):
    getter = getattr(__import__(f"models.{name}", fromlist=[name]), name)
    torch.manual_seed(0)
    workload = MODERN[name]
    made = getter(torch.device(device), **workload.sizes[size])
    return Problem(*made, 0, workload.wrt, spares_its_inputs=device == META)


def rows(**flags):
    selection = Selection(**flags)
    return [
        c.row for job in plan_jobs(selection, choose_workloads(selection), "cpu") for c in job.cases
    ]


def test_neither_a_glob_nor_the_slow_tasks_widen_the_default_suite():
    everything = rows(model_filter="*", task_filter="*", run_slow_tasks=True)
    assert len(everything) == 9 * 19
    assert {row.model for row in rows(model_filter="maml resnet18")} == {"maml", "resnet18"}
    assert set(rows(suite="modern", task_filter="*")) > set(rows(suite="modern"))


def test_a_model_of_another_suite_is_refused(cli):
    assert "no model matches" in refusal(cli("run", "--suite", "classic", "--model", "maml"))
    assert "| maml |" in cli("list", "--suite", "modern").stdout


def test_every_row_is_ok_or_unsupported(tmp_path):
    flags = ("--suite", "modern", "--quick", "--num-iters", 0, "--gpu", -1, "--num-threads", 1)
    assert tool("run", *flags, "--output", tmp_path / "run.json").returncode == 0
    run = read(tmp_path / "run.json").before
    assert {result.case.model for result in run.results} == set(MODERN)
    lacking = {str(r.case.row): r.message for r in run.results if r.status != "ok"}
    assert set(lacking) == {"gpt_checkpointed vjp (func)", "gpt_checkpointed vhp (func)"}
    assert all("saved tensor hooks" in message for message in lacking.values())


@pytest.mark.parametrize("name", MODERN)
def test_a_model_has_every_size_and_follows_the_device(name):
    assert list(MODERN[name].sizes) == list(SIZES)
    assert problem_of(name, device=META).output.device == META


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", MODERN)
def test_the_gradient_matches_finite_differences(name):
    problem, step = problem_of(name), 1e-7
    x = problem.inputs
    v = [torch.rand_like(tensor) for tensor in x]
    ahead, behind = ([a + s * b for a, b in zip(x, v, strict=True)] for s in (step, -step))
    slope = (
        problem.evaluate(problem.function, ahead) - problem.evaluate(problem.function, behind)
    ).sum()
    _, gradients = torch.autograd.functional.vjp(lambda *x: problem.function(*x).sum(), x)
    assert float(dot(gradients, v)) == pytest.approx(float(slope) / (2 * step), rel=1e-5)


def test_per_sample_gradients_average_to_the_batchs():
    problem = problem_of("small_convnet")
    each = problem.bind(TASKS["per_sample_grad"], "func")()
    _, whole = torch.autograd.functional.vjp(problem.function, problem.inputs)
    torch.testing.assert_close([rows.mean(0) for rows in each], list(whole))
    assert not torch.equal(*each[-1][:2])


@pytest.mark.parametrize("api", ["autograd", "func"])
def test_the_batched_hessian_holds_each_points_own(api):
    problem = problem_of("mlp_hessian")
    found = problem.bind(TASKS["batched_hessian"], api)()
    expected = torch.autograd.functional.hessian(
        lambda x: problem.function(x)[1], problem.inputs[0][2]
    )
    assert found.shape == (4, 3, 2, 2)
    torch.testing.assert_close(found[2, 1], expected)


def test_the_classic_mlp_has_six_hidden_layers_of_512_and_10_000_points():
    problem = problem_of("mlp_hessian", "classic", META)
    shapes = [tuple(weight.shape) for weight in problem.function.args[0][::2]]
    assert shapes == [(512, 2), *[(512, 512)] * 5, (3, 512)]
    assert problem.output.shape == (10_000, 3)


def test_checkpointing_changes_no_gradient():
    plain, checkpointed = (
        problem_of(name).bind(TASKS["vjp"], "autograd")()
        for name in ("gpt_block", "gpt_checkpointed")
    )
    torch.testing.assert_close(plain, checkpointed)


@needs_compile
def test_a_compiled_run_is_recorded_and_pairs_with_no_uncompiled_one(tmp_path, cli):
    flags = ("--task-filter", "vjp", "--api", "func", "--num-iters", 1, "--gpu", -1)
    compiled, plain = tmp_path / "compiled.json", tmp_path / "plain.json"
    done = tool(
        "run", *models("sound.py", "cubes"), *flags, "--compile", "eager", "--output", compiled
    )
    assert done.returncode == 0, done.stderr
    assert "compiled by eager" in done.stdout
    plain.write_text(compiled.read_text().replace(', "compile": "eager"', ""))
    assert "compile none before, eager after" in cli("compare", plain, compiled).stdout
