"""What the tool itself costs, against its targets. Exits with 1 when one is missed.

Usage: python -m benchmarks.overhead [BEFORE AFTER]

BEFORE and AFTER are two default runs; without them, it makes up runs of that size.
"""

import contextlib
import io
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from autograd_bench import protocol
from autograd_bench.cli.main import main as tool
from autograd_bench.engine.handle import call_of
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.setup import Setup
from autograd_bench.machine import host
from autograd_bench.markdown import table
from autograd_bench.plan.selection import Selection, choose_workloads, plan_jobs
from autograd_bench.results.records import Round
from tests import factories

DEFAULT_ROWS = 76
ROOT = Path(__file__).resolve().parent.parent

# None of our code: the model's file and torch. Each line of input asks for that many calls.
BARE_LOOP = """
import sys, time, torch
from models.ppl_simple_reg import ppl_simple_reg
torch.set_num_threads(1)
function, inputs = ppl_simple_reg(torch.device("cpu"))
v = torch.rand(())
for line in sys.stdin:
    for _ in range(5):
        torch.autograd.functional.vjp(function, inputs, v, strict=True)
    start = time.perf_counter()
    for _ in range(int(line)):
        torch.autograd.functional.vjp(function, inputs, v, strict=True)
    print((time.perf_counter() - start) / int(line), flush=True)
"""


def beside_a_bare_loop(processes=8, turns=100, calls=10):
    """Our mean time per call over the bare loop's, from fresh processes that take turns."""
    selection = Selection(model_filter="ppl_simple_reg", task_filter="vjp", api="autograd")
    (job,) = plan_jobs(selection, choose_workloads(selection), "cpu")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    logs = []
    for _ in range(processes):
        with (
            subprocess.Popen([sys.executable, "-c", BARE_LOOP], **pipes) as bare,
            Pool(Setup(host.default_memory_limit()), [Interpreter()]) as pool,
        ):
            worker = pool.lanes[0].worker(pool.interpreters[0])
            worker.choose(job, call_of(job, job.cases[0].row))
            ratios = []
            for _ in range(turns):
                print(calls, file=bare.stdin, flush=True)
                theirs = float(bare.stdout.readline())
                ours = statistics.fmean(worker.remote.time(protocol.Slice(5 + calls)).wall[5:])
                ratios.append(math.log(ours / theirs))
            logs.append(statistics.median(ratios))
    return math.exp(statistics.fmean(logs))


def seconds_of_script(script, *arguments):
    def once():
        start = time.perf_counter()
        subprocess.run([sys.executable, ROOT / script, *arguments], check=True, capture_output=True)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(7))


def made_up_runs(folder, rows):
    """As large as runs get: every case has the most calls that a round takes."""
    generator, paths = random.Random(rows), []
    for side in ("before", "after"):
        results = [
            factories.result(f"model{index // 8}", task=f"t{index}") for index in range(rows)
        ]
        for result in results:
            for index in range(8):
                slices = [[generator.gauss(1e-3, 1e-5) for _ in range(50)] for _ in range(4)]
                result.rounds.append(Round(index, slices, {"work": generator.gauss(1e-3, 1e-5)}))
        paths.append(factories.save(factories.run(*results), Path(folder, f"{side}{rows}.txt")))
    return paths


def growth(few, many):
    """The factors in time and memory, without the start-up that would flatter them."""

    def compare(paths):
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            assert tool(["compare", *map(str, paths)]) == 0
        return time.perf_counter() - start

    def peak(paths):
        tracemalloc.start()
        compare(paths)
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    compare(few)
    factors = [compare(many) / statistics.fmean(compare(few) for _ in range(5)) for _ in range(5)]
    return statistics.median(factors), peak(many) / peak(few)


def main():
    with tempfile.TemporaryDirectory() as folder:
        few, many = (made_up_runs(folder, rows) for rows in (DEFAULT_ROWS, 10 * DEFAULT_ROWS))
        run_help = seconds_of_script("functional_autograd_benchmark.py", "--help")
        comparing = seconds_of_script("compare.py", *sys.argv[1:] or few)
        in_time, in_memory = growth(few, many)
    if hasattr(os, "sched_setaffinity"):
        host.pin_to(host.allowed_cpus()[:1])  # so that both loops meet the same CPU
    figures = [
        (
            "time per call of ppl_simple_reg vjp over a bare loop's",
            beside_a_bare_loop(),
            0.97,
            1.03,
        ),
        ("seconds for --help", run_help, 0, 0.3),
        ("seconds to compare two default runs", comparing, 0, 1.5),
        ("factor in time for ten times the rows", in_time, 0, 12),
        ("factor in memory for ten times the rows", in_memory, 0, 12),
    ]
    lines = [
        [name, f"{value:.3g}", f"{low} to {high}", "met" if low <= value <= high else "missed"]
        for name, value, low, high in figures
    ]
    print(table(["what", "measured", "target", ""], lines, aligned=False))
    return int(any(line[-1] == "missed" for line in lines))


if __name__ == "__main__":
    sys.exit(main())
