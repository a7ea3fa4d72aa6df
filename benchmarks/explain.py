"""Whether `explain` names known changes to a real torch, and what the explaining costs.

Exits with 1 when a target is missed.
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from autograd_bench.cli.main import main as tool
from autograd_bench.engine import checks, fingerprints
from autograd_bench.markdown import literal, table
from autograd_bench.results.reading import read
from autograd_bench.results.writing import Output
from autograd_bench.stats import agreement
from benchmarks.method.conditions import TOOL, bursty_load
from benchmarks.patches import make_changeable_torch

CASE = ("--model", "ppl_simple_reg", "--task-filter", "vjp", "--api", "autograd", "--gpu", "-1")
FIRST_WORDS = {
    "clone": "aten::clone: 12 calls, was 0",
    "temporary": "aten::ones: 1 call, was 0",
    "python:3000": "No operator changed: the time is outside them, most of all in dawdle",
    "scale": "The values differ",
    "": "No cause found",
}
# The loop's steps that come to about 1% of the case's instructions.
STEPS_FOR_ONE_PERCENT = 100


def explain(*flags):
    started = time.monotonic()
    command = [*TOOL, "explain", *map(str, flags), "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)["rows"][0], time.monotonic() - started


def causes(torch_copy):
    for change, first_words in FIRST_WORDS.items():
        sides = ("--after", torch_copy, "--after-env", f"CHANGE={change}")
        row, seconds = explain(*CASE, "--num-threads", 1, *sides)
        found = f"{literal(row['summary'])} ({seconds:.0f} s)"
        yield change or "no change", found, row["summary"].startswith(first_words)


def instructions(torch_copy):
    sides = ["--before", torch_copy, "--before-env", "CHANGE=python:000"]
    sides += ["--after", torch_copy, "--after-env", f"CHANGE=python:{STEPS_FOR_ONE_PERCENT}"]
    with bursty_load(seed=0):
        rows = [explain(*CASE, *sides, "--rounds", 1, "--instructions")[0] for _ in range(3)]
    for side in ("before", "after"):
        counts = [row[side]["instructions"] for row in rows]
        spread = max(counts) / min(counts) - 1
        yield f"instructions {side}, under load", f"{counts}: within {spread:.3%}", spread <= 0.002
    for row in rows:
        change = row["after"]["instructions"] / row["before"]["instructions"] - 1
        found = "instructions, was" in row["summary"] and change > 0
        yield "added work, under load", literal(row["summary"]), found


def one_case(_):
    cases = [("ppl_simple_reg", "vjp", "autograd"), ("ppl_simple_reg", "vjp", "func")]
    for model, task, api in [*cases, ("detr", "vhp", "func")]:  # the last has the most operators
        _, seconds = explain("--model", model, "--task-filter", task, "--api", api)
        yield f"explain {model} {task} ({api})", f"{seconds:.1f} s", seconds <= 15


def default_run(torch_copy):
    """Timed within one run, since two runs differ by more than the figure. All saving counts."""
    spent = Counter()

    def timed(owner, name):
        def wrapper(*arguments, original=getattr(owner, name)):  # noqa: B008
            started = time.monotonic()
            try:
                return original(*arguments)
            finally:
                spent[name] += time.monotonic() - started

        return mock.patch.object(owner, name, wrapper)

    parts = [(checks, "_count"), (Output, "save")]
    parts += [(fingerprints, "with_rounding_noise"), (fingerprints, "in_float64")]
    with contextlib.ExitStack() as stack:
        for part in parts:
            stack.enter_context(timed(*part))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        started = time.monotonic()
        status = tool(["run", "--max-memory", "4G", "--output", f"{torch_copy.parent}/run.txt"])
        whole = time.monotonic() - started
    added = sum(spent.values()) / (whole - sum(spent.values()))
    details = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in spent.items())
    yield "a default run within 4 GiB", f"{whole:.0f} s", status == 0 and whole <= 600
    yield "added to it", f"{added:.0%}: {details}", added <= 0.2
    yield from _one_percent_in_each_tensor(read(torch_copy.parent / "run.txt").before)


def _one_percent_in_each_tensor(run):
    """Of the stored fingerprints, which are linear in their tensors. Nothing else changes."""
    plain = [_shows_a_factor(result.fingerprint) for result in run.results]
    fine = [_shows_a_factor(result.fine_fingerprint) for result in run.results]
    met = all(all(own) or (other and all(other)) for own, other in zip(plain, fine, strict=True))
    counts = (f"{sum(map(sum, kind))} of {sum(map(len, kind))}" for kind in (plain, fine))
    yield "tensors that show a factor of 1.01", "{}; in float64, {}".format(*counts), met


def _shows_a_factor(fingerprint):
    tensors = [tensor for tensor in fingerprint.tensors if tensor.norm] if fingerprint else []
    largest = max(tensors, key=lambda tensor: tensor.norm, default=None)
    return [
        bool(agreement.mismatch([tensor, largest], [scaled, largest]))
        for tensor in tensors
        for projections in [[1.01 * x for x in tensor.projections]]
        for scaled in [replace(tensor, norm=1.01 * tensor.norm, projections=projections)]
    ]


def main():
    parts = {part.__name__: part for part in (causes, instructions, one_case, default_run)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.explain", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch:
        torch_copy = Path(scratch, "torch")
        if {"causes", "instructions"} & set(chosen):
            make_changeable_torch(torch_copy)
        found = [line for name in chosen for line in parts[name](torch_copy)]
    lines = [[what, measured, "met" if met else "missed"] for what, measured, met in found]
    print(table(["what", "measured", ""], lines, aligned=False))
    return int(not all(met for *_, met in found))


if __name__ == "__main__":
    sys.exit(main())
