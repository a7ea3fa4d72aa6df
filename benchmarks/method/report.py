"""Counts from the trials, as Markdown."""

import math
import statistics
from collections import defaultdict

from autograd_bench.markdown import table
from benchmarks.method.conditions import HIDDEN_KINDS
from benchmarks.method.trials import CONTESTS

THIS_TOOL = "this"
CHANGED = ("faster", "slower")


def _share(hits):
    hits = list(hits)
    return f"{sum(hits)} of {len(hits)}"


def _rows(trials, slowed):
    return [row for trial in trials for row in trial["rows"] if bool(row[0]) == slowed]


def _seconds(trials):
    return f"{statistics.median(trial['seconds'] for trial in trials):.0f}"


def _false_tables(trials):
    return _share(any(row[1] in CHANGED for row in _rows([trial], False)) for trial in trials)


def _error(trials):
    logs = [math.log(speedup) for _, _, speedup, *_ in _rows(trials, False) if speedup]
    return f"{math.sqrt(statistics.fmean(log * log for log in logs)):.2%}"


def _half_width(trials):
    rows = _rows(trials, False)
    half = statistics.median(
        math.log(high / low) / 2 if low else math.inf for *_, low, high in rows
    )
    return f"{half:.1%}" if half < math.inf else "none"


def _found(trials):
    return _share(
        verdict == "slower" and low <= 1 / (1 + slowdown / 100) <= high
        for slowdown, verdict, _, low, high in _rows(trials, True)
    )


def _with_verdict(slowed, *verdicts):
    return lambda trials: _share(row[1] in verdicts for row in _rows(trials, slowed))


def _step(trials):
    steps = [seconds for trial in trials for seconds in trial["steps"]]
    return f"{statistics.median(steps):.1f}" if steps else "none"


UNCHANGED = {
    "tables with a false verdict": _false_tables,
    "rows called same": _with_verdict(False, "same"),
    "error of the ratio": _error,
    "half an interval": _half_width,
}
SLOWED = {"found": _found, "called same or faster": _with_verdict(True, "same", "faster")}
HIDDEN = {
    "called slower": _with_verdict(True, "slower"),
    "called same or faster": _with_verdict(True, "same", "faster"),
}
RUNS = {
    "found": _found,
    "tables with a false verdict": _false_tables,
    "half an interval": _half_width,
}
SEARCHES = {
    "right commit": lambda trials: _share(trial["found"] for trial in trials),
    "wrong commit": lambda trials: _share(t["named"] and not t["found"] for t in trials),
    "seconds a commit": _step,
}


def _figures_of(contest):
    if contest in HIDDEN_KINDS:
        return HIDDEN
    if contest.endswith("%"):
        return SLOWED
    return {"run": RUNS, "bisect": SEARCHES}.get(contest.partition("-")[0], UNCHANGED)


def _quiet_and_loaded(trials, figure):
    halves = ([trial for trial in trials if trial["loaded"] == loaded] for loaded in (False, True))
    return " / ".join(figure(half) if half else "-" for half in halves)


def _processor(trial):
    """In a word, where it is one of the two that the targets name."""
    name = trial["machine"].partition(",")[0]
    return next((short for short in ("EPYC", "Xeon") if short in name), name)


def _table(trials, figures):
    columns = {"tables": lambda some: str(len(some)), "seconds": _seconds, **figures}
    lines = defaultdict(list)
    order = list(CONTESTS).index
    for trial in sorted(trials, key=lambda t: (order(t["contest"]), t["tool"] != THIS_TOOL)):
        contest, tool = trial["contest"], trial["tool"]
        if _figures_of(contest) is figures:
            name = contest if tool == THIS_TOOL else f"{contest}, at {tool}"
            lines[name, _processor(trial)].append(trial)
    cells = [
        [*line, *(_quiet_and_loaded(own, figure) for figure in columns.values())]
        for line, own in lines.items()
    ]
    return table(["line", "machine", *columns], cells, aligned=False)


def markdown(trials):
    machines = "; ".join(sorted({trial["machine"] for trial in trials}))
    tables = [_table(trials, figures) for figures in (UNCHANGED, SLOWED, HIDDEN, RUNS, SEARCHES)]
    return "\n\n".join([f"Each cell is quiet / loaded. {machines}.", *tables])
