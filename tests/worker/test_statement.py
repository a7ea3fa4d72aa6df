"""Statements, one pass alone, dtypes and autocast, in a worker's session."""

import re
import sys
import time

import pytest
import torch
from in_process import session_on

from autograd_bench import protocol
from autograd_bench.errors import CaseFailure
from autograd_bench.plan import overhead
from autograd_bench.plan.case import Source
from autograd_bench.plan.workloads import models_folder
from autograd_bench.stats.agreement import are_equal, mismatch
from autograd_bench.worker.device import CPU
from autograd_bench.worker.subjects import model as models


@pytest.fixture
def session():
    yield session_on(CPU)
    torch.set_default_dtype(torch.float32)


def load(session, task="statement", texts=None, **details):
    kind, path = "statement" if texts else "model", str(models_folder() / "any.py")
    source = Source(kind, path, "any", "", texts=texts or {}, **details)
    loaded = session.remote.load(source, None)
    if not isinstance(loaded, CaseFailure):
        assert session.remote.choose(protocol.TaskCall(task, "autograd", None)) is None
    return loaded


def state(session, code, setup="", **details):
    return load(session, texts={"setup": setup, "code": code}, **details)


def value(session, nudge=0):
    return session.remote.fingerprint(nudge)


def test_a_block_is_timed_as_one_and_costs_no_call_of_a_function(session, monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "perf_counter_ns", lambda: now.__setitem__(0, now[0] + 100) or now[0])
    session.timer = type(session.timer)(CPU)
    monkeypatch.setattr(time, "fake_now", now, raising=False)
    state(session, "now[0] += 1000", "import time; now = time.fake_now")
    timed = session.remote.time(protocol.Slice(3, block=500))
    assert timed.wall == pytest.approx([1e-6] * 3, rel=3e-4)
    assert timed.usage.calls == 1500


@pytest.mark.parametrize(
    ("code", "setup", "norms"),
    [
        ("x * n", "x = torch.ones(4)", [6]),
        ("y = x + 1\n(y, {'k': y.long()})", "x = torch.ones(4)", [4, 4]),
        ("x += 1; x", "x = torch.zeros(4)", [2]),
        ("x.add_(1)", "x = torch.zeros(4)", [2]),
        ("sqrt(4) * x", "from math import *\nx = torch.ones(1)", [2]),
        ("[x * i for i in range(2)]", "x = torch.ones(1)", [0, 1]),
        ("torch.fft.fft(x)", "x = torch.ones(4)", [4]),
        ("x.log()", "x = -torch.ones(4)", [0]),
        ("x.dim()", "x = torch.ones(4)", []),
        ("y = x * 2", "x = torch.ones(4)", []),
        ("torch.empty(9)", "", [0]),
        ("# nothing", "", []),
    ],
)
def test_the_value_of_an_expression_is_that_of_its_first_run(session, code, setup, norms):
    state(session, code, setup, arguments={"n": "3"})
    assert [t.norm for t in value(session) if not t.name and t.call == 1] == norms


def test_a_nudge_moves_the_setups_tensors_and_then_puts_them_back(session):
    state(session, "x.sin()", "x = torch.rand(50, requires_grad=True)")
    plain, nudged = value(session), value(session, 1)
    assert plain != nudged and are_equal(plain, nudged) and value(session) == plain


@pytest.mark.parametrize(
    ("code", "setup", "message"),
    [
        (
            "y.backward()",
            "y = torch.ones(1, requires_grad=True).exp()",
            "cannot be repeated: .*retain_graph",
        ),
        ("items.pop()", "items = [1]", "cannot be repeated: IndexError"),
        ("1\nz + 1", "", "--stmt, line 2: NameError"),
        ("pass", "1 / 0", "--setup, line 1: ZeroDivisionError"),
    ],
)
def test_a_statement_that_fails_says_how(session, code, setup, message):
    loaded = state(session, code, setup)
    failure = loaded if isinstance(loaded, CaseFailure) else value(session)
    assert re.search(message, failure.message)


@pytest.mark.parametrize("name", overhead.CASES)
def test_each_overhead_case_repeats_and_leaves_no_mode_on(session, name):
    _, statement = overhead.CASES[name]
    for _ in range(2):
        loaded = state(session, statement.code, statement.setup, arguments={"n": "8"})
        assert isinstance(loaded, protocol.Loaded), loaded
    counts = [session.remote.count(after=1) for _ in range(2)]
    assert counts[0] == counts[1] and torch.is_grad_enabled()
    assert counts[0].operator_calls or name.startswith("empty")


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float16", "complex64", "complex128"])
def test_the_dtype_reaches_what_the_setup_makes(session, dtype):
    setup = "a = torch.rand(2); b = torch.tensor([1.0]); "
    setup += "c = torch.nn.Linear(1, 1).bias; i = torch.arange(2)"
    loaded = state(session, "assert a.dtype == dtype", setup, dtype=dtype)
    assert value(session) == []
    assert loaded.signature == f"{dtype}[2], {dtype}[1], {dtype}[1], int64[2]"


def is_under_autocast():
    return (torch.eye(1) @ torch.eye(1)).dtype == torch.bfloat16


def test_autocast_reaches_a_statement_and_ends_with_each_block(session):
    loaded = state(
        session, "assert (a @ a).dtype == torch.bfloat16", "a = torch.eye(2)", autocast="bfloat16"
    )
    assert isinstance(loaded, protocol.Loaded) and value(session) == [] and not is_under_autocast()


class Counted(torch.autograd.Function):
    passes = None

    @staticmethod
    def forward(ctx, x):
        Counted.passes.append(("forward", is_under_autocast()))
        return x * 3

    @staticmethod
    def backward(ctx, gradient):
        Counted.passes.append(("backward", is_under_autocast()))
        return gradient * 3


@pytest.mark.parametrize("task", ["forward", "backward"])
def test_one_pass_is_timed_alone_and_only_the_forward_is_under_autocast(session, monkeypatch, task):
    monkeypatch.setattr(models, "find_getter", lambda *_: lambda _: (Counted.apply, torch.ones(4)))
    monkeypatch.setattr(Counted, "passes", [])
    load(session, task, autocast="bfloat16")
    Counted.passes.clear()
    session.remote.time(protocol.Slice(3))
    session.remote.count()
    assert Counted.passes == [(task, task == "forward")] * 4
    found = value(session)
    if task == "forward":
        assert session.call.run().requires_grad and found[0].norm == 6
    else:
        session.remote.choose(protocol.TaskCall("vjp", "autograd", None))
        assert found[0].norm and not mismatch(found, value(session))


def test_a_statement_goes_on_from_its_own_last_call_as_in_a_plain_loop(session):
    state(session, "seen.append(x.add_(1).item())", "x = torch.zeros(1); seen = []")
    session.remote.time(protocol.Slice(30, block=10))
    assert session.subject.state()["seen"] == [*range(1, 301)]


def test_the_gradients_that_a_statement_leaves_are_among_its_values_by_name(session):
    setup = "net = torch.nn.Linear(2, 1); x = torch.ones(2, requires_grad=True); idle = x.detach()"
    state(session, "(3 * net(x)).sum().backward()", setup)
    prints = value(session)
    assert [tensor.name for tensor in prints] == ["net.weight", "net.bias", "x"] * 2
    assert (prints[1].norm, prints[4].norm) == (3, 9)


def test_a_setup_imports_from_the_current_folder(session, tmp_path, monkeypatch):
    (tmp_path / "beside_the_user.py").write_text("SIZE = 3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    loaded = state(session, "x", "from beside_the_user import SIZE; x = torch.ones(SIZE)")
    assert loaded.signature == "float32[3]"


def test_what_a_first_call_imported_can_be_imported_ahead_of_it(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    session = session_on(CPU)
    texts = {"setup": "", "code": "import imported_late"}
    session.remote.load(Source("statement", "", "", "", texts=texts))
    session.remote.choose(protocol.TaskCall("statement", "autograd", None))
    session.remote.fingerprint()
    session.remote.load(Source("statement", "", "", "", texts=texts))  # which now imports nothing
    session.remote.choose(protocol.TaskCall("statement", "autograd", None))
    names = session.remote.settle().imports
    assert "imported_late" in names
    del sys.modules["imported_late"]
    session.remote.import_modules([*names, "no_such_module"])
    assert sys.modules.pop("imported_late")
