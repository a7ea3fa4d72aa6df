"""Find the commit, release or build that made the selected cases slower, broken or different."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from autograd_bench.bisection import outcome, over_builds, over_commits
from autograd_bench.bisection.measure import DEFAULT_BUDGET, BisectRequest
from autograd_bench.bisection.search import Inconclusive
from autograd_bench.cli import comparing, flags
from autograd_bench.cli.parser import request_from
from autograd_bench.output import console
from autograd_bench.results import writing

FLAGS = {
    "--good END": "before the change: NAME==VERSION, git:REV of your project, or a revision of DIR",
    "--bad END": "one of the same kind that has the change",
    "--builds A,B,C": "in place of those: any builds, from the good one to the bad one",
    "--repo DIR": "a git checkout of torch",
    "--build-command CMD": "for a shell in DIR, at each commit",
    "--build BUILD": "the interpreter or environment that CMD builds into (default: this one)",
    "--budget SECONDS": f"to judge one step; after it the search stops (default: {DEFAULT_BUDGET})",
    "--fail-on VERDICTS": "what makes a commit bad (default: slower,broken,differs), or memory",
    "--tolerance PERCENT": "the growth that --fail-on memory allows (default: 10)",
    "--output FILE": "write the outcome here too",
}
FLAGS |= flags.PACKAGES | flags.THRESHOLD | flags.FORMAT
FLAGS |= flags.CASES | flags.COMPILE | flags.METRIC | flags.MACHINE
READERS = comparing.READERS | {
    "--builds": lambda text: [name.strip() for name in text.split(",") if name.strip()],
    "--repo": Path,
}


def execute(options: argparse.Namespace) -> int:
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
