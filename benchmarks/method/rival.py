"""One side of a comparison by another tool, on the same call that we time.

Usage: python -m benchmarks.method.rival classic|pyperf|timer OUTPUT
"""

import importlib
import statistics
import sys
import time
from functools import cache
from pathlib import Path

MODEL, TASK = "multiheadattn", "vjp"
# For the timer and for `ab`. pyperf's defaults take about twice as long.
SECONDS_A_SIDE = 35


@cache
def call():
    import torch  # late, so that pyperf's controlling process does not pay for it

    from autograd_bench.plan.tasks import TASKS
    from autograd_bench.worker.model.problem import Problem

    torch.set_num_threads(1)
    torch.manual_seed(0)
    module = importlib.import_module(f"models.{MODEL}")
    made = getattr(module, MODEL)(torch.device("cpu"), **module.WORKLOAD["sizes"]["small"])
    bound = Problem(*made, seed=0).bind(TASKS[TASK], "autograd")
    bound()
    return bound


def seconds_for(loops):
    bound, start = call(), time.perf_counter()
    for _ in range(loops):
        bound()
    return time.perf_counter() - start


def classic(output):
    """One process, one warm-up, and the mean of ten calls."""
    Path(output).write_text(str(statistics.fmean(seconds_for(1) for _ in range(10))))


def timer(output):
    from torch.utils.benchmark import Timer

    found = Timer("call()", globals={"call": call()}).blocked_autorange(min_run_time=SECONDS_A_SIDE)
    Path(output).write_text(str(found.median))


def by_pyperf(output):
    """With its defaults: a calibration, and then 20 processes."""
    import pyperf

    runner = pyperf.Runner(program_args=("-m", "benchmarks.method.rival", "pyperf", output))
    flags = sys.argv[3:]  # which pyperf passes to its own workers
    runner.parse_args(flags or ["--quiet", "--copy-env", "--output", output])
    runner.bench_time_func(f"{MODEL} {TASK}", seconds_for)


if __name__ == "__main__":
    {"classic": classic, "pyperf": by_pyperf, "timer": timer}[sys.argv[1]](sys.argv[2])
