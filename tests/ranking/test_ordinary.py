"""`rank` on functions as people write them, against plain torch."""

import dataclasses
import json
import re

import pytest
import torch
from commands import USER_MODELS, models, tool
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map
from user_models import ordinary
from user_models.ordinary import Scored

OF_A_LOSS = (
    *("nested_dicts", "named_tuple", "ordered_and_masked", "complex_beside_real", "complex_layer"),
    *("conjugated_view", "graph_convolution", "edge_weights", "sparse_bags", "frozen_and_integer"),
    *("counts_its_calls", "moving_average", "batch_norm_in_training", "target_under_no_grad"),
    *("scaled_by_its_data", "padded_tokens", "reversed_by_a_hook", "rare_words_count_more"),
)
OF_ANY = ("dataclass_output", "named_output", "sparse_output", "relu_in_place")
TWICE = ("nested_dicts", "ordered_and_masked", "target_under_no_grad", "padded_tokens")
UNCHECKED = ("moving_average", "reversed_by_a_hook", "rare_words_count_more")


def pasted(row, function, inputs):
    scope = {"function": function, "inputs": inputs}
    exec(row["code"], scope)
    return scope["result"]


def flat(result):
    return torch.cat([tensor.to_dense().flatten() for tensor in tree_flatten(result)[0]])


def made(name):
    torch.manual_seed(0)
    return getattr(ordinary, name)("cpu")


def by_plain_torch(name, want):
    function, inputs = made(name)
    arguments = inputs if type(inputs) is tuple else (inputs,)
    given = [t for t in tree_flatten(arguments)[0] if torch.is_tensor(t)]
    given = [t for t in given if t.is_floating_point() or t.is_complex()]
    leaves = [t.requires_grad_() for t in [t for t in given if not t.is_sparse] or given]
    leaves = leaves or [p for p in function.parameters() if p.requires_grad]
    output = function(*tree_map(lambda t: t.clone() if torch.is_tensor(t) else t, arguments))

    def gradient(value):
        found = torch.autograd.grad(value, leaves, create_graph=True, allow_unused=True)
        return [0 * x if part is None else part for x, part in zip(leaves, found, strict=True)]

    def jacobians(y):
        rows = [gradient(value) for value in y.to_dense().flatten()]
        return [torch.stack([row[i].to_dense() for row in rows]) for i in range(len(leaves))]

    if name == "edge_weights":
        return torch.autograd.grad(output, leaves)[0].coalesce().values()
    parts = tree_flatten(vars(output) if dataclasses.is_dataclass(output) else output)[0]
    outputs = [torch.view_as_real(y) if y.is_complex() else y for y in parts if y.requires_grad]
    first = [block for y in outputs for block in jacobians(y)]
    return flat([jacobians(block) for block in first] if want == "hessian" else first).detach()


@pytest.mark.parametrize(
    ("name", "want"),
    [
        *((name, "gradient") for name in OF_A_LOSS),
        *((name, "jacobian") for name in OF_ANY),
        *((name, "hessian") for name in TWICE),
    ],
)
def test_every_ranked_strategys_code_gives_what_plain_torch_does(rank, name, want):
    ranking, expected = rank(*made(name), want), by_plain_torch(name, want)
    assert {row["status"] for row in ranking.rows} <= {"ok", "unsupported"}, ranking
    assert ranking.best["checked"] == (name not in UNCHECKED), ranking
    for row in ranking.rows:
        if row["rank"]:
            found = flat(pasted(row, *made(name)))
            assert found.tolist() == pytest.approx(expected.tolist(), 1e-4, 1e-5), row["strategy"]


@pytest.mark.parametrize("command", ["run", "ab"])
def test_run_and_ab_take_them_all(command):
    flags = ("--task-filter", "vjp,jvp", "--gpu", -1, "--num-threads", 1, "--num-iters", 1)
    done = tool(command, *models("ordinary.py", *OF_A_LOSS, *OF_ANY), *flags, "--format", "json")
    rows = [row for row in json.loads(done.stdout)["rows"] if row["task"] == "vjp"]
    by_backpropagation = [row for row in rows if row["api"] == "autograd"]
    assert done.returncode == 0, done.stderr
    assert len(by_backpropagation) == len(OF_A_LOSS) + len(OF_ANY)
    assert all(row["seconds" if command == "run" else "speedup"] for row in by_backpropagation)
    if command == "run":
        assert re.search(
            "two APIs give different values: forward mode ignores no_grad", done.stdout
        )


def statuses(ranking):
    return {row["strategy"]: row["status"] for row in ranking.rows}


def test_a_padding_row_keeps_backpropagations_gradient():
    done = tool(
        "rank", *models("ordinary.py", "padded_tokens"), "--want", "gradient", "--rounds", 1
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"jacfwd \| unsupported .* forward mode ignores padding_idx", done.stdout)
    assert re.search(r"on purpose, by padding_idx of an embedding \(ordinary.py, line", done.stdout)


def test_a_function_that_writes_its_input_gets_a_clone(rank):
    point = torch.tensor([0.1, 0.2, 0.3])
    ranking = rank(lambda x: x.mul_(2).sin(), point, "jacobian")
    assert {(row["status"], row["checked"]) for row in ranking.rows} == {("ok", True)}
    assert re.match("the function changes its input in place.*clone", ranking.warnings[0])
    found = pasted(ranking.best, lambda x: x.mul_(2).sin(), point)
    assert found.diag().tolist() == pytest.approx([1.960, 1.842, 1.651], abs=1e-3)
    assert point.tolist() == pytest.approx([0.1, 0.2, 0.3])


@pytest.mark.parametrize("want", ["gradient", "jvp", "hvp", "jacobian", "hessian"])
@pytest.mark.parametrize("count", [1, 2])
def test_no_printed_code_keeps_a_graph(rank, want, count):
    net, inputs = nn.Sequential(nn.Linear(2, 3), nn.SiLU()), tuple(torch.rand(count, 2))

    def function(*points):
        return net(sum(points)).square().sum()

    rows = [row for row in rank(function, inputs, want).rows if row["rank"]]
    assert len(rows) >= 4
    assert [r["strategy"] for r in rows if flat(pasted(r, function, inputs)).requires_grad] == []


def test_an_integer_beside_the_values_in_a_dict_is_a_constant(rank):
    data = {"values": torch.tensor([1.0, 2.0]), "times": torch.tensor([1, 2])}

    def function(data):
        return (data["times"] * data["values"] ** 3).sum()

    assert pasted(rank(function, data, "hessian").best, function, data).tolist() == [
        [6, 0],
        [0, 24],
    ]


def test_the_samples_may_lie_in_a_dict(rank):
    batch = {"in": torch.randn(4, 3), "out": torch.randn(4, 1), "scale": 2}
    model = Scored(lambda m, b: (m["net"](b["in"]) - b["out"]).square().mean(), net=nn.Linear(3, 1))
    ranking = rank(model, batch, "per-sample-gradients", wrt="parameters")
    residuals = 2 * (model.layers["net"](batch["in"]) - batch["out"]).detach()
    expected = (residuals * batch["in"])[:, None], residuals
    torch.testing.assert_close(pasted(ranking.best, model, batch), expected)


def test_a_complex_gradient_is_torchs_own(rank):
    function, point = lambda z: z.abs().square().sum(), torch.tensor([1 + 2j])
    assert pasted(rank(function, point).best, function, point).item() == pytest.approx(2 + 4j)


def test_torchs_limits_on_sparse_tensors_are_no_failure(rank):
    matrix = torch.eye(3)
    ranking = rank(lambda x: (matrix.to_sparse_csr() @ x).tanh(), torch.randn(3, 1), "jacobian")
    assert set(statuses(ranking).values()) == {"ok", "unsupported"}


def test_a_result_of_another_dtype_gets_a_note(rank):
    rows = rank(lambda x: 3.0 * x[1] + x.sum(), torch.rand(2), "jacobian").rows
    notes = {row["strategy"]: row["message"] for row in rows}
    assert re.match(r"returns float64, where .* returns float32", notes["jacfwd"])
    assert notes["jacrev"] is None


def test_a_smooth_sum_of_many_terms_is_checked(rank):
    def function(x):
        for _ in range(10):
            x = x.sin().cos()
        return x.sum()

    assert rank(function, torch.randn(512, 512), strategy="autograd.grad").best["checked"]


def without_create_graph(x):
    (slope,) = torch.autograd.grad(x.sin().sum(), x)
    return (slope * x).sum()


@pytest.mark.parametrize(
    ("function", "point", "want", "cause"),
    [
        (lambda x: (x * x.mean().item()).sum(), [1.0, 2], "gradient", r"\.item\(\)"),
        (lambda x: (x * float(x[0])).sum(), [1.0, 2], "gradient", r"float\(\)"),
        (lambda x: torch.tensor([x[0], x[1]]) @ x, [1.0, 2], "gradient", r"torch.tensor\(\)"),
        (without_create_graph, [1.0, 2], "gradient", "torch.autograd.grad without create_graph"),
        (lambda x: (-x.norm().square()).exp(), [0.0, 0], "hessian", "norm"),
        (lambda x: x.square().sum().sqrt().cos(), [0.0, 0], "gradient", "sqrt"),
        (lambda x: x.where(x < 0, x.sqrt()).sum(), [-1.0, 2], "gradient", "sqrt"),
    ],
)
def test_the_cause_of_a_wrong_result_is_named_with_its_line(rank, function, point, want, cause):
    ranking = rank(function, torch.tensor(point), want, api="autograd")
    assert ranking.best is None and "wrong" in statuses(ranking).values()
    assert re.match(rf"{cause} \(\S+, line \d+\)", ranking.warnings[-1]), ranking.warnings


@pytest.mark.parametrize("is_parametrized", [False, True])
def test_a_layer_that_changes_its_state_is_named_wherever_it_is_in_the_way(rank, is_parametrized):
    def ranked(training):
        given = {"is_parametrized": is_parametrized, "training": training}
        return rank(f"{USER_MODELS / 'ordinary.py'}:spectral", wrt="parameters", parameters=given)

    ranking = ranked(training=True)
    cause = r"the layer 'layers.net.* changes its state .* in training mode; call .eval\(\)"
    assert re.search(cause, " ".join(ranking.warnings))
    assert all(re.search(cause, row["message"]) for row in ranking.rows if row["status"] != "ok")
    assert ranked(training=False).best["checked"]


def test_a_tensor_that_outlives_the_call_is_named(rank):
    memory = torch.zeros(2)
    warnings = rank(lambda x: (x * memory.add_(1)).sum(), torch.rand(2), api="autograd").warnings
    assert re.search(r"add_ \(\S+, line \d+\) changes a tensor", " ".join(warnings))


def test_strategies_that_disagree_are_not_ranked_together_even_without_a_check(rank):
    ranking = rank(*made("target_under_no_grad"), check=False)
    (unranked,) = [row for row in ranking.rows if not row["rank"]]
    assert (unranked["strategy"], unranked["code"]) == ("jacfwd", None)
    assert "differs from autograd.grad" in unranked["message"]
    assert "the strategies disagree with each other" in " ".join(ranking.warnings)


def test_a_librarys_line_is_named_in_full_with_advice_that_fits(rank, tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    (site / "masking.py").write_text("def mask(m):\n    return None if m.all() else m\n")
    monkeypatch.syspath_prepend(site)
    from masking import mask

    def loss(weights, points):
        return (points @ weights).sum() if mask(points > -9) is None else weights.sum()

    ranking = rank(loss, (torch.rand(2), torch.rand(3, 2)), "per-sample-gradients")
    (note,) = [row["message"] for row in ranking.rows if row["strategy"] == "vmap(grad)"]
    assert re.match(r"masking.py, line 2: vmap: .*called from \S+, line \d+", note)
    assert note.endswith("or use torch.where") and "--api" not in note
