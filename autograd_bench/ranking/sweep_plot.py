"""A sweep as a log-log plot: each strategy's time against the swept parameter."""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import cycle

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from autograd_bench.ranking.order import Ranked
from autograd_bench.ranking.table import swept_value

# Eleven, so that with ten colours no pair of the two comes back.
_MARKERS = "osD^v<>PXph"


def render(rankings: Sequence[Ranked], name: str, format_name: str) -> bytes:
    points: dict[str, list[tuple[float, float]]] = {}
    best: list[tuple[float, float]] = []
    for ranked in reversed(rankings):
        value = float(swept_value(ranked, name))
        for standing in ranked.standings:
            if standing.seconds:
                points.setdefault(standing.entry.strategy.name, []).append(
                    (value, standing.seconds)
                )
            if standing.seconds and standing is ranked.recommended:
                best.append((value, standing.seconds))
    winners = {ranked.recommended.entry.strategy.name for ranked in rankings if ranked.recommended}

    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure = Figure(figsize=(9.5, 5), layout="constrained")
        axes = figure.subplots()
        for (strategy, line), marker in zip(points.items(), cycle(_MARKERS)):
            style = {"linewidth": 2.5} if strategy in winners else {"linewidth": 1, "alpha": 0.6}
            xs, ys = zip(*sorted(line), strict=True)
            axes.loglog(xs, ys, marker=marker, label=strategy, **style)
        xs, ys = zip(*best, strict=True)
        axes.scatter(xs, ys, s=220, facecolors="none", edgecolors="black", label="winner", zorder=3)
        axes.set_xticks(xs, [f"{x:g}" for x in xs])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(EngFormatter(unit="s"))
        axes.yaxis.set_minor_formatter("")
        contest = rankings[0].contest
        axes.set(xlabel=name, ylabel="time a call")
        axes.set_title(f"{contest.want} of {contest.job.workload.name}")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize="small", frameon=False)
        content = io.BytesIO()
        figure.savefig(content, format=format_name, dpi=130)
    return content.getvalue()
