"""Counts from the trials, as Markdown."""

import math
import statistics
from collections import defaultdict

from autograd_bench.render.markdown import table
from autograd_bench.stats.intervals import at_one_look, locate

CHANGED = ("faster", "slower")


def _share(hits):
    hits = list(hits)
    return f"{sum(hits)} of {len(hits)}"


def _quiet_and_loaded(trials, figure):
    halves = ([trial for trial in trials if trial["loaded"] == loaded] for loaded in (False, True))
    return " / ".join(figure(half) if half else "-" for half in halves)


def _rows(trials, slowdown=None):
    return [row for trial in trials for row in trial["rows"] if slowdown in (None, row[0])]


def _error(trials):
    logs = [math.log(speedup) for _, _, speedup, *_ in _rows(trials) if speedup]
    return f"{math.sqrt(statistics.fmean(log * log for log in logs)):.1%}"


def _is_found(row):
    slowdown, verdict, _, low, high = row
    return verdict == "slower" and (low is None or low <= 1 / (1 + slowdown / 100) <= high)


def _unchanged(by_method):
    figures = {
        "tables with a false alarm": lambda trials: _share(
            any(row[1] in CHANGED for row in trial["rows"]) for trial in trials
        ),
        "rows called same": lambda trials: _share(row[1] == "same" for row in _rows(trials)),
        "error of the ratio (rms)": _error,
    }
    lines = []
    for method, of_method in by_method.items():
        if trials := [trial for trial in of_method if not trial["slowdown"]]:
            seconds = f"{statistics.fmean(trial['seconds'] for trial in trials):.0f}"
            lines.append(
                [method, seconds, *(_quiet_and_loaded(trials, f) for f in figures.values())]
            )
    return table(["one build against itself", "seconds", *figures], lines, aligned=False)


def _slowed(by_method):
    lines = []
    for method, of_method in by_method.items():
        slowed = [trial for trial in of_method if trial["slowdown"]]
        for size in sorted({row[0] for row in _rows(slowed)} - {0}):
            figures = [
                lambda trials, size=size: _share(map(_is_found, _rows(trials, size))),
                lambda trials, size=size: _share(
                    row[1] in ("same", "faster") for row in _rows(trials, size)
                ),
                lambda trials: _share(row[1] in CHANGED for row in _rows(trials, 0)),
            ]
            seconds = f"{statistics.median(trial['seconds'] for trial in slowed):.0f}"
            lines.append(
                [method, f"{size:g}%", seconds, *(_quiet_and_loaded(slowed, f) for f in figures)]
            )
    header = [
        "method",
        "slowdown",
        "seconds",
        "found",
        "called same or faster",
        "other rows called changed",
    ]
    return table(header, lines, aligned=False)


def _two_threads(trials):
    def mean_of(key):
        def figure(half):
            found = at_one_look(locate([trial[key] for trial in half], trimmed_share=0), 0.05)
            return f"{found.estimate:+.1%} ± {found.radius:.1%}"

        return _quiet_and_loaded(trials, figure)

    line = [
        _quiet_and_loaded(trials, lambda half: str(len(half))),
        mean_of("lean"),
        mean_of("level"),
    ]
    header = ["pairs of workers at 2 threads", "lean", "time beside a lone worker's"]
    return table(header, [line], aligned=False)


def markdown(trials):
    by_method = defaultdict(list)
    for trial in trials:
        by_method[trial["method"]].append(trial)
    two_threads = by_method.pop("two threads", [])
    machines = sorted({trial["machine"] for trial in trials})
    parts = [_unchanged(by_method), _slowed(by_method), _two_threads(two_threads)]
    return "\n\n".join([f"Each cell is quiet / loaded. {'; '.join(machines)}.", *parts])
