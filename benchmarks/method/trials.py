"""One table's worth of each method. A trial is what the method said, beside the truth."""

import copy
import json
import math
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from autograd_bench.plan.selection import Selection, choose_workloads, plan_jobs
from autograd_bench.render.comparison import as_json
from autograd_bench.results.reading import read
from autograd_bench.results.records import Result
from autograd_bench.runner import machine, slices
from autograd_bench.runner.bench import Setup
from autograd_bench.runner.builds import Launcher, packages_of
from autograd_bench.runner.pair import SIDES, Pair
from autograd_bench.stats import paired
from autograd_bench.stats.summary import log_times
from benchmarks.method.conditions import (
    MODELS,
    SIZE,
    TASKS,
    TOOL,
    copy_libraries_afresh,
    true_slowdown,
)

SELECTION = (
    *("--model-filter", ",".join(MODELS), "--task-filter", ",".join(TASKS)),
    *("--size", SIZE, "--num-threads", "1", "--gpu", "-1"),
)
SMALL_SLOWDOWNS = "vjp=5 vhp=3"
CLASSIC_THRESHOLD = 0.07


@dataclass(frozen=True)
class Arena:
    slowable_torch: Path
    scratch: Path

    def environment(self, slowdown):
        return os.environ | {
            "PYTHONPATH": str(packages_of(self.slowable_torch)),
            "SLOWDOWN": slowdown,
        }


def _execute(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def _trial(method, seconds, slowdown, rows):
    """Each row becomes [true slowdown in percent, verdict, speedup, low, high]."""
    return {
        "method": method,
        "seconds": round(seconds),
        "slowdown": slowdown,
        "rows": [
            [
                true_slowdown(slowdown, row["task"], row["api"]),
                row["verdict"],
                *(row.get(key) and round(row[key], 4) for key in ("speedup", "low", "high")),
            ]
            for row in rows
        ],
    }


def _ab(arena, slowdown, budgets, *flags):
    """The installed torch against its copy, once, and what each shorter budget would have printed.

    The schedule does not look at the budget before that is spent, so the start of a long run is a
    short run.
    """
    copy_libraries_afresh(arena.slowable_torch)
    output, began = arena.scratch / "ab.json", time.time()
    sides = ("--after", arena.slowable_torch, "--after-env", f"SLOWDOWN={slowdown}")
    command = (
        *TOOL,
        "ab",
        *sides,
        *SELECTION,
        *flags,
        "--budget",
        max(budgets),
        "--output",
        output,
    )
    if slowdown:
        _until_decided(command, output, slowdown)
    else:
        _execute(*command)
    whole = read(output)
    for budget in budgets:
        is_whole = budget == max(budgets) or whole.seconds <= budget
        run = whole if is_whole else _cut(whole, began + budget)
        rows = json.loads(as_json(paired.compare(run, run.margin)))["rows"]
        method = " ".join(["ab", *flags, "--budget", str(budget)])
        yield _trial(method, min(budget, whole.seconds), slowdown, rows)


def _until_decided(command, output, slowdown):
    """Interrupt it once the slowed rows are decided, since nothing later can change them."""
    output.unlink(missing_ok=True)
    quiet, seen = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}, None
    with subprocess.Popen(list(map(str, command)), **quiet) as process:
        while process.poll() is None:
            time.sleep(0.5)
            if not output.exists() or seen == (seen := output.stat().st_mtime_ns):
                continue
            rows = paired.compare(run := read(output), run.margin).rows
            verdicts = {r.verdict for r in rows if true_slowdown(slowdown, r.row.task, r.row.api)}
            if not verdicts & {"unsure", "unpaired"}:
                process.terminate()
                break
    if process.returncode not in (0, 130):
        sys.exit(f"{command} failed")


def _cut(run, deadline):
    run = copy.deepcopy(run)
    run.before.finished = run.after.finished = True
    done = {(r.model, r.round) for r in run.before.readings if r.began + r.seconds <= deadline}
    for result in (*run.before.results, *run.after.results):
        result.rounds = [r for r in result.rounds if (result.case.model, r.index) in done]
    return run


def ab(arena):
    return _ab(arena, "", (60, 120))


def ab_slowed(arena):
    return _ab(arena, SMALL_SLOWDOWNS, (60, 120))


def ab_fine(arena):
    return _ab(arena, "vjp=1 vhp=10", (300,), "--threshold", "0.5")


def _apart(arena, method, slowdowns, save_side, judge):
    """A run for each slowdown, each after the other. Every two neighbours make a table."""
    runs = []
    for index, slowdown in enumerate(slowdowns):
        file, started = arena.scratch / f"{method}-{index}.json", time.monotonic()
        file.unlink(missing_ok=True)
        _execute(*save_side, file, env=arena.environment(slowdown))
        runs.append((slowdown, file, time.monotonic() - started))
    for neighbours in pairwise(runs):
        (old, new), files, seconds = zip(*sorted(neighbours), strict=True)  # a slowed one is after
        yield _trial(method, sum(seconds), "" if old == new else new, judge(*files))


def compare(arena):
    def judge(before, after):
        return json.loads(_execute(*TOOL, "compare", before, after, "--format", "json"))["rows"]

    # Five tables of a build against itself, slowed or not, and five of a slowdown.
    slowdowns = (["", "", "vjp=50 vhp=50", "vjp=50 vhp=50"] * 3)[:11]
    return _apart(arena, "compare", slowdowns, (*TOOL, "run", *SELECTION, "--output"), judge)


def _rival(arena, method, unchanged_tables, judge):
    save_side = (sys.executable, "-m", "benchmarks.method.rival", method)
    slowdowns = [""] * (unchanged_tables + 1) + [SMALL_SLOWDOWNS]
    return _apart(arena, method, slowdowns, save_side, judge)


def _rival_row(name, speedup, changed):
    _, task, api = name.split()
    verdict = "same" if not changed else "faster" if speedup > 1 else "slower"
    return {"task": task, "api": api, "speedup": speedup, "verdict": verdict}


def classic(arena):
    def judge(*files):
        before, after = (json.loads(file.read_text()) for file in files)
        for name in before:
            speedup = before[name] / after[name]
            yield _rival_row(name, speedup, abs(speedup - 1) > CLASSIC_THRESHOLD)

    return _rival(arena, "classic", 1, judge)


def pyperf(arena):
    from pyperf import BenchmarkSuite

    def judge(*files):
        # Its own verdict, which leaves out the cases that it finds not significant.
        report = _execute(sys.executable, "-m", "pyperf", "compare_to", *files).splitlines()
        before, after = (BenchmarkSuite.load(str(file)) for file in files)
        for old, new in zip(before, after, strict=True):
            changed = any(line.startswith(f"{old.get_name()}: Mean") for line in report)
            yield _rival_row(old.get_name(), old.mean() / new.mean(), changed)

    return _rival(arena, "pyperf", 5, judge)


def two_threads(_arena):
    """One pair of workers at 2 threads: paired slices, in turns with calls by one worker alone."""
    selection = Selection(
        model_filter="resnet18 transformer",
        task_filter="vjp",
        api="autograd",
        size="tiny",
        set=["batch=32"],  # enough for torch to use both threads
    )
    leans, levels = [], []
    with Pair(Launcher(), Launcher(), Setup(machine.default_memory_limit(), threads=2)) as pair:
        pair.renew()
        pair.launch(["autograd"])
        for job in plan_jobs(selection, choose_workloads(selection), "cpu"):
            results = tuple(Result(job.cases[0]) for _ in SIDES)
            for index in range(8):
                side = index % 2
                slices.by_slices(pair, job, results, slices.Share(index, side, 0.15, None))
                with pair.turn(side) as bench:
                    bench.ask("warm_up")
                    alone = statistics.median(bench.ask("time", calls=200, seconds=0.1))
                levels.append(log_times(results[side])[-1] - math.log(alone))
            leans.append(paired.locate_ratio(*results).centre)
    yield {
        "method": "two threads",
        "lean": round(statistics.fmean(leans), 4),
        "level": round(statistics.median(levels), 4),
    }
