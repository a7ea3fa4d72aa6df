"""Join the shards that `run --shard` or `ab --shard` saved into one result file."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from autograd_bench.errors import InputError
from autograd_bench.output import console
from autograd_bench.results import merging, samples_file, writing
from autograd_bench.results.reading import read_samples
from autograd_bench.units import counted

FLAGS = {"files FILE +": "each shard, once", "--output FILE": "the result file, such as all.json"}
READERS = {"files": Path}


def execute(options: argparse.Namespace) -> int:
    if not options.output:
        raise InputError("--output has to name the result file, such as all.json")
    output = writing.Output(options.output, console.note)
    files = samples_file.without_twins(options.files)
    if any(
        writing.is_among(path, files) for path in filter(None, [options.output, output.samples])
    ):
        raise InputError("--output would overwrite one of the shards")
    whole = merging.merge([(str(path), read_samples(path)) for path in files])
    with writing.claimed(options.output):
        output.save(whole)
    shards, cases = len(files), len(whole.sides[0].results)
    command = "compare" if whole.is_paired else "report"
    console.note(
        f"merged {counted(shards, 'shard')} with {counted(cases, 'case')}; for the table, run: "
        f"autograd-bench {command} {shlex.quote(str(options.output))}"
    )
    return 0
