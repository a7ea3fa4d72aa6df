"""List the builds that were installed by name, or remove them."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_bench import markdown
from autograd_bench.builds import cache
from autograd_bench.cli.parser import Parser
from autograd_bench.output import console, json_text
from autograd_bench.units import counted, format_bytes


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--clear",
        action="store_true",
        help="remove the builds, their downloads, compiled Python and searches over builds",
    )
    parser.add_format()


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
    size = cache.size_of(cache.folder())
    if options.clear:
        cache.clear(console.note)
        console.note(f"freed {format_bytes(size - cache.size_of(cache.folder()))}")
        return 0
    entries = [(path, entry, cache.size_of(path)) for path, entry in cache.entries().items()]
    if options.format == "json":
        builds = [vars(entry) | {"folder": str(path), "bytes": own} for path, entry, own in entries]
        document = {"folder": str(cache.folder()), "bytes": size, "builds": builds}
        console.deliver(lambda _: json_text.dumps(document))
        return 0
    header = ("build", "torch", "Python", "with", "size")
    lines = [
        (entry.name, entry.torch, entry.python, " ".join(entry.packages), format_bytes(own))
        for _, entry, own in entries
    ]
    rows = [list(map(markdown.literal, line)) for line in lines]
    if rows:
        console.deliver(lambda aligned: markdown.table(header, rows, aligned, ["with"]) + "\n\n")
    place = markdown.literal(str(cache.folder()))
    print(
        f"The cache in {place} holds {counted(len(rows), 'build')}, and takes {format_bytes(size)}."
    )
    return 0
