"""What `rank` does about a missing derivative, a lack of memory, and many vectors at one point."""

from functools import partial

import psutil
import pytest
import torch
from commands import USER_MODELS, forked, models, rows_of, tool
from releases import needs_fused_attention
from torch import nn
from torch.utils._pytree import tree_map
from user_models import research

from autograd_bench.ranking import fitting
from autograd_bench.ranking.records import Contest, Entry
from autograd_bench.ranking.strategies import strategies
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.rank.question import Question

ON_THE_CPU = ("--gpu", -1, "--num-threads", 1, "--rounds", 1, "--format", "json")


def by_name(ranking):
    return {row["strategy"]: row for row in ranking.rows}


@needs_fused_attention
def test_fused_attention_gets_the_math_backend(rank):
    ranking = rank(*research.attention("cpu"), "hvp", wrt="parameters")
    rows = by_name(ranking)
    for name in ("autograd.grad twice", "jvp(grad)"):
        assert rows[name]["status"] == "unsupported"
        assert rows[f"{name} with math attention"]["checked"]
        assert rows[f"{name} with math attention"]["rank"]
    assert "SDPBackend.MATH" in ranking.best["code"]
    assert torch.backends.cuda.flash_sdp_enabled()


@needs_fused_attention
def test_a_loop_under_vmap_is_ranked_beside_its_remedy(rank):
    rows = by_name(rank(*research.attention("cpu"), "per-sample-gradients"))
    assert rows["vmap(grad)"]["rank"] and rows["vmap(grad)"]["fallbacks"]
    assert rows["vmap(grad) with math attention"]["rank"]
    assert not rows["vmap(grad) with math attention"]["fallbacks"]


def test_an_lstm_gets_one_dnn_turned_off(rank):
    rows = by_name(rank(*research.recurrent("cpu"), "jvp", strategy=["forward_ad with oneDNN off"]))
    assert {name: (row["status"], row["checked"]) for name, row in rows.items()} == {
        "forward_ad": ("unsupported", False),
        "forward_ad with oneDNN off": ("ok", True),
    }
    assert torch.backends.mkldnn.enabled


def test_where_only_the_user_can_help_the_line_is_named(rank):
    ranking = rank(*research.attention("cpu", reads_its_mask=True), "per-sample-gradients")
    assert ranking.best["strategy"] == "autograd.grad by sample"
    (warning,) = ranking.warnings
    assert all(text in warning for text in ("vmap(grad)", "research.py, line", "ready-made mask"))


def test_a_remedy_that_changes_the_function_stays_advice(rank):
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    ranking = rank(model, torch.rand(3), "jacobian", strategy=["jacfwd", "jacrev"])
    assert set(by_name(ranking)) == {"jacfwd", "jacrev"}
    assert ".eval()" in by_name(ranking)["jacfwd"]["message"]


def test_a_kept_product_has_a_set_up_and_a_rank_only_when_it_is_alone(rank):
    question = lambda x: x.sin().prod(), torch.rand(4), "hvp"
    rows = by_name(rank(*question))
    for name in ("kept autograd.grad", "kept vjp(grad)", "linearize(grad)"):
        assert (rows[name]["checked"], rows[name]["rank"]) == (True, None)
        assert rows[name]["set_up_seconds"] > 0
    assert "product(v)" in rank(*question, strategy=["kept vjp(grad)"]).best["code"]


class _WrongThirdDerivative(torch.autograd.Function):
    """The sine, whose derivatives go round, with a wrong sign in one of them."""

    @staticmethod
    def forward(ctx, x, order):
        ctx.save_for_backward(x)
        ctx.order = order
        return [x.sin(), x.cos(), -x.sin(), x.cos()][order]

    @staticmethod
    def backward(ctx, gradient):
        return gradient * _WrongThirdDerivative.apply(*ctx.saved_tensors, ctx.order + 1), None


@pytest.mark.parametrize(("then_backward", "status"), [(False, "ok"), (True, "wrong")])
def test_the_gradients_are_checked_apart_from_the_result(rank, then_backward, status):
    layer = nn.Linear(2, 3)

    def function(x):
        return _WrongThirdDerivative.apply(layer(x), 0).sum(1)

    options = {"strategy": ["autograd.grad loop"], "then_backward": then_backward}
    (row,) = rank(function, torch.rand(4, 2), "laplacian", **options).rows
    assert row["status"] == status
    assert ("its backward pass" in (row["message"] or "")) == then_backward


def test_a_forward_formula_that_spoils_the_backward_pass_is_no_failure(rank):
    model = nn.Sequential(nn.Linear(3, 3), nn.LogSoftmax(-1))
    rows = rank(lambda x: model(x)[0], torch.rand(3), "hvp", then_backward=True).rows
    assert {row["status"] for row in rows} == {"ok", "unsupported"}


@pytest.mark.parametrize(
    ("least", "most"), [(1, 0), (1, 1), (1, 5), (1, 8), (1, 100), (1, 700), (1, 1999), (20, 300)]
)
def test_the_search_ends_near_the_largest_chunks_that_fit(least, most):
    form = Question(Problem(torch.sin, [torch.rand(2000)], 0, None), "jacobian").form
    family = [s for s in strategies("jacobian", form) if s.name.startswith("jacrev")]
    contest, tried = Contest(None, "jacobian", form, entries=list(map(Entry, family))), []

    def size_of(entry):
        return int(entry.strategy.name.partition("chunks of ")[2] or 2000)

    def check(entry):
        tried.append(entry)
        entry.status = "ok" if least <= size_of(entry) <= most else "out-of-memory"

    for entry in contest.entries:
        check(entry)
    fitting.search_chunk_sizes(contest, check)
    assert most / 1.3 <= max(map(size_of, contest.sound), default=0) <= most
    assert len(contest.entries) <= len(family) + 1
    assert len(tried) <= len(family) + 6


def test_under_a_limit_the_recommendation_fits():
    # A CUDA wheel takes hundreds of megabytes more than a CPU wheel before it has done anything.
    limit = forked(lambda: psutil.Process().memory_info().rss // 2**20) + 300
    flags = ("--want", "jacobian", "--strategy", "jacrev*", "--max-memory", f"{limit}M")
    done = tool("rank", *models("research.py", "hungry"), *flags, *ON_THE_CPU)
    rows = rows_of(done, key="strategy")
    assert rows["jacrev"]["status"] == "out-of-memory"
    (best,) = (row for row in rows.values() if row["recommended"])
    assert "chunks" in best["strategy"] and best["checked"]
    assert best["peak_bytes"] < 300 * 2**20


@pytest.mark.parametrize(
    ("getter", "flags"),
    [
        ("attention", ["--want", "hvp", "--wrt", "parameters"]),
        ("recurrent", ["--want", "jvp"]),
        ("field", ["--want", "laplacian", "--then-backward"]),
        ("field", ["--want", "ntk"]),
        ("field", ["--want", "gauss-newton"]),
    ],
)
def test_every_printed_snippet_runs_beside_nothing_but_its_getter(getter, flags):
    rows = rows_of(tool("rank", *models("research.py", getter), *flags, *ON_THE_CPU), "strategy")
    codes = [row["code"] for row in rows.values() if row["code"]]
    assert len(codes) >= 4
    getters = (USER_MODELS / "research.py").read_text()

    def result_of(code):
        torch.set_num_threads(1)
        exec(f"{getters}\ntorch.manual_seed(0)\n{code}", scope := {})
        return tree_map(torch.Tensor.detach, scope["result"])

    first, *others = (forked(partial(result_of, code)) for code in codes)
    for other in others:
        torch.testing.assert_close(other, first, rtol=1e-4, atol=1e-6)


def test_a_strategy_that_cannot_run_in_float64_leaves_the_gradients_check_to_another(rank):
    ranking = rank(*research.last_state("cpu"), "batched-jacobian", then_backward=True)
    assert {row["status"] for row in ranking.rows} == {"ok", "unsupported"}
    assert all(row["checked"] for row in ranking.rows if row["rank"])
    assert not ranking.warnings


def test_torchs_wrong_third_derivative_of_layer_norm_is_named(rank):
    model = nn.Sequential(nn.Linear(2, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 1))
    options = {"then_backward": True, "api": "autograd"}
    ranking = rank(model, torch.rand(3, 2), "laplacian", **options)
    assert {row["status"] for row in ranking.rows} == {"wrong"}
    (warning,) = ranking.warnings
    assert "third derivatives of layer_norm" in warning


@pytest.mark.parametrize(
    ("want", "warning"), [("ntk", "not to the parameters"), ("laplacian", "derivative is zero")]
)
def test_an_answer_that_is_probably_not_the_one_meant_gets_a_warning(rank, want, warning):
    layer = nn.Linear(3, 1)
    (found,) = rank(lambda x: layer(x).relu() + x.sum(1, True), torch.rand(4, 3), want).warnings
    assert warning in found
