"""A new kind of subject takes one class, and one line among the kinds."""

import subprocess
import sys

import fakes
import torch
from commands import ROOT
from in_process import InProcess

from autograd_bench.comparison import from_turns
from autograd_bench.comparison.ab import Turns
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.output.saving import Saver
from autograd_bench.plan.case import Case
from autograd_bench.plan.selection import Job
from autograd_bench.plan.workloads import Workload
from autograd_bench.worker.subjects import KINDS
from autograd_bench.worker.subjects.base import Subject
from autograd_bench.worker.timing.loop import Call


class Sorting(Subject):
    """A toy: sorts some random numbers."""

    def __init__(self, source, session):
        super().__init__(source, session)
        self.reseed()
        self.inputs = [torch.rand(100)]

    def call(self, choice):
        return Call(self.inputs[0].sort)


def test_a_toy_subject_is_checked_counted_timed_and_judged(monkeypatch):
    monkeypatch.setitem(KINDS, "sorting", Sorting)

    case = Case("toy", "forward", "autograd", None, {}, "float32", "cpu", None)
    jobs = [Job(Workload("toy", ROOT, "", ("forward",), kind="sorting"), (case,), {}, {})]
    setup = fakes.setup(allocator="system")
    with Pool(setup, [Interpreter(), Interpreter()], launcher=InProcess()) as pool:
        pool.keep_to_one_lane()
        run = fakes.new_run(pool, jobs, rounds=5, calls=10)
        Turns(pool, jobs, run, Saver(run, None, print, False, bool)).take(600)
    (row,) = from_turns.comparison(run, margin=100).rows
    assert (row.verdict, row.unchecked) == ("same", None) and row.counts[1].operator_calls


def test_the_workers_core_runs_without_torch():
    code = "import sys, autograd_bench.worker.parent; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
