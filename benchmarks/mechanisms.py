"""Measures what each mechanism against noise buys, by switching it off in a copy of the tool.

Two real builds of one source are timed against each other. Their true ratio is about 1, so the
scatter of a row's rounds is a round's error, and what their mean has beyond that scatter is bias.

    python -m benchmarks.mechanisms FOLDER [--tables 4] [--only NAME ...]
"""

import argparse
import math
import shutil
import statistics
import subprocess
from dataclasses import replace
from pathlib import Path

from autograd_bench import markdown
from autograd_bench.comparison import saved_times
from autograd_bench.results.reading import read_samples
from autograd_bench.stats.ratios import log_ratios
from benchmarks.method.conditions import NEW_BUILD, OLD_BUILD, ROOT, TOOL, make_real_build

ROUNDS = 12
LIGHT = "op_with_grad,detach,engine_ten_nodes,function_backward,ppl_simple_reg,multiheadattn"
HEAVY = "resnet18,wav2letter,transformer"
# For each mechanism: a file, a text in it, and what switches the mechanism off in its place.
SWITCHES = {
    "nothing": None,
    "shared addresses": ("engine/supervisor.py", "= have_like_pythons(interpreters)", "= False"),
    "private library pages": ("worker/timing/loop.py", "pages.make_private()", "pass"),
    "heap headroom": ("worker/timing/loop.py", "self._heap.add_headroom()", "pass"),
    "huge pages": ("machine/allocator.py", "ours[_TUNABLES] = _HUGE_PAGES", "pass"),
    "retaining allocator": ("engine/setup.py", "request.allocator, (each", '"system", (each'),
}


def without(mechanism, folder):
    """Make a copy of the tool in the folder, with the mechanism switched off."""
    for part in ("autograd_bench", "models"):
        shutil.copytree(ROOT / part, folder / part, dirs_exist_ok=True)
    if SWITCHES[mechanism]:
        file, old, new = SWITCHES[mechanism]
        source = folder / "autograd_bench" / file
        head, tail = source.read_text().split(old)
        source.write_text(head + new + tail)
    return folder


def measure(mechanism, builds, output, cases):
    flags = (*cases, "--gpu", -1)
    flags += ("--num-threads", 1, "--rounds", ROUNDS, "--threshold", 0, "--budget", 10**6)
    flags += ("--before", builds[0], "--after", builds[1], "--max-memory", "8G", "--output", output)
    tool = without(mechanism, output.parent / "tool")
    subprocess.run([*TOOL, "ab", *map(str, flags)], cwd=tool, capture_output=True, check=True)


def figures(files, models):
    """Return a round's error and the bias in percent, and a round's seconds, over these rows."""
    pairs = [pair for file in files for pair in read_samples(file).pairs]
    pairs = [pair for pair in pairs if pair[0].case.model in models.split(",")]
    if not pairs:
        return ["", "", ""]
    rows = [log_ratios(*pair) for pair in pairs]
    error = statistics.geometric_mean(map(statistics.stdev, rows))
    excess = (statistics.fmean(row) ** 2 - statistics.variance(row) / len(row) for row in rows)
    bias = math.sqrt(max(0, statistics.fmean(excess)))
    seconds = statistics.fmean(round_.elapsed for _, after in pairs for round_ in after.rounds)
    return [f"{error:.2%}", f"{bias:.2%}", f"{seconds:.2f}"]


def control_work(folder, builds):
    """Return the error of the ratio between two runs, with and without the control work."""
    files = [folder / f"run-{side}.json" for side in ("before", "after")]
    for file, build in zip(files, builds, strict=True):
        flags = ("--gpu", "-1", "--max-memory", "8G", "--no-keep", "--output", file)
        if not file.exists():
            command = [build / "bin" / "python", *TOOL[1:], "run", *flags]
            subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    before, after = (read_samples(file).before for file in files)
    errors = []
    for _ in range(2):
        rows = saved_times.comparison(before, after, 0.02).rows
        squares = [math.log(row.speedup) ** 2 for row in rows if row.speedup]
        errors.append(math.sqrt(statistics.fmean(squares)))
        for result in (*before.results, *after.results):
            result.rounds = [replace(round_, control={}) for round_ in result.rounds]
    return "Two runs' ratios are off by {:.1%} with the control work, and {:.1%} without.".format(
        *errors
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the two builds, and the samples")
    parser.add_argument("--tables", type=int, default=4)
    parser.add_argument("--only", nargs="+", choices=SWITCHES, default=list(SWITCHES))
    options = parser.parse_args()
    folder = options.folder.resolve()
    builds = [make_real_build(folder / build, build) for build in (OLD_BUILD, NEW_BUILD)]

    cases = ("--model-filter", f"{LIGHT},{HEAVY}", "--task-filter", "vjp,statement")
    for table in range(options.tables):
        for mechanism in options.only:
            if not (output := folder / f"{mechanism}-{table}.json").exists():
                measure(mechanism, builds, output, (*cases, "--api", "autograd"))
    kinds = [f"{k} {what}" for k in ("light:", "heavy:") for what in ("error", "bias", "seconds")]
    rows = [
        [mechanism, *figures(files, LIGHT), *figures(files, HEAVY)]
        for mechanism in options.only
        for files in [list(folder.glob(f"{mechanism}-*.json"))]
    ]
    print(markdown.table(["switched off", *kinds], rows))
    print(control_work(folder, builds))


if __name__ == "__main__":
    main()
