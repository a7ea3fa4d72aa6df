"""Find the fastest way to differentiate a function, among those that give the right result."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from autograd_bench.cli import comparing, selecting
from autograd_bench.cli.parser import Parser, flag_type, request_from
from autograd_bench.errors import InputError, require_package
from autograd_bench.output import console
from autograd_bench.plan import arguments as getter_arguments
from autograd_bench.plan.validation import parse_assignment, positive_number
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


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--want", choices=WANTS, required=True, metavar="WHAT", help=", ".join(WANTS))
    add(
        "--strategy",
        action="append",
        metavar="NAME",
        help="only this one, by name or glob; repeatable",
    )
    add(
        "--then-backward",
        action="store_true",
        help="time it with a backward pass through it to the parameters, as in training",
    )
    add("--no-check", action="store_true", help="skip the check against finite differences")
    add(
        "--sweep",
        type=flag_type(_parse_sweep),
        metavar="NAME=A,B,C",
        help="rank at each value of a parameter",
    )
    add("--plot", type=Path, metavar="FILE", help=f"plot the sweep: {', '.join(_PLOT_FORMATS)}")
    add(
        "--rounds",
        metavar="N",
        help=f"fresh processes for each strategy (default: {FEWEST_ROUNDS} to {MOST_ROUNDS})",
    )
    add(
        "--budget",
        metavar="SECONDS",
        help=f"for each function; after it the rounds come to an end (default: {DEFAULT_BUDGET})",
    )
    comparing.add_threshold(parser)
    add("--output", type=Path, metavar="FILE", help="write the ranking here too")
    parser.add_format()
    selecting.add_arguments(
        parser, with_tasks=False, allocator=RankRequest.allocator, threads="the cores, up to 10"
    )


def _parse_sweep(text: str) -> tuple[str, list[object]]:
    name, listed = parse_assignment(text)
    values = getter_arguments.listed(listed)
    if not name.isidentifier() or not values:
        raise ValueError(f"{text!r} is not a sweep such as n=8,64,512")
    return name, [getter_arguments.decode(value.encoded) for value in values]


def execute(parser: Parser, arguments: Sequence[str]) -> int:
    options = parser.parse(arguments)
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
