"""Statements, the overhead suite and instruction counts, each against its target.

Each line prints what it measured. Name some lines to run only those.
"""

import math
import os
import statistics
import sys
import time
import timeit

from autograd_bench import protocol
from autograd_bench.engine.handle import call_of
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.setup import Setup
from autograd_bench.machine import host
from autograd_bench.plan import overhead
from autograd_bench.plan.selection import Selection, choose_workloads, plan_jobs
from benchmarks.lines import ONE_THREAD, main, tool
from benchmarks.method import conditions

SETUP, STATEMENT = "x = torch.ones(8, requires_grad=True)", "x.detach()"
SUITE = ("--suite", "overhead", *ONE_THREAD)
COUNTING = ("--metric", "instructions")
# Appended to torch/autograd/function.py.
SLOWER_APPLY = """
_apply = Function.apply.__func__


def _checked_apply(cls, *args, **kwargs):
    for value in (*args, *kwargs.values()):
        if isinstance(value, torch.Tensor) and value.is_nested:
            raise TypeError("nested tensors are not supported")
    return _apply(cls, *args, **kwargs)


Function.apply = classmethod(_checked_apply)
"""


def with_verdict(rows, *verdicts):
    return [row["model"] for row in rows if row["verdict"] in verdicts]


def beside_timeit(tables, _folder):
    """In turns on one CPU, since the machine's speed moves by more than the 5% in question."""
    import torch
    from torch.utils.benchmark import Timer

    selection = Selection(stmt=[STATEMENT], setup=[SETUP])
    (job,) = plan_jobs(selection, choose_workloads(selection), "cpu")
    theirs = {
        "timeit": lambda: (
            timeit.timeit(STATEMENT, SETUP, number=5000, globals={"torch": torch}) / 5000
        ),
        "Timer": lambda: Timer(STATEMENT, SETUP).timeit(5000).mean,
    }
    ratios = {name: [] for name in theirs}
    with host.unpinned():
        host.pin_to(host.allowed_cpus()[:1])
        for _ in range(tables):
            with Pool(Setup(2**33), [Interpreter()]) as pool:
                worker = pool.lanes[0].worker(pool.interpreters[0])
                worker.choose(job, call_of(job, job.cases[0].row))
                worker.remote.warm_up(0.02, retains_memory=False)
                for name in [*theirs] * 40:
                    ours = statistics.fmean(worker.remote.time(protocol.Slice(10, block=500)).wall)
                    ratios[name].append(ours / theirs[name]())
    found = ", ".join(f"{statistics.median(own):.3f} of {name}'s" for name, own in ratios.items())
    return f"{STATEMENT} takes {found}"


def five_percent(tables, _folder):
    """One in twenty runs of the statement gets a second one."""
    setup = (
        f"{SETUP}\nimport itertools, os\n"
        "extra = itertools.cycle([False] * 19 + [os.environ['SLOWER'] == '1']).__next__"
    )
    flags = ("--stmt", f"{STATEMENT}\nif extra(): {STATEMENT}", "--setup", setup, *ONE_THREAD)
    sides = ("--before-env", "SLOWER=0", "--after-env", "SLOWER=1", "--budget", 20)
    found = [tool("ab", *flags, *sides) for _ in range(tables)]
    hits = [seconds for (row,), seconds in found if row["verdict"] == "slower"]
    size = statistics.median(1 / row["speedup"] - 1 for (row,), _ in found)
    in_time = sum(seconds <= 20 for seconds in hits)
    return (
        f"{len(hits)} of {tables} slower, {in_time} of them within 20 s; median "
        f"{statistics.median(hits or [math.nan]):.0f} s, and a slowdown of {size:.1%}"
    )


def suite_against_itself(tables, _folder):
    found = [tool("ab", *SUITE, "--budget", 120)[0] for _ in range(tables)]
    same = sum(len(with_verdict(rows, "same")) for rows in found)
    false = sum(bool(with_verdict(rows, "faster", "slower")) for rows in found)
    return f"{same} of {sum(map(len, found))} rows same; {false} of {tables} tables false"


def _patched(folder):
    if not (folder / "patched").exists():
        conditions.copy_torch_and_append(folder / "patched", "autograd/function.py", SLOWER_APPLY)
    return folder / "patched"


def patched_apply(_tables, folder):
    rows, _ = tool("ab", "--after", _patched(folder), *SUITE, "--budget", 120)
    return f"slower: {with_verdict(rows, 'slower')}; faster: {with_verdict(rows, 'faster')}"


def patched_apply_in_instructions(_tables, folder):
    rows, seconds = tool("ab", "--after", _patched(folder), *SUITE, *COUNTING)
    moved = {r["model"]: round(r["speedup"], 4) for r in rows if r["verdict"] != "same"}
    return f"not same: {moved}; {seconds:.0f} s"


def baseline(tables, folder):
    """The whole suite once, quiet, and again under load."""
    _, seconds = tool("run", *SUITE, *COUNTING, "--output", folder / "baseline.json")
    rows = []
    for table in range(tables):
        with conditions.bursty_load(seed=table):
            tool("run", *SUITE, *COUNTING, "--output", folder / "later.json")
        rows += tool("compare", folder / "baseline.json", folder / "later.json")[0]
    furthest = max(abs(row["speedup"] - 1) for row in rows)
    return (
        f"the suite took {seconds:.0f} s; {len(with_verdict(rows, 'same'))} of {len(rows)} later "
        f"rows same, the furthest {furthest:.3%} from its baseline"
    )


def half_a_percent(tables, folder):
    """One in 200 runs of the statement gets a second one."""
    setup = (
        f"{SETUP}\nimport itertools, os\n"
        "extra = itertools.cycle([False] * 199 + [os.environ['SLOWER'] == '1']).__next__"
    )
    flags = ("--stmt", "x * x\nif extra(): x * x", "--setup", setup, *COUNTING, *ONE_THREAD)
    files, rows = (folder / "0.json", folder / "1.json"), []
    tool("run", *flags, "--output", files[0], env=os.environ | {"SLOWER": "0"})
    for table in range(tables):
        with conditions.bursty_load(seed=table):
            tool("run", *flags, "--output", files[1], env=os.environ | {"SLOWER": "1"})
        rows += tool("compare", *files)[0]
    rise = statistics.median(1 / row["speedup"] - 1 for row in rows)
    return f"{len(with_verdict(rows, 'slower'))} of {tables} slower, at a rise of {rise:.2%}"


def collect_callgrind(tables, _folder):
    """Torch's own way, on the suite's first cases."""
    from torch.utils.benchmark import Timer

    # It runs whichever `python` is first on the path.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    started = time.monotonic()
    for _, statement in list(overhead.CASES.values())[:tables]:
        timer = Timer(statement.code, f"n, device = 8, 'cpu'\n{statement.setup}")
        timer.collect_callgrind(number=100, collect_baseline=False)
    return f"{(time.monotonic() - started) / tables:.0f} s for each of {tables} cases"


LINES = {
    line.__name__: line
    for line in (
        *(beside_timeit, five_percent, suite_against_itself, patched_apply, baseline),
        *(half_a_percent, patched_apply_in_instructions, collect_callgrind),
    )
}


if __name__ == "__main__":
    main("statements", __doc__, LINES)
