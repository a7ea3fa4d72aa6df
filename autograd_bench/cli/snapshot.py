"""Keep a copy of a build of torch, so that `ab --before DIR` can time it after a rebuild."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from autograd_bench.builds import finding, snapshots
from autograd_bench.engine.setup import Setup
from autograd_bench.machine import host
from autograd_bench.markdown import printable
from autograd_bench.units import format_bytes

FLAGS = {
    "folder DIR": "a new or an empty folder",
    "--build BUILD": "an interpreter, or a virtualenv or conda folder (default: this interpreter)",
}
READERS = {"folder": Path}


def execute(options: argparse.Namespace) -> int:
    setup = Setup(memory_limit=host.default_memory_limit())
    snapshot = snapshots.take(finding.find_build(options.build), setup, options.folder)
    build, folder = snapshot.build, printable(shlex.quote(str(options.folder)))
    how = f", of which {format_bytes(snapshot.new_bytes)} are new and the rest is shared"
    how *= snapshot.new_bytes < 0.99 * snapshot.bytes
    print(
        f"Kept torch {build.version} (files {build.digest}) from {printable(build.folder)}: "
        f"{snapshot.files:,} files, {format_bytes(snapshot.bytes)}{how}.\n"
        "A worker started on the copy, and loaded none of torch's files from outside it.\n"
        f"After the rebuild, run: autograd-bench ab --before {folder}"
    )
    return 0
