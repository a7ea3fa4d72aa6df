"""A call's result is all that it leaves behind, for every kind of subject."""

import pytest
import torch
from factories import result
from in_process import session_on
from torch.utils.checkpoint import checkpoint

from autograd_bench import protocol
from autograd_bench.plan.case import Source
from autograd_bench.results.records import Fingerprint
from autograd_bench.stats import values
from autograd_bench.worker.device import CPU
from autograd_bench.worker.subjects import model as models


def difference(task, before, after):
    """Load each side by its function, and say how their results differ."""
    results = []
    for load in (before, after):
        session = session_on(CPU)
        loaded = session.reply_to(protocol.Load(load(), None))
        assert session.reply_to(protocol.Choose(task, "autograd", None)) is None, loaded
        results.append(own := result("a"))
        own.fingerprint = Fingerprint(loaded.data, session.reply_to(protocol.TakeFingerprint()))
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
