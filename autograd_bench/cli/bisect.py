"""Find the commit that made the selected cases slower, broken or different."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from autograd_bench.bisection import outcome
from autograd_bench.bisection.measure import DEFAULT_BUDGET, BisectRequest
from autograd_bench.bisection.search import Inconclusive, search
from autograd_bench.cli import comparing, selecting
from autograd_bench.cli.parser import Parser, request_from
from autograd_bench.comparison import paired
from autograd_bench.output import console
from autograd_bench.results import writing
from autograd_bench.results.records import PairedRun
from autograd_bench.stats.verdicts import Comparison


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--repo", type=Path, required=True, metavar="DIR", help="the git checkout")
    add("--good", required=True, metavar="REV", help="a revision from before the change")
    add("--bad", required=True, metavar="REV", help="a revision that has it")
    add("--build-command", required=True, metavar="CMD", help="for a shell in DIR, at each commit")
    add(
        "--build",
        metavar="BUILD",
        help="the interpreter or environment that CMD builds into (default: this one)",
    )
    add(
        "--budget",
        metavar="SECONDS",
        help=f"to judge one commit; after it the search stops (default: {DEFAULT_BUDGET})",
    )
    comparing.add_threshold(parser)
    add("--output", type=Path, metavar="FILE", help="write the outcome here too")
    parser.add_format()
    selecting.add_arguments(parser, with_metric=True)


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
    writing.require_spare({"--output": options.output})
    try:
        searcher, suspects = search(request_from(options, BisectRequest))
    except Inconclusive as stop:
        comparing.show(_comparison(stop.run), options.format, options.output)
        console.note(str(stop))
        return 1
    except KeyboardInterrupt:
        console.note("the same command resumes the search")
        raise

    found = suspects, searcher.search, _comparison(searcher.run_at(suspects[0]))
    if options.format == "json":
        console.deliver(lambda _: outcome.as_json(*found), options.output)
    else:
        console.deliver(partial(outcome.as_markdown, searcher.good.hash, *found), options.output)
    return int(len(suspects) > 1)


def _comparison(run: PairedRun) -> Comparison:
    """Without `ab`'s advice, whose flags are not these."""
    return replace(paired.compare(run, run.margin), advice=None)
