"""What a page of 100 runs' history costs. Exits with 1 when a target is missed.

Usage: python -m benchmarks.history RUN [PAGE]

The runs are copies of RUN, a default run, with made-up noise: 10% in the machine's pace, which the
control work shares, and 2% for each case. Every eighth case gets 10% slower at some run.
If RUN has fewer than eight rounds, they are repeated.
"""

import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import cycle, islice
from pathlib import Path

from autograd_bench.history.steps import find_steps
from autograd_bench.results import samples_file
from autograd_bench.results.reading import read_samples
from autograd_bench.results.records import Round, Run
from benchmarks.method.conditions import TOOL

RUNS, ROUNDS = 100, 8
MOST_SECONDS, MOST_BYTES = 10, 5_000_000


def scaled(round_, factor, pace):
    slices = [[round(seconds * factor * pace, 9) for seconds in calls] for calls in round_.slices]
    return Round(round_.index, slices, {kind: x * pace for kind, x in round_.control.items()})


def made_up_runs(run, steps, generator):
    for night in range(RUNS):
        pace, results = generator.lognormvariate(0, 0.1), []
        for result in run.results:
            is_slowed = night >= steps.get(result.case.row, RUNS)
            factor = generator.lognormvariate(0, 0.02) * (1.1 if is_slowed else 1)
            rounds = [scaled(r, factor, pace) for r in islice(cycle(result.rounds), ROUNDS)]
            results.append(replace(result, rounds=rounds))
        started = datetime.fromisoformat(run.started) + timedelta(days=night)
        build = replace(run.build, commit=generator.randbytes(20).hex(), digest=f"{night:012}")
        yield replace(run, started=started.isoformat(), build=build, results=results)


def main(file, page=None):
    run, generator = read_samples(Path(file)).before, random.Random(0)
    steps = {result.case.row: generator.randrange(10, RUNS - 10) for result in run.results[::8]}
    runs = list(made_up_runs(run, steps, generator))
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{night}.json") for night in range(RUNS)]
        size = sum(
            f.write_text(samples_file.dumps(Run([r]))) for f, r in zip(files, runs, strict=True)
        )
        page, started = Path(page or Path(scratch, "history.html")), time.monotonic()
        subprocess.run([*TOOL, "report", *files, "--format", "html", "--output", page], check=True)
        seconds, written = time.monotonic() - started, page.stat().st_size
    print(f"{RUNS} runs of {len(run.results)} cases, {size / 1e6:.0f} MB in all")
    print(f"{seconds:.1f} s (target {MOST_SECONDS}), {written / 1e6:.2f} MB (target 5)")

    marked = [(s.row, step.run) for s in find_steps(runs, 0.02).series for step in s.steps]
    right = sum(steps.get(row) == night for row, night in marked)
    print(f"{right} of {len(steps)} steps marked at their run, and {len(marked) - right} others")
    return int(seconds > MOST_SECONDS or written > MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
