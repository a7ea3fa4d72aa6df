"""One side of a comparison by another method, on the same calls that we time.

Usage: python -m benchmarks.method.rival classic|pyperf OUTPUT
"""

import importlib
import json
import statistics
import sys
import time
from functools import cache
from itertools import product
from pathlib import Path

from autograd_bench.plan.tasks import APIS, TASKS
from autograd_bench.plan.workloads import built_in_workloads
from benchmarks.method import conditions

ROWS = list(product(conditions.MODELS, conditions.TASKS, APIS))


@cache
def call_of(model, task, api):
    import torch  # late, so that pyperf's controlling process does not pay for it

    from autograd_bench.worker.problem import Problem

    torch.set_num_threads(1)
    torch.manual_seed(0)
    sizes = next(found.sizes for found in built_in_workloads() if found.name == model)
    getter = getattr(importlib.import_module(f"models.{model}"), model)
    function, inputs = getter(torch.device("cpu"), **sizes[conditions.SIZE])
    return Problem(function, inputs, seed=0).bind(TASKS[task], api)


def seconds_for(loops, *row):
    call = call_of(*row)
    start = time.perf_counter()
    for _ in range(loops):
        call()
    return time.perf_counter() - start


def classic(output):
    """One process; for each case one warm-up, and the mean of ten calls."""
    means = {}
    for row in ROWS:
        seconds_for(1, *row)
        means[" ".join(row)] = statistics.fmean(seconds_for(1, *row) for _ in range(10))
    Path(output).write_text(json.dumps(means))


def by_pyperf(output):
    """Its default of 20 processes a case would take 25 times as long as `ab` gets."""
    import pyperf

    program = ("-m", "benchmarks.method.rival", "pyperf", output)
    runner = pyperf.Runner(processes=1, values=10, loops=50, program_args=program)
    flags = sys.argv[3:]  # which pyperf passes to its own workers
    runner.parse_args(flags or ["--quiet", "--copy-env", "--output", output])
    for row in ROWS:
        runner.bench_time_func(" ".join(row), seconds_for, *row)


if __name__ == "__main__":
    {"classic": classic, "pyperf": by_pyperf}[sys.argv[1]](sys.argv[2])
