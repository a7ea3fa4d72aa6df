"""The built-in models do the work of the classic ones, and their derivatives are right."""

from pathlib import Path

import pytest
import torch
from releases import needs_flops, needs_torch
from tensors import META, dot

import models
from autograd_bench.plan.tasks import APIS, GENERAL_TASKS, TASKS
from autograd_bench.plan.workloads import SIZES, built_in_workloads
from autograd_bench.worker import failures
from autograd_bench.worker.model.noise import uniform_like
from autograd_bench.worker.model.problem import Problem
from models import _sequences, detr

WORKLOADS = {workload.name: workload for workload in built_in_workloads()}
CPU = torch.device("cpu")
PRODUCTS = ("vjp", "jvp", "vhp", "hvp")

TENSORS_AND_PARAMETERS = {
    "resnet18": (62, 11_689_512),
    "fcn_resnet": (164, 32_957_013),
    "detr": (352, 41_459_616),
    "ppl_simple_reg": (1, 11),
    "ppl_robust_reg": (3, 22),
    "wav2letter": (24, 26_187_278),
    "deepspeech": (59, 86_598_944),
    "transformer": (27, 10_134_546),
    "multiheadattn": (4, 400),
}
CLASSIC_FLOPS = {
    "resnet18": 116_100_694_016,
    "fcn_resnet": 1_945_799_884_800,
    "ppl_simple_reg": 220,
    "ppl_robust_reg": 220,
    "wav2letter": 1_450_860_000,
    # The classic count, and what attention adds over sequences of 128 in place of 64.
    "transformer": 168_194_211_840 + 2 * 2 * 2 * (64 * 128) * (128 - 64) * 720,
    "multiheadattn": 578_560,
}


def build(name, size, device=CPU, seed=0, **parameters):
    getter = getattr(__import__(f"models.{name}", fromlist=[name]), name)
    torch.manual_seed(seed)
    return getter(device, **WORKLOADS[name].sizes[size] | parameters)


@pytest.fixture
def without_validation():
    """The distributions' argument checks need real values."""
    torch.distributions.Distribution.set_default_validate_args(False)
    yield
    torch.distributions.Distribution.set_default_validate_args(True)


def flops(call):
    from torch.utils.flop_counter import FlopCounterMode  # torch 2.0 lacks it

    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops(), counter.get_flop_counts()["Global"]


def test_the_suite_has_the_classic_models_in_their_order_and_at_every_size():
    assert list(WORKLOADS) == list(TENSORS_AND_PARAMETERS)
    assert all(list(workload.sizes) == list(SIZES) for workload in WORKLOADS.values())


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_small_size_has_the_classic_parameters(name):
    _, inputs = build(name, "small")
    assert (len(inputs), sum(x.numel() for x in inputs)) == TENSORS_AND_PARAMETERS[name]


@needs_flops
@pytest.mark.parametrize("name", CLASSIC_FLOPS)
def test_the_classic_size_does_the_classic_work(name, without_validation):
    function, inputs = build(name, "classic", META)
    assert sum(x.numel() for x in inputs) == TENSORS_AND_PARAMETERS[name][1]
    assert flops(lambda: function(*inputs))[0] == CLASSIC_FLOPS[name]


@needs_flops
def test_detr_does_the_classic_work():
    size = WORKLOADS["detr"].sizes["classic"]
    with META:
        detector, images = detr.Detector(), torch.rand(2, 3, size["rows"], size["columns"])
    assert flops(lambda: detector(images))[0] == 364_227_379_200


@needs_flops
def test_deepspeech_has_the_classic_convolutions():
    function, inputs = build("deepspeech", "classic", META, layers=1)
    assert flops(lambda: function(*inputs))[1][torch.ops.aten.convolution] == 54_336_480_000


@pytest.mark.parametrize("name", WORKLOADS)
@needs_torch("2.1", "the meta device lacks some operators")
def test_every_tensor_follows_the_device(name, without_validation):
    """The meta device refuses to mix with CPU tensors, as a GPU does."""
    function, inputs = build(name, "tiny", META)
    _, gradients = torch.autograd.functional.vjp(function, inputs)
    assert {tensor.device for tensor in (*inputs, *gradients)} == {META}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_products_match_finite_differences(name, api, float64):
    problem = Problem(*build(name, "tiny"), seed=1)
    x, v = problem.inputs, uniform_like(problem.inputs, problem.seed)
    (weight,) = uniform_like([problem.output], problem.seed)
    step = 1e-9  # short enough to cross no ReLU's kink
    ahead, behind = (tuple(a + s * b for a, b in zip(x, v, strict=True)) for s in (step, -step))
    slope = float(problem.function(*ahead) - problem.function(*behind)) / (2 * step)
    vjp, jvp, vhp, hvp = (problem.bind(TASKS[task], api) for task in PRODUCTS)

    assert float(jvp()) == pytest.approx(slope, rel=1e-4)
    assert float(dot(vjp(), v) / weight) == pytest.approx(slope, rel=1e-4)
    pairs = zip(vjp(ahead), vjp(behind), strict=True)
    curvature = torch.cat([(a - b).flatten() for a, b in pairs]) / (2 * step * weight)
    for product in (vhp, hvp):
        error = torch.cat([part.flatten() for part in product()]) - curvature
        assert error.norm() < 1e-4 * curvature.norm()


@pytest.mark.parametrize("task", [task for task in GENERAL_TASKS if task not in PRODUCTS])
def test_each_dense_task_gives_the_true_matrix(task):
    x = torch.tensor([1.0, 2.0])
    problem = Problem(lambda x: x[0] ** 3 * x[1], (x,), seed=0)
    expected = [[12.0, 3.0], [3.0, 0.0]] if task.startswith("hessian") else [6.0, 1.0]
    for api in filter(TASKS[task].recipe, APIS):
        result = problem.bind(TASKS[task], api)()
        while not isinstance(result, torch.Tensor):
            (result,) = result
        assert result.tolist() == expected


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_model_is_a_pure_function(name):
    function, inputs = build(name, "tiny")
    copies = [tensor.clone() for tensor in inputs]
    assert function(*inputs) == function(*inputs) == build(name, "tiny")[0](*inputs)
    assert all(map(torch.equal, inputs, copies))


def test_no_seed_makes_the_robust_regression_overflow():
    for seed in range(200):
        result = Problem(*build("ppl_robust_reg", "small", seed=seed), seed).bind(
            TASKS["hvp"], "autograd"
        )()
        assert all(part.isfinite().all() for part in result), seed


def assert_same_value_and_gradient(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    weights = torch.rand_like(ours)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, weights, retain_graph=True),
        torch.autograd.grad(theirs, inputs, weights),
    )


@pytest.mark.parametrize("fused", [False, True])
def test_the_lstm_equals_a_packed_bidirectional_one(fused, float64):
    torch.manual_seed(0)
    lengths, frames = torch.tensor([3, 6, 5]), torch.rand(7, 3, 4, requires_grad=True)
    ours, theirs = (
        _sequences.TwoWayLSTM(4, 5, lengths, fused),
        torch.nn.LSTM(4, 5, bidirectional=True),
    )
    for name, parameter in zip(theirs.state_dict(), ours.parameters(), strict=True):
        setattr(theirs, name, parameter)
    packed = torch.nn.utils.rnn.pack_padded_sequence(frames, lengths, enforce_sorted=False)
    both, _ = torch.nn.utils.rnn.pad_packed_sequence(theirs(packed)[0])
    expected = both[..., :5] + both[..., 5:]
    assert_same_value_and_gradient(ours(frames), expected, [frames, *ours.parameters()])


def test_the_ctc_loss_equals_the_built_in_one(float64):
    torch.manual_seed(0)
    scores = torch.randn(12, 3, 6, requires_grad=True)
    labels, lengths = torch.tensor([[1, 1, 2], [3, 4, 5], [2, 2, 2]]), torch.tensor([12, 7, 5])
    logs = scores.log_softmax(-1)
    expected = torch.nn.functional.ctc_loss(logs, labels, lengths, torch.tensor([3, 3, 3]))
    assert_same_value_and_gradient(_sequences.ctc_loss(logs, labels, lengths), expected, [scores])


def test_generalized_iou_of_known_boxes():
    unit = torch.tensor([0.5, 0.5, 1.0, 1.0])
    others = torch.tensor([[0.5, 0.5, 1.0, 1.0], [1.0, 0.5, 1.0, 1.0], [2.5, 0.5, 1.0, 1.0]])
    assert detr.generalized_iou(unit, others).tolist() == pytest.approx([1, 1 / 3, -1 / 3])


@needs_torch("2.1", "the CPU has other fused kernels")
@pytest.mark.parametrize(
    ("name", "parameter", "task", "api", "operator"),
    [
        ("transformer", "attention", "vhp", "autograd", "flash_attention"),
        ("detr", "attention", "jvp", "func", "flash_attention"),
        ("deepspeech", "ctc", "vhp", "autograd", "ctc_loss"),
        ("deepspeech", "lstm", "jvp", "func", "mkldnn_rnn_layer"),
        ("deepspeech", "lstm", "vjp", "func", "mkldnn_rnn_layer"),
    ],
)
def test_a_fused_kernel_gives_the_same_value_or_names_what_it_lacks(
    name, parameter, task, api, operator
):
    problem = Problem(*build(name, "tiny", **{parameter: "fused"}), seed=0)
    torch.testing.assert_close(problem.output, Problem(*build(name, "tiny"), seed=0).output)
    with pytest.raises(RuntimeError) as raised:
        problem.bind(TASKS[task], api)()
    failure = failures.describe(raised.value)
    assert failure.status == "unsupported"
    assert operator in failure.message


@pytest.mark.parametrize("parameter", ["lstm", "ctc"])
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("task", PRODUCTS)
def test_no_task_merely_fails_on_a_fused_kernel(parameter, api, task):
    problem = Problem(*build("deepspeech", "tiny", **{parameter: "fused"}), seed=0)
    expected = Problem(*build("deepspeech", "tiny"), seed=0).bind(TASKS[task], api)()
    try:
        result = problem.bind(TASKS[task], api)()
    except RuntimeError as error:
        assert failures.describe(error).status == "unsupported", error
    else:
        torch.testing.assert_close(result, expected, rtol=1e-2, atol=1e-2)


def test_no_model_needs_torchvision_or_torchaudio():
    folder = Path(models.__file__).parent
    for file in set(folder.glob("*.py")) - {folder / "_outside.py"}:
        assert not {"torchvision", "torchaudio"} & set(file.read_text().replace(".", " ").split())
