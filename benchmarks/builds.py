"""Named builds: a library's two commits, four builds at once, the cache, and a further snapshot.

Each line prints what it measured. Name some lines to run only those.
"""

import math
import shutil
import statistics
import subprocess
import time
from functools import partial
from importlib.metadata import version

from autograd_bench.builds import cache
from autograd_bench.builds.finding import find_builds
from autograd_bench.builds.installing import Installer
from autograd_bench.units import format_bytes
from benchmarks.lines import ONE_THREAD, main, tool
from benchmarks.method import conditions

# The steps keep the value, or the verdict would be `differs`.
LIBRARY = """
def energy(x):
    for _ in range({steps}):
        x = x * 2 * 0.5
    return x.sin().sum()
"""
MODEL = """
import torch
from springs import energy

def step(device):
    return energy, torch.rand(64, device=device)
"""
A_VJP = ("--task-filter", "vjp", "--api", "autograd", *ONE_THREAD)


def _library(root, tables, folder):
    """A twentieth more steps in the working tree than in the commit."""
    tree = folder / f"library in {root}"
    source = tree / root / "springs" / "__init__.py"
    source.parent.mkdir(parents=True)
    source.write_text(LIBRARY.format(steps=100))
    (tree / "bench.py").write_text(MODEL)
    git = ("git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "--message", "Springs"]):
        subprocess.run([*git, *command], cwd=tree, check=True, capture_output=True)
    source.write_text(LIBRARY.format(steps=105))
    flags = ("--before", "git:HEAD", "--model", "bench.py:step", "--budget", 60, *A_VJP)
    found = [tool("ab", *flags, cwd=tree) for _ in range(tables)]
    hits = [seconds for (row,), seconds in found if row["verdict"] == "slower" and seconds <= 60]
    size = statistics.median(1 / row["speedup"] - 1 for (row,), _ in found)
    return (
        f"{len(hits)} of {tables} slower within a minute; median "
        f"{statistics.median(hits or [math.nan]):.0f} s, and a slowdown of {size:.1%}"
    )


def four_builds(tables, _folder):
    """The time for intervals of one width goes with the seconds times the squared width."""
    release = f"torch=={version('torch').partition('+')[0]}"
    flags = ("--model", "ppl_*,multiheadattn", "--rounds", 12, "--threshold", 0, *A_VJP)
    seconds, widths = {2: [], 4: []}, {2: [], 4: []}
    find_builds([(release, {})], Installer(is_for_the_cpu=True))
    for count in [*seconds] * tables:
        sides = ("--before", release, *("--after", release) * (count - 1))
        rows, took = tool("ab", *sides, *flags)
        seconds[count].append(took)
        widths[count] += [math.log(row["high"] / row["low"]) for row in rows]
    longer = statistics.median(seconds[4]) / statistics.median(seconds[2])
    wider = statistics.median(widths[4]) / statistics.median(widths[2])
    return (
        f"{longer:.2f} times as long, with intervals {wider:.2f} times as wide: "
        f"{longer * wider**2:.2f} times as long for one width"
    )


def cached_build(tables, _folder):
    release, seconds = f"torch=={version('torch').partition('+')[0]}", []
    for _ in range(1 + tables):
        started = time.monotonic()
        find_builds([(release, {})], Installer(is_for_the_cpu=True))
        seconds.append(time.monotonic() - started)
    return f"found in {1000 * statistics.median(seconds[1:]):.1f} ms"


def further_snapshot(_tables, folder):
    found, top = [], folder / "snapshots"
    for name in ("first", "second"):
        size, started = cache.size_of(top), time.monotonic()
        subprocess.run([*conditions.TOOL, "snapshot", top / name], check=True, capture_output=True)
        took = time.monotonic() - started
        found.append(f"the {name} took {took:.0f} s and {format_bytes(cache.size_of(top) - size)}")
    shutil.rmtree(top)
    return "; ".join(found)


LINES = {
    "flat_library": partial(_library, "."),
    "src_library": partial(_library, "src"),
    **{line.__name__: line for line in (four_builds, cached_build, further_snapshot)},
}

if __name__ == "__main__":
    main("builds", __doc__, LINES)
