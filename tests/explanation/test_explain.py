"""`explain`, through real workers. What hangs on times is in test_causes.py."""

import json
import os
import shutil
import signal

import pytest
import torch
from commands import (
    LIGHT,
    USER_MODELS,
    models,
    refusal,
    rows_of,
    started,
    tool,
    wait_until,
)
from releases import needs_flops, needs_fused_attention
from user_models import sound

from autograd_bench.plan.tasks import TASKS
from autograd_bench.worker import failures
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.profile import costs, fallbacks, python_time

VJP = (*LIGHT, "--task-filter", "vjp")
SIDES = ("--after-env", "SIDE=after", "--rounds", 1)


@pytest.fixture(scope="module")
def of_a_product():
    done = tool("explain", *models("sound.py", "product"), *VJP, "--format", "json")
    return rows_of(done)["product"]


@needs_flops
def test_the_flops_of_a_known_function(of_a_product):
    assert of_a_product["flops"] == 2 * (2 * 100 * 30 * 20)


def test_the_counts_of_a_known_function(of_a_product):
    activations, data = 4 * 100 * 20, 4 * 100 * 30
    assert of_a_product["saved_bytes"] == data + activations
    # The product and its exponential; or the exponential, its gradient, and the scalar output.
    assert of_a_product["peak_bytes"] == 2 * activations + 4
    operators = {entry["name"]: entry for entry in of_a_product["operators"]}
    assert (operators["aten::mm"]["calls"], operators["aten::exp"]["bytes"]) == (2, activations)
    assert sum(entry["calls"] for entry in operators.values()) == of_a_product["operator_calls"]
    nodes = {entry["name"]: entry["calls"] for entry in of_a_product["nodes"]}
    assert nodes == {"SumBackward0": 1, "ExpBackward0": 1, "MmBackward0": 1}


def test_the_operators_and_the_rest_add_up_to_the_call(of_a_product):
    times = [entry["seconds"] for entry in of_a_product["operators"]]
    assert times == sorted(times, reverse=True)
    whole = sum(times) + of_a_product["outside_seconds"]
    assert whole == pytest.approx(of_a_product["profiled_seconds"])


def test_counts_repeat_over_five_runs():
    flags = ("--quick", "--model", "detr", *VJP, "--num-iters", 0, "--format", "json")
    first, *others = (rows_of(tool("run", *flags))["detr"] for _ in range(5))
    assert first["peak_bytes"] and first["operator_calls"]
    assert others == [first] * 4


@pytest.mark.parametrize(
    ("getter", "api", "looped"),
    [
        (sound.softplus, "autograd", ["aten::softplus_backward"]),
        (sound.softplus, "func", []),
        pytest.param(
            *(sound.attention, "func"),
            ["aten::_scaled_dot_product_flash_attention_for_cpu_backward"],
            marks=needs_fused_attention,
        ),
    ],
)
def test_each_vmap_says_what_it_looped_over(getter, api, looped):
    function, tensor = getter("cpu")
    with fallbacks.watching() as found:
        Problem(function, [tensor], seed=0).bind(TASKS["jacrev"], api)()
    assert found == looped


@needs_fused_attention
def test_markdown_names_a_fallback_and_the_way_round_an_unsupported_operator(tmp_path):
    flags = (*LIGHT, "--task-filter", "vhp,jacrev", "--output", tmp_path / "why.md")
    done = tool("explain", *models("sound.py", "softplus", "attention"), *flags)
    assert done.returncode == 0
    assert done.stdout == (tmp_path / "why.md").read_text()
    assert "not fully vectorized: vmap loops over aten::softplus_backward." in done.stdout
    (line,) = [
        line for line in done.stdout.splitlines() if "unsupported" in line and "flash" in line
    ]
    assert "sdpa_kernel(SDPBackend.MATH)" in line


def attention(x, remedied):
    backends = torch.nn.attention.SDPBackend
    with torch.nn.attention.sdpa_kernel(backends.MATH if remedied else backends.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(x[None], x[None], x[None]).sum()


def distances(x, remedied):
    mode = "use_mm_for_euclid_dist" if remedied else "donot_use_mm_for_euclid_dist"
    return torch.cdist(x, x + 1, compute_mode=mode).sum()


LSTM = torch.nn.LSTM(8, 3)


def lstm(x, remedied):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", not remedied)
        return LSTM(x)[0].sum()


@pytest.mark.parametrize(
    ("function", "task", "api", "remedy"),
    [
        pytest.param(
            attention, "vhp", "autograd", "math attention backend", marks=needs_fused_attention
        ),
        pytest.param(
            attention, "jvp", "func", "math attention backend", marks=needs_fused_attention
        ),
        (distances, "vhp", "autograd", "use_mm_for_euclid_dist"),
        (lstm, "jvp", "func", "mkldnn.enabled = False"),
    ],
)
def test_a_remedy_works(function, task, api, remedy):
    def differentiate(remedied):
        return Problem(function, (torch.rand(2, 8, 8), remedied), seed=0).bind(TASKS[task], api)()

    if function is distances and torch.__version__ >= "2.14":
        pytest.skip("cdist has its second derivative")
    with pytest.raises(RuntimeError) as raised:
        differentiate(remedied=False)
    assert remedy in failures.describe(raised.value).message
    assert all(tensor.isfinite().all() for tensor in torch.atleast_1d(differentiate(remedied=True)))


@needs_flops
@pytest.mark.parametrize("api", ["autograd", "func"])
def test_flops_include_a_convolution_s_backward(api):
    inputs = (torch.rand(1, 2, 6), torch.rand(3, 2, 3))
    problem = Problem(lambda x, w: torch.conv1d(x, w).sum(), inputs, seed=0)
    assert costs.flops(problem.bind(TASKS["vjp"], api)) == 3 * (2 * 3 * 4 * 2 * 3)


@needs_flops
def test_flops_include_products_with_a_vector():
    matrix, vector = torch.rand(5, 3), torch.rand(3)
    assert costs.flops(lambda: (matrix @ vector, vector @ vector)) == 2 * 15 + 2 * 3


def test_an_interrupted_explanation_prints_what_it_has(tmp_path):
    file = shutil.copy(USER_MODELS / "gated.py", tmp_path)
    with started("explain", f"--model={file}:quick", f"--model={file}:waits", *VJP) as process:
        wait_until((tmp_path / "waiting").exists)
        process.send_signal(signal.SIGINT)
        done = process.wait()
    assert done.returncode == 130
    assert "| aten::sin | 1 |" in done.stdout and "### waits vjp\n\nNot reached." in done.stdout


def test_python_s_own_built_ins_count_for_their_caller():
    def sorts():
        return sorted(range(9)), torch.ones(1)

    found = python_time.by_function(sorts, 3)
    assert set(found) == {"sorts in test_explain.py", "<built-in method torch.ones>"}


SENTENCES = {
    "clones": "aten::clone is called more often",
    "has_a_temporary": "aten::empty allocates more",
    "scales_a_tiny_gradient": "The values differ",
    "crashes_after": "crashed: killed by SIGSEGV",
    "unchanged": "No change found",
}


@pytest.fixture(scope="module")
def of_two_builds(tmp_path_factory):
    trace = tmp_path_factory.mktemp("trace") / "trace.json"
    flags = (*VJP, *SIDES, "--trace", trace, "--format", "json")
    return rows_of(tool("explain", *models("two_sided.py", *SENTENCES), *flags)), trace


@pytest.mark.parametrize("model", SENTENCES)
def test_the_change_is_named_first(of_two_builds, model):
    assert of_two_builds[0][model]["summary"].startswith(SENTENCES[model])


def test_an_operator_answers_for_those_that_it_calls(of_two_builds):
    rows = of_two_builds[0]
    operators = [cause for cause in rows["clones"]["causes"] if cause["kind"] == "operator"]
    assert [cause["name"] for cause in operators] == ["aten::clone"]
    assert rows["clones"]["after_operator_calls"] > rows["clones"]["before_operator_calls"] + 12
    assert rows["unchanged"]["causes"] == []


def test_the_trace_has_a_process_for_each_side_and_nothing_of_the_machine(of_two_builds):
    text = of_two_builds[1].read_text()
    events = json.loads(text)["traceEvents"]
    processes = {event["args"]["name"]: event["pid"] for event in events if event["ph"] == "M"}
    clones = [event["pid"] for event in events if event["name"] == "aten::clone"]
    assert clones == [processes["after: clones vjp"]] * 12
    assert "before: clones vjp" in processes
    assert "/" not in text


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs Valgrind")
def test_instructions_find_added_python():
    flags = (*VJP, *SIDES, "--instructions", "--format", "json")
    (row,) = rows_of(tool("explain", *models("two_sided.py", "dawdles"), *flags)).values()
    before, after = (row[side]["instructions"] for side in ("before", "after"))
    assert after > before + 1000 > 1000
    assert "runs more instructions" in row["summary"]


def test_without_valgrind_one_line_says_how_to_install_it():
    done = tool("explain", "--instructions", env=os.environ | {"PATH": ""})
    assert "apt install valgrind" in refusal(done)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trace", "absent/trace.json"], "cannot write"),
        (["--trace", "a", "--output", "a"], "the same file"),
        (["--before", "absent"], "no build at"),
    ],
)
def test_bad_usage_gets_one_line(cli, flags, cause):
    assert cause in refusal(cli("explain", *flags))
