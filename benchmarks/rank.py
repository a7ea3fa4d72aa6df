"""How near `rank`'s recommendation is to the best of a long timing, and how long `rank` takes.

The long timing shares none of `rank`'s schedule or statistics. It runs each strategy's printed code
in fresh processes, and drops one only after finding it far behind itself. Exits with 1 when a
target is missed.
"""

import argparse
import math
import multiprocessing
import random
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from autograd_bench.markdown import table
from benchmarks import functions
from benchmarks.lines import tool

MOST_LOSS, MOST_SECONDS = 0.05, 30
_SECONDS_A_TURN = 0.02
_PASSES_OVER_ALL, _FAR_BEHIND = 2, 3


def ranked(name):
    model = f"{Path(functions.__file__)}:{name}"
    return tool("rank", "--model", model, "--want", functions.WANTED[name], "--gpu", -1)


def _as_call(code):
    """The strategy with its arguments, as the printed code would call it."""
    *definitions, last_line = code.splitlines()
    scope = dict(vars(functions))
    exec("\n".join(definitions), scope)
    (name,) = (name for name in scope if name.startswith("fastest_"))
    strategy = scope[name]
    scope[name] = lambda *arguments: partial(strategy, *arguments)
    exec(last_line, scope)
    return scope["result"]


def _turn(call):
    call()
    samples, end = [], time.perf_counter() + _SECONDS_A_TURN
    while (start := time.perf_counter()) < end or not samples:
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def long_timing(codes, recommended, seconds):
    return in_turns({name: _as_call(code) for name, code in codes.items()}, recommended, seconds)


def in_turns(calls, recommended, seconds):
    """Each call's time over the recommended one's, for each pass over them."""
    passes, end = [], math.inf
    while time.monotonic() < end:
        times = {name: _turn(calls[name]) for name in random.sample(list(calls), len(calls))}
        passes.append({name: found / times[recommended] for name, found in times.items()})
        if len(passes) == _PASSES_OVER_ALL:
            calls = {n: calls[n] for n in calls if min(one[n] for one in passes) < _FAR_BEHIND}
            end = time.monotonic() + seconds
    return passes


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rank", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=functions.WANTED, default=functions.WANTED)
    parser.add_argument("--processes", type=int, default=3, help="for each long timing")
    parser.add_argument("--seconds", type=float, default=20, help="in each, after two whole passes")
    options = parser.parse_args()

    lines, misses = [], 0
    for name in options.only:
        rows, seconds = ranked(name)
        (recommended,) = (row["strategy"] for row in rows if row["recommended"])
        codes, passes = {row["strategy"]: row["code"] for row in rows if row["rank"]}, []
        for _ in range(options.processes):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                passes += fresh.submit(long_timing, codes, recommended, options.seconds).result()
        ratios = {
            one: statistics.median(found[one] for found in passes if one in found) for one in codes
        }
        best = min(ratios, key=ratios.get)
        loss = 1 / ratios[best] - 1
        misses += loss > MOST_LOSS or seconds > MOST_SECONDS
        want, counts = functions.WANTED[name], (str(len(codes)), str(len(passes)))
        lines.append([name, want, *counts, recommended, best, f"{loss:.1%}", f"{seconds:.0f}"])
        print(*lines[-1], sep="; ", file=sys.stderr, flush=True)
    header = ["function", "want", "strategies", "passes", "recommended", "best", "loss", "seconds"]
    print(table(header, lines, aligned=False))
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
