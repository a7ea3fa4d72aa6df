"""Keep a copy of a build of torch, so that `ab --before DIR` can time it after a rebuild."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from autograd_bench.cli.parser import Parser
from autograd_bench.render.markdown import printable
from autograd_bench.runner import builds, machine, snapshots
from autograd_bench.runner.bench import Bench, Setup
from autograd_bench.units import format_bytes


def add_arguments(parser: Parser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or an empty folder")
    parser.add_argument(
        "--build",
        metavar="BUILD",
        help="an interpreter, or a virtualenv or conda folder (default: this interpreter)",
    )


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
    setup = Setup(memory_limit=machine.default_memory_limit())
    with Bench(builds.find_build(options.build, {}), setup) as bench:
        snapshot = snapshots.take(bench, options.folder)
    build, folder = snapshot.build, printable(shlex.quote(str(options.folder)))
    print(
        f"Kept torch {build.version} (files {build.digest}) from {printable(build.folder)}: "
        f"{snapshot.files:,} files, {format_bytes(snapshot.bytes)}"
        f"{' as reflinks' if snapshot.reflinked else ''}.\n"
        "A worker started on the copy, and loaded none of torch's files from outside it.\n"
        f"After the rebuild, run: autograd-bench ab --before {folder}"
    )
    return 0
