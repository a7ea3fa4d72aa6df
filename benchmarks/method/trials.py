"""One table's worth of each line. A trial is what a whole command said, beside the truth."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from autograd_bench.builds.finding import packages_of
from benchmarks.method import conditions, rival, searches
from benchmarks.method.conditions import TOOL

GUARDED = ("--gpu", "-1", "--max-memory", "8G")
ONE_THREAD = ("--api", "autograd", "--num-threads", "1")
SIX = (
    "--model-filter",
    "ppl_simple_reg,multiheadattn",
    "--task-filter",
    "vjp,vhp,jvp",
    *ONE_THREAD,
)
NINE = ("--task-filter", "vjp", "--api", "autograd")
# With batches large enough for torch to use both threads.
THREADED = (
    *("--model-filter", "resnet18,transformer,multiheadattn", *NINE),
    *("--size", "tiny", "--set", "batch=32", "--num-threads", "2"),
)
SHORT_AND_LONG = (
    "--model-filter",
    "multiheadattn,transformer",
    "--task-filter",
    "vjp",
    *ONE_THREAD,
)
RIVALS_CASE = ("--model", rival.MODEL, "--task-filter", rival.TASK, *ONE_THREAD)
CLASSIC_THRESHOLD = 0.07


@dataclass
class Arena:
    checkout: Path
    """Of the tool that is tried."""
    scratch: Path
    time_factor: float = 1
    """For the budgets, which are an EPYC's."""

    @cached_property
    def slowable_torch(self):
        conditions.make_slowable_torch(self.scratch / "torch")
        return self.scratch / "torch"

    @cached_property
    def other_slowable_torch(self):
        conditions.make_slowable_torch(self.scratch / "other")
        return self.scratch / "other"

    @cached_property
    def repository(self):
        return searches.Repository(self.scratch)

    def tool(self, *arguments, **options):
        return _timed(*TOOL, *arguments, cwd=self.checkout, **options)


def _timed(*command, **options):
    started = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout, round(time.monotonic() - started, 1)


def _rows(output, slowdown):
    """Each becomes [true slowdown in percent, verdict, speedup, low, high]."""
    return [
        [
            conditions.true_slowdown(slowdown, row["task"], row["api"]),
            row["verdict"],
            *(row[key] and round(row[key], 4) for key in ("speedup", "low", "high")),
        ]
        for row in json.loads(output)["rows"]
    ]


def ab(flags, budget, slowdown, arena, _table):
    """The installed torch against a fresh copy of it; for a slowdown, one copy against another."""
    conditions.copy_libraries_afresh(arena.slowable_torch)
    sides = ("--after", arena.slowable_torch, "--after-env", f"SLOWDOWN={slowdown}")
    if slowdown:
        unslowed = f"SLOWDOWN={conditions.without_effect(slowdown)}"
        sides += ("--before", arena.other_slowable_torch, "--before-env", unslowed)
    output, seconds = arena.tool(
        "ab", *sides, *flags, *GUARDED, "--budget", budget * arena.time_factor, "--format", "json"
    )
    return {"seconds": seconds, "rows": _rows(output, slowdown)}


def for_as_long_as_the_rivals(arena, table):
    """Their time does not grow with --time-factor, so neither may ours."""
    budget = 2 * rival.SECONDS_A_SIDE / arena.time_factor
    return ab((*RIVALS_CASE, *_NEVER_DECIDED), budget, "", arena, table)


def run_twice(flags, arena, _table):
    """The second run's vjp rows under --api autograd are 30% slower."""
    files, seconds = [arena.scratch / "before.json", arena.scratch / "after.json"], 0
    path = {"PYTHONPATH": str(packages_of(arena.slowable_torch))}
    for file, slowdown in zip(files, ("", "vjp=30"), strict=True):
        environment = os.environ | path | {"SLOWDOWN": slowdown}
        seconds += arena.tool("run", *flags, *GUARDED, "--output", file, env=environment)[1]
    output, _ = arena.tool("compare", *files, "--format", "json")
    return {"seconds": round(seconds / 2, 1), "rows": _rows(output, slowdown)}


def by_rival(name, arena, table):
    """One build against itself, in two runs."""
    files = [arena.scratch / f"{name}-{table}-{side}.json" for side in ("before", "after")]
    command = (sys.executable, "-m", "benchmarks.method.rival", name)
    seconds = sum(_timed(*command, file)[1] for file in files)
    speedup, is_changed = _pyperfs_outcome(files) if name == "pyperf" else _plain_outcome(files)
    verdict = "same" if not is_changed else "faster" if speedup > 1 else "slower"
    return {"seconds": round(seconds, 1), "rows": [[0, verdict, round(speedup, 4), None, None]]}


def _plain_outcome(files):
    before, after = (float(file.read_text()) for file in files)
    return before / after, abs(before / after - 1) > CLASSIC_THRESHOLD


def _pyperfs_outcome(files):
    from pyperf import Benchmark

    before, after = (Benchmark.load(str(file)).mean() for file in files)
    report, _ = _timed(sys.executable, "-m", "pyperf", "compare_to", "--min-speed", 2, *files)
    return before / after, "Mean +- std dev" in report


def bisect(flags, share, arena, table):
    return arena.repository.search(arena.checkout, (*flags, *GUARDED), share, seed=table)


class Contest(NamedTuple):
    play: Callable
    tables: int = 10
    always_loaded: bool = False


def _all_tasks(percent):
    return " ".join(f"{task}={percent}" for task in ("vjp", "vhp", "jvp"))


_NEVER_DECIDED = ("--threshold", "0")
CONTESTS = {
    "six": Contest(partial(ab, SIX, 90, ""), 20),
    "six-5%": Contest(partial(ab, SIX, 30, _all_tasks(5))),
    "six-3%": Contest(partial(ab, SIX, 60, _all_tasks(3))),
    "six-1%": Contest(partial(ab, (*SIX, "--threshold", "0.5"), 300, _all_tasks(1))),
    "nine": Contest(partial(ab, (*NINE, *ONE_THREAD), 300, ""), 20),
    "nine-3%": Contest(partial(ab, (*NINE, *ONE_THREAD), 300, "vjp=3")),
    "nine-default-threads": Contest(partial(ab, (*NINE, *_NEVER_DECIDED), 180, "")),
    "two-threads": Contest(partial(ab, THREADED, 30, ""), 20),
    **{
        kind: Contest(partial(ab, SHORT_AND_LONG, 60, f"vjp=10:{kind}"), 2)
        for kind in conditions.HIDDEN_KINDS
    },
    "run": Contest(partial(run_twice, ())),
    "run-quick": Contest(partial(run_twice, ("--quick",))),
    "bisect": Contest(partial(bisect, (*searches.SMALL_CASE, *ONE_THREAD), 0.1)),
    "bisect-default-threads": Contest(partial(bisect, searches.LARGE_CASE, 0.15), 10, True),
    "one-case": Contest(for_as_long_as_the_rivals),
    **{name: Contest(partial(by_rival, name)) for name in ("classic", "pyperf", "timer")},
}
