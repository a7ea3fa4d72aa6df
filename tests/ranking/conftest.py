import pytest
import torch
from in_process import InProcess

import autograd_bench
from autograd_bench.engine import pool
from autograd_bench.ranking import timing


@pytest.fixture
def rank(monkeypatch):
    """With the checks alone: the ranks then follow the few calls that those make."""
    monkeypatch.setattr(pool, "Launcher", InProcess)
    monkeypatch.setattr(timing, "time_strategies", lambda *_: None)
    torch.manual_seed(0)
    return autograd_bench.rank
