"""Find the fastest way to differentiate a function, among those that give the right result."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from autograd_bench.cli import flags
from autograd_bench.cli.parser import request_from
from autograd_bench.errors import InputError, require_package
from autograd_bench.output import console
from autograd_bench.plan import arguments as getter_arguments
from autograd_bench.plan.validation import one_of, parse_assignment, positive_number
from autograd_bench.plan.wants import WANTS
from autograd_bench.ranking import table
from autograd_bench.ranking.measure import (
    DEFAULT_BUDGET,
    FEWEST_ROUNDS,
    MOST_ROUNDS,
    RankRequest,
    rank_strategies,
)
from autograd_bench.ranking.order import Ranked
from autograd_bench.results import writing
from autograd_bench.results.records import Side

_PLOT_FORMATS = (".png", ".svg", ".pdf")


FLAGS = {
    "--want WHAT": ", ".join(WANTS),
    "--strategy NAME ...": "only this one, by name or glob",
    "--then-backward": "time it with a backward pass through it to the parameters, as in training",
    "--no-check": "skip the check against finite differences",
    "--sweep NAME=A,B,C": "rank at each value of a parameter",
    "--plot FILE": f"plot the sweep: {', '.join(_PLOT_FORMATS)}",
    "--rounds N": f"fresh processes for each strategy (default: {FEWEST_ROUNDS} to {MOST_ROUNDS})",
    "--budget SECONDS": f"for each function; after it the rounds end (default: {DEFAULT_BUDGET})",
    "--output FILE": "write the ranking here too",
}
FLAGS |= flags.THRESHOLD | flags.FORMAT | flags.MODELS | flags.COMPILE | flags.MACHINE


def _parse_sweep(text: str) -> tuple[str, list[object]]:
    name, listed = parse_assignment(text)
    values = getter_arguments.listed(listed)
    if not name.isidentifier() or not values:
        raise ValueError(f"{text!r} is not a sweep such as n=8,64,512")
    return name, [getter_arguments.decode(value.encoded) for value in values]


READERS = {"--want": one_of(WANTS), "--sweep": _parse_sweep, "--plot": Path}


def execute(options: argparse.Namespace) -> int:
    if not options.want:
        raise InputError(f"say what to compute with --want: {', '.join(WANTS)}")
    if not (options.model or options.model_filter or options.suite):
        raise InputError("name the function: --model FILE.py:GETTER, or a built-in model")
    _check_outputs(options)

    def deliver(rankings: list[Ranked], run: Side) -> None:
        swept = options.sweep and options.sweep[0]
        if options.format == "json":
            for warning in table.all_warnings(rankings, run):
                console.warning(warning)
            console.deliver(lambda _: table.as_json(rankings, run), options.output)
        else:
            console.deliver(partial(table.as_markdown, rankings, run, swept), options.output)
        if options.plot and any(ranked.winners for ranked in rankings):
            from autograd_bench.ranking import sweep_plot  # matplotlib takes a second to import

            image = sweep_plot.render(rankings, swept, options.plot.suffix[1:].lower())
            writing.write_in_place(options.plot, image)

    rankings, _ = rank_strategies(request_from(options, RankRequest), deliver=deliver)
    return int(any(ranked.contest.has_failed for ranked in rankings))


def _check_outputs(options: argparse.Namespace) -> None:
    writing.require_spare({"--plot": options.plot, "--output": options.output})
    if not options.plot:
        return
    if not options.sweep:
        raise InputError("--plot draws a sweep; add one, such as --sweep n=8,64,512")
    if options.plot.suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"--plot takes a name that ends in one of {', '.join(_PLOT_FORMATS)}")
    try:
        for value in options.sweep[1]:
            positive_number(value)
    except ValueError as error:
        raise InputError(f"--plot has logarithmic axes, and {error}") from None
    require_package("matplotlib")
