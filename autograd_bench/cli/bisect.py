"""Find the commit, release or build that made the selected cases slower, broken or different."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from autograd_bench.bisection import outcome, over_builds, over_commits
from autograd_bench.bisection.measure import DEFAULT_BUDGET, BisectRequest
from autograd_bench.bisection.search import Inconclusive
from autograd_bench.cli import comparing, selecting
from autograd_bench.cli.parser import Parser, request_from
from autograd_bench.output import console
from autograd_bench.results import writing


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--good",
        metavar="END",
        help="before the change: NAME==VERSION, git:REV of your project, or a revision of DIR",
    )
    add("--bad", metavar="END", help="one of the same kind that has the change")
    add(
        "--builds",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        metavar="A,B,C",
        help="in place of those: any builds, from the good one to the bad one",
    )
    selecting.add_packages(parser)
    add("--repo", type=Path, metavar="DIR", help="a git checkout of torch")
    add("--build-command", metavar="CMD", help="for a shell in DIR, at each commit")
    add(
        "--build",
        metavar="BUILD",
        help="the interpreter or environment that CMD builds into (default: this one)",
    )
    add(
        "--budget",
        metavar="SECONDS",
        help=f"to judge one commit or build; after it the search stops (default: {DEFAULT_BUDGET})",
    )
    comparing.add_threshold(parser)
    comparing.add_gate(
        parser, "what makes a commit bad (default: slower,broken,differs), or memory"
    )
    add("--output", type=Path, metavar="FILE", help="write the outcome here too")
    parser.add_format()
    selecting.add_arguments(parser, with_metric=True)


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
    writing.require_spare({"--output": options.output})
    request = request_from(options, BisectRequest)
    try:
        result = (over_commits if request.repo else over_builds).search(request)
    except Inconclusive as stop:
        comparing.print_comparison(outcome.comparison_of(stop.run), options.format, options.output)
        console.note(str(stop))
        return 1
    except KeyboardInterrupt:
        if request.repo:
            console.note("the same command resumes the search")
        raise

    if options.format == "json":
        console.deliver(lambda _: outcome.as_json(result), options.output)
    else:
        console.deliver(partial(outcome.as_markdown, result), options.output)
    return int(len(result.suspects) > 1)
