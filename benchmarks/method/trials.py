"""One table's worth of each line. A trial is what a whole command said, beside the truth."""

import json
import os
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from autograd_bench.builds import cache, kept
from autograd_bench.builds.finding import packages_of
from autograd_bench.results.reading import read
from benchmarks.method import conditions, replay, rival, searches
from benchmarks.method.conditions import TOOL

GUARDED = ("--gpu", "-1", "--max-memory", "8G")
AUTOGRAD = ("--api", "autograd")
SIX = ("--model-filter", "ppl_simple_reg,multiheadattn", "--task-filter", "vjp,vhp,jvp", *AUTOGRAD)
NINE = ("--task-filter", "vjp", *AUTOGRAD)
SHORT_AND_LONG = ("--model-filter", "multiheadattn,transformer", *NINE)
LIGHT = ("--model-filter", "ppl_simple_reg,ppl_robust_reg,multiheadattn")
OPERATORS = ("--suite", "operators")
# For each task, how many times the before side and the after side do its work.
REPEATS = {"vjp": (1, 2), "vhp": (6, 7), "jvp": (4, 3)}
RIVALS_CASE = ("--model", rival.MODEL, "--task-filter", rival.TASK, *AUTOGRAD)
CLASSIC_THRESHOLD = 0.07
_EDITS = b"\n# The benchmark's edits\n"


@dataclass
class Arena:
    checkout: Path
    """Of the tool that is tried."""
    scratch: Path
    time_factor: float = 1
    """For the budgets that a line names, which are an EPYC's."""

    @cached_property
    def slowable_torch(self):
        conditions.make_slowable_torch(self.scratch / "torch")
        return self.scratch / "torch"

    @cached_property
    def other_slowable_torch(self):
        conditions.make_slowable_torch(self.scratch / "other")
        return self.scratch / "other"

    @cached_property
    def rebuilt_torch(self):
        folder = self.scratch / "rebuilt"
        conditions.copy_torch_and_append(folder, "autograd/functional.py", conditions.WRAPPER)
        return folder

    @cached_property
    def real_builds(self):
        builds = conditions.OLD_BUILD, conditions.NEW_BUILD
        return [conditions.make_real_build(self.scratch / build, build) for build in builds]

    @cached_property
    def repository(self):
        return searches.Repository(self.scratch)

    def tool(self, *arguments, python=sys.executable, **options):
        return _timed(python, *TOOL[1:], *arguments, cwd=self.checkout, **options)


def _timed(*command, may_fail=False, **options):
    started = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode > may_fail:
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
        if row["verdict"] != "unpaired"
    ]


def ab(flags, budget, slowdown, arena, _table):
    """The installed torch against a fresh copy of it; for a slowdown, one copy against another."""
    conditions.copy_libraries_afresh(arena.slowable_torch)
    sides = ("--after", arena.slowable_torch, "--after-env", f"SLOWDOWN={slowdown}")
    if slowdown:
        unslowed = f"SLOWDOWN={conditions.without_effect(slowdown)}"
        sides += ("--before", arena.other_slowable_torch, "--before-env", unslowed)
    flags += ("--budget", budget * arena.time_factor) if budget else ()
    samples = arena.scratch / "ab.json"
    output, seconds = arena.tool(
        "ab", *sides, *flags, *GUARDED, "--output", samples, "--format", "json"
    )
    is_ours = arena.checkout == conditions.ROOT and "--threshold" not in flags
    forecasts = replay.forecasts(read(samples)) if is_ours else []
    return {"seconds": seconds, "rows": _rows(output, slowdown), "forecasts": forecasts}


def on_real_builds(flags, budget, arena, _table):
    """Two builds of one source against each other. Some operators fail on both."""
    before, after = arena.real_builds
    flags += ("--before", before, "--after", after, "--budget", budget * arena.time_factor)
    flags += (*GUARDED, "--output", arena.scratch / "ab.json", "--format", "json")
    output, seconds = arena.tool("ab", *flags, may_fail=True)
    forecasts = [] if "--threshold" in flags else replay.forecasts(read(arena.scratch / "ab.json"))
    return {"seconds": seconds, "rows": _rows(output, ""), "forecasts": forecasts}


def around_a_real_rebuild(arena, table):
    """The three commands, in an environment whose torch is replaced between the two runs."""
    folder, seconds = arena.scratch / f"rebuilt-{table}", []
    files, python = (
        [arena.scratch / "before.txt", arena.scratch / "after.txt"],
        folder / "bin/python",
    )
    for file, build in zip(files, (conditions.OLD_BUILD, conditions.NEW_BUILD), strict=True):
        conditions.make_real_build(folder, build)
        seconds.append(arena.tool("run", *GUARDED, "--output", file, python=python)[1])
    output, compared = arena.tool("compare", *files, "--format", "json", python=python)
    return {"seconds": round(sum(seconds) + compared, 1), "rows": _rows(output, "")}


def with_repeated_work(arena, _table):
    """Changes whose size is known exactly. A spin of that size would cool the caches."""
    sides = ()
    for side, name in enumerate(("before", "after")):
        repeats = " ".join(f"{task}={own[side]}:times" for task, own in REPEATS.items())
        build = arena.slowable_torch if side else arena.other_slowable_torch
        sides += (f"--{name}", build, f"--{name}-env", f"SLOWDOWN={repeats}")
    flags = (*SIX, *GUARDED, "--budget", 25 * arena.time_factor, "--format", "json")
    output, seconds = arena.tool("ab", *sides, *flags)
    slowdown = " ".join(
        f"{task}={100 * (new / old - 1):.2f}" for task, (old, new) in REPEATS.items()
    )
    return {"seconds": seconds, "rows": _rows(output, slowdown)}


def edit_loop(arena, _table):
    """A run, an edit that makes vjp 10% slower, and a timed `compare` with that run alone."""
    file, flags = arena.scratch / "before.txt", ("--model-filter", "ppl_simple_reg,multiheadattn")
    environment = _slow_down_vjp(arena, 0)
    arena.tool("run", *flags, *GUARDED, "--output", file, env=environment)
    flags = ("--budget", 60 * arena.time_factor, "--format", "json")
    output, seconds = arena.tool("compare", file, *flags, env=_slow_down_vjp(arena, 0.1))
    return {"seconds": seconds, "rows": _rows(output, "vjp=10")}


def for_as_long_as_the_rivals(arena, table):
    """Their time does not grow with --time-factor, so neither may ours."""
    budget = 2 * rival.SECONDS_A_SIDE / arena.time_factor
    return ab((*RIVALS_CASE, "--threshold", "0"), budget, "", arena, table)


def _rebuild(arena, file, old, new):
    """Replace one of the copy's files, and return the variables under which Python imports it."""
    packages = packages_of(arena.rebuilt_torch)
    content = (packages / "torch" / file).read_bytes()
    (packages / "torch" / file).unlink()  # other snapshots may share it
    (packages / "torch" / file).write_bytes(content.split(old)[0] + old + new)
    return os.environ | {"PYTHONPATH": str(packages)}


def _slow_down_vjp(arena, share):
    edit = f"vjp = _slowed(vjp, {share})\n".encode()
    return _rebuild(arena, "autograd/functional.py", _EDITS, edit)


def three_commands(beside_the_second_run, arena, _table):
    """Between the two runs, an edit makes torch.autograd.functional.vjp 5% slower."""
    files, seconds = [arena.scratch / "before.txt", arena.scratch / "after.txt"], []
    for file, share, load in zip(
        files, (0, 0.05), (nullcontext, beside_the_second_run), strict=True
    ):
        environment = _slow_down_vjp(arena, share)
        with load():
            seconds.append(arena.tool("run", *GUARDED, "--output", file, env=environment)[1])
    output, compared = arena.tool("compare", *files, "--format", "json", env=environment)
    samples = kept.comparison_file(*(read(file).before for file in files))
    return {
        "seconds": round(sum(seconds) + compared, 1),
        "run_seconds": seconds[0],
        "rows": _rows(output, "vjp=5"),
        "forecasts": replay.forecasts(read(samples)),
    }


def keep_again(arena, _table):
    """What keeping adds to a short run, after one Python file and one library have changed."""
    flags = (*RIVALS_CASE, *GUARDED, "--num-iters", 1, "--output", arena.scratch / "kept.txt")
    changed = "autograd/functional.py", "lib/libc10.so"
    for _ in range(2):
        for file in changed:
            environment = _rebuild(arena, file, _EDITS, f"# {time.time()}\n".encode())
        size = cache.size_of(cache.kept_folder())
        seconds = arena.tool("run", *flags, env=environment)[1]
    torch = packages_of(arena.rebuilt_torch) / "torch"
    own_bytes = sum((torch / file).stat().st_size for file in changed)
    return {
        "extra_bytes": cache.size_of(cache.kept_folder()) - size - own_bytes,
        "keep_seconds": seconds - arena.tool("run", *flags, "--no-keep", env=environment)[1],
    }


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


def _under_load(play, arena, table):
    with conditions.bursty_load(seed=table):
        return play(arena, table)


CONTESTS = {
    "real-light": partial(on_real_builds, LIGHT, 180),
    "real-rebuild": around_a_real_rebuild,
    "real-operators": partial(on_real_builds, (*OPERATORS, "--threshold", "5"), 600),
    "three-commands": partial(three_commands, nullcontext),
    "three-commands-busy": partial(three_commands, conditions.one_busy_process),
    "edit-loop": edit_loop,
    "known-sizes": with_repeated_work,
    "one-operator": partial(ab, (*OPERATORS, "--model-filter", "cumprod"), 30, "vjp=30"),
    "bare-ab": partial(ab, (), None, "vjp=5"),
    "overhead": partial(ab, ("--suite", "overhead"), None, ""),
    "six": partial(ab, SIX, None, ""),
    "six-loaded": partial(_under_load, partial(ab, SIX, None, "vjp=5")),
    "two-threads": partial(ab, (*NINE, "--num-threads", "2"), 300, "vjp=10"),
    **{kind: partial(ab, SHORT_AND_LONG, 60, f"vjp=10:{kind}") for kind in conditions.HIDDEN_KINDS},
    "keep-again": keep_again,
    "bisect": partial(bisect, (*searches.SMALL_CASE, *AUTOGRAD), 0.1),
    "one-case": for_as_long_as_the_rivals,
    **{name: partial(by_rival, name) for name in ("classic", "pyperf", "timer")},
}
