"""Whether three shards hold an unsharded run's cases, and take about equally long.

Usage: python -m benchmarks.shards FOLDER [flags of `run`]

It leaves whole.json and merged.json in FOLDER, and exits with 1 when a target is missed.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from autograd_bench.results.reading import read_samples
from benchmarks.method.conditions import TOOL

COUNT, MOST_OVER_THE_MEAN = 3, 1.3


def seconds_to_run(output, *flags):
    started = time.monotonic()
    subprocess.run([*TOOL, "run", "--output", output, *flags], capture_output=True, check=True)
    print(f"{output.stem}: {time.monotonic() - started:.0f} s", flush=True)
    return time.monotonic() - started


def main(folder, *flags):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    whole, merged = folder / "whole.json", folder / "merged.json"
    files = {f"{index}/{COUNT}": folder / f"shard-{index}.json" for index in range(1, COUNT + 1)}
    seconds = [seconds_to_run(file, "--shard", shard, *flags) for shard, file in files.items()]
    subprocess.run([*TOOL, "merge", *files.values(), "--output", merged], check=True)
    seconds_to_run(whole, *flags)

    expected, found = (
        [r.case for r in read_samples(file).before.results] for file in (whole, merged)
    )
    excess = max(seconds) / statistics.fmean(seconds)
    print(f"{len(found)} cases, {'the same as' if found == expected else 'UNLIKE'} the whole run's")
    print(f"the slowest shard takes {excess:.2f} times the mean; target {MOST_OVER_THE_MEAN}")
    return int(found != expected or excess > MOST_OVER_THE_MEAN)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
