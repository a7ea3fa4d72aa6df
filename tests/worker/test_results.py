"""A call's result is all that it leaves behind, for every kind of subject."""

import pytest
import torch
from factories import result
from in_process import session_on
from torch.utils.checkpoint import checkpoint

from autograd_bench import protocol
from autograd_bench.engine.fingerprints import to_store
from autograd_bench.plan.case import Source
from autograd_bench.stats import values
from autograd_bench.worker.device import CPU
from autograd_bench.worker.subjects import model as models


def difference(task, before, after):
    """Load each side by its function, and say how their results differ."""
    results = []
    for load in (before, after):
        session = session_on(CPU)
        loaded = session.remote.load(load(), None)
        assert session.remote.choose(protocol.TaskCall(task, "autograd", None)) is None, loaded
        results.append(own := result("a"))
        own.fingerprint = to_store(loaded.data, session.remote.fingerprint())
        own.repeats = True
    return values.difference(*results)


def statement(setup, code):
    return lambda: Source("statement", "", "", "", texts={"setup": setup, "code": code})


AT_ZERO = "from torch import where; x = torch.tensor([0., 1., 2.], requires_grad=True)"
GRADIENT = "torch.autograd.grad(f(x).sum(), x)"
TRAINED = "p = torch.ones(3, requires_grad=True); p.grad = torch.rand(3)"
CHANGES = {
    "a new NaN": (
        (f"{AT_ZERO}; f = lambda x: where(x > 0, where(x > 0, x, 1.).log(), 0.)", GRADIENT),
        (f"{AT_ZERO}; f = lambda x: where(x > 0, x.log(), 0.)", GRADIENT),
    ),
    "an infinity of the other sign": (
        ("x = torch.zeros(2)", "1 / x"),
        ("x = torch.zeros(2)", "-1 / x"),
    ),
    "an update in place": (
        (TRAINED, "p.data.sub_(p.grad, alpha=0.1); None"),
        (TRAINED, "p.data.add_(p.grad, alpha=0.1); None"),
    ),
    "another optimizer": (
        (f"{TRAINED}; opt = torch.optim.AdamW([p])", "opt.step()"),
        (f"{TRAINED}; opt = torch.optim.Adam([p], fused=FUSED)", "opt.step()"),
    ),
    "beside the word empty": (
        (f"{AT_ZERO}; nonempty = 2; f = lambda x: nonempty * x", GRADIENT),
        (f"{AT_ZERO}; nonempty = 3; f = lambda x: nonempty * x", GRADIENT),
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_a_statement_differs_and_the_same_statement_does_not(change):
    fused = str(torch.__version__ >= "2.4")
    before, after = (statement(s.replace("FUSED", fused), code) for s, code in CHANGES[change])
    assert difference("statement", before, after)
    assert not difference("statement", after, after)


def test_a_buffer_that_a_step_updates_twice_differs(monkeypatch):
    def block(is_checkpointed):
        def getter(_device):
            layers = torch.nn.Sequential(
                torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Tanh()
            )
            recomputed = lambda x: checkpoint(layers, x, use_reentrant=False)  # noqa: E731
            return recomputed if is_checkpointed else lambda x: layers(x), torch.rand(4, 2)

        def load():
            monkeypatch.setattr(models, "find_getter", lambda *_: getter)
            return Source("model", "model.py", "model", "model")

        return load

    assert "in the update of Sequential.1." in difference("step", block(False), block(True))
    assert not difference("step", block(True), block(True))


ADAM = """
class Adam:
    def __init__(self, model):
        self.model, self.steps, self.mean = model, 1, 0
    def step(self):
        self.mean = 0.9 * self.mean + 0.1 * torch.ones(1, 2)
        self.model.weight.data.sub_(self.mean / (1 - 0.9**self.steps))
        self.steps += {}
opt = Adam(torch.nn.Linear(2, 1))
"""
HALF = "x = torch.ones(4, dtype=torch.bfloat16)"
PAIR = "a, b = (torch.ones(2, requires_grad=True) for _ in 'ab')"


@pytest.mark.parametrize(
    ("before", "after", "note"),
    [
        (
            (ADAM.format(1), "opt.step()"),
            (ADAM.format(0), "opt.step()"),
            "in the update of Linear.weight in the third call",
        ),
        (
            (HALF, "x.float().exp2().to(x.dtype)"),
            (HALF, "x.float().exp2()"),
            "returned tensor 1 now has the dtype float32, and had bfloat16",
        ),
        ((HALF, "x + 1"), (HALF, "(x + 1).view(2, 2)"), "now has the shape [2, 2], and had [4]"),
        ((TRAINED, "p.norm()"), (TRAINED, "p.data.norm()"), "returned tensor 1 has lost its graph"),
        (
            (PAIR, "(a + 0 * b).sum().backward()"),
            (PAIR, "a.sum().backward()"),
            "the gradient of b is now None, and was zeros",
        ),
        ((HALF, "x, 0 * x"), (HALF, "x, None"), "returned tensor 2 is now None, and was zeros"),
        ((HALF, "x.sum().item()"), (HALF, "x.mean().item()"), "relative error"),
    ],
)
def test_a_change_that_one_calls_values_do_not_show_differs_and_the_note_says_which(
    before, after, note
):
    assert note in difference("statement", statement(*before), statement(*after))
    assert not difference("statement", statement(*after), statement(*after))


def test_a_new_field_that_is_none_changes_nothing():
    assert not difference("statement", statement(HALF, "[x]"), statement(HALF, "[None, x]"))


def getter(monkeypatch, make, **details):
    def load():
        monkeypatch.setattr(models, "find_getter", lambda *_: lambda _device: make())
        return Source("model", "model.py", "model", "model", **details)

    return load


@pytest.mark.parametrize("is_only_stepped", [False, True])
@pytest.mark.parametrize(
    "after", [lambda x: x.tanh().sum(), lambda x: x.detach().tanh().square().sum() + 0 * x.sum()]
)
def test_a_step_on_a_plain_function_compares_the_inputs_gradients(
    monkeypatch, after, is_only_stepped
):
    old, new = (
        getter(monkeypatch, lambda f=f: (f, torch.rand(5)), is_only_stepped=is_only_stepped)
        for f in (lambda x: x.tanh().square().sum(), after)
    )
    assert difference("step", old, new) and not difference("step", new, new)


class Keyed(torch.nn.Linear):
    def forward(self, ids=None, labels=None, **_others):
        return super().forward(torch.eye(3)[ids]).sub(labels).square().sum()


@pytest.mark.parametrize(("task", "wrt"), [("step", None), ("vjp", None), ("vjp", "parameters")])
def test_a_dict_of_inputs_goes_in_as_keywords_where_forward_wants_that(monkeypatch, task, wrt):
    inputs = {"ids": torch.tensor([0, 2]), "labels": torch.ones(2, 1)}
    one = getter(monkeypatch, lambda: (Keyed(3, 1), inputs), wrt=wrt)
    session = session_on(CPU)
    session.remote.load(one(), None)
    session.remote.choose(protocol.TaskCall(task, "autograd", None))
    assert any(tensor.norm for tensor in session.remote.fingerprint())


@pytest.mark.parametrize("last", [torch.ones(2), torch.arange(2)])
def test_a_step_differentiates_by_every_tensor_of_a_container(last, monkeypatch):
    def getter(_device):
        return lambda batch: batch[0].square().sum() + batch[1].sum(), ([torch.ones(2), last],)

    monkeypatch.setattr(models, "find_getter", lambda *_: getter)
    session = session_on(CPU)
    session.remote.load(Source("model", "model.py", "model", "model", is_only_stepped=True))
    assert session.remote.choose(protocol.TaskCall("step", "autograd", None)) is None
    names = {tensor.name for tensor in session.remote.fingerprint()} - {None}
    assert names == {f"item {i} of its input" for i in range(1 + last.is_floating_point())}
