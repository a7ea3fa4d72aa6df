"""List the builds that were installed by name or kept by a run, or remove them."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from autograd_bench import markdown
from autograd_bench.builds import cache, files, keeping, kept, store
from autograd_bench.cli import flags
from autograd_bench.output import console, json_text
from autograd_bench.units import counted, format_bytes

FLAGS = flags.FORMAT | {
    "--clear": "remove the builds, kept runs, downloads, compiled Python and searches over builds"
}


def execute(options: argparse.Namespace) -> int:
    size = cache.size_of(cache.folder())
    if options.clear:
        cache.clear()
        console.note(f"freed {format_bytes(size - cache.size_of(cache.folder()))}")
        return 0
    installed = [
        (path, entry, cache.size_of(path)) for path, entry in store.entries("release").items()
    ]
    sizes = files.sizes()
    runs = [
        {
            "output": record.name,
            "made": datetime.fromtimestamp(record.made, timezone.utc).isoformat(timespec="seconds"),
            "torch": record.torch,
            "digest": record.torch_digest,
            "bytes": sum(sizes.get(key, 0) for key in keeping.needed_keys([record])),
        }
        for record in sorted(kept.records(), key=lambda record: record.made)
    ]
    if options.format == "json":
        builds = [
            {key: vars(entry)[key] for key in ("name", "torch", "python", "packages")}
            | {"folder": str(at), "bytes": own}
            for at, entry, own in installed
        ]
        document = {"folder": str(cache.folder()), "bytes": size, "builds": builds, "runs": runs}
        console.deliver(lambda _: json_text.dumps(document | {"limit": keeping.size_limit()}))
        return 0
    _print_table(
        ("build", "torch", "Python", "with", "size"),
        [(e.name, e.torch, e.python, " ".join(e.packages), own) for _, e, own in installed],
    )
    _print_table(("kept run", "made", "torch", "files", "size"), [[*run.values()] for run in runs])
    print(
        f"The cache in {markdown.literal(str(cache.folder()))} holds "
        f"{counted(len(installed), 'build')} and {counted(len(runs), 'kept run')}, and takes "
        f"{format_bytes(size)}. Kept runs share their files, and may take "
        f"{format_bytes(keeping.size_limit())}."
    )
    return 0


def _print_table(header: Sequence[str], lines: Sequence[Sequence[Any]]) -> None:
    """Print a table whose last column is a size, unless it is empty."""
    rows = [[*map(markdown.literal, texts), format_bytes(size)] for *texts, size in lines]
    if rows:
        console.deliver(lambda aligned: markdown.table(header, rows, aligned, ["with"]) + "\n\n")
