"""Counts from the trials, as Markdown."""

import math
import re
import statistics
from collections import defaultdict

from autograd_bench.markdown import table
from benchmarks.method.trials import CONTESTS

THIS_TOOL = "this"


def _share(hits):
    hits = list(hits)
    return f"{sum(hits)} of {len(hits)}" if hits else ""


def _rows(trials, slowed):
    return [row for trial in trials for row in trial["rows"] if bool(row[0]) == slowed]


def _seconds(trials):
    return ", ".join(f"{trial['seconds']:.0f}" for trial in trials)


def _is_false(row):
    slowdown, verdict, *_ = row
    return verdict not in ("unsure", _right_verdict(slowdown))


def _right_verdict(slowdown):
    return "slower" if slowdown > 0 else "faster" if slowdown else "same"


def _reach(row):
    """How far a row's interval reaches to either side, which is infinite where it has none."""
    return math.sqrt(row[4] / row[3]) - 1 if row[3] else math.inf


def _widest(trials, slowed):
    """The median reach of some rows, and the greatest."""
    reaches = [_reach(row) for row in _rows(trials, slowed) if row[2] and len(row) > 3]
    text = f"{statistics.median(reaches):.1%}, {max(reaches):.1%}" if reaches else ""
    return text.replace("inf%", "no bound") if any(map(math.isfinite, reaches)) else ""


def _error(trials):
    rows = (row for trial in trials for row in trial["rows"] if row[2])
    logs = [math.log(speedup * (1 + slowdown / 100)) for slowdown, _, speedup, *_ in rows]
    return f"{math.sqrt(statistics.fmean(log * log for log in logs)):.2%}"


def _step(trials):
    steps = [seconds for trial in trials for seconds in trial["steps"]]
    return f"{statistics.median(steps):.1f}" if steps else "none"


TABLES = {
    "changed rows called so": lambda t: _share(
        row[1] == _right_verdict(row[0]) for row in _rows(t, True)
    ),
    "reach of the changed": lambda t: _widest(t, True),
    "other rows called same": lambda t: _share(row[1] == "same" for row in _rows(t, False)),
    "reach of the others": lambda t: _widest(t, False),
    "false verdicts": lambda t: str(sum(_is_false(row) for one in t for row in one["rows"])),
    "error of the ratio": _error,
}
SEARCHES = {
    "right commit": lambda trials: _share(trial["found"] for trial in trials),
    "seconds a commit": _step,
}


def _table(trials, figures):
    lines, order = defaultdict(list), list(CONTESTS).index
    for trial in sorted(trials, key=lambda t: (order(t["contest"]), t["tool"] != THIS_TOOL)):
        contest, tool = trial["contest"], trial["tool"]
        name = contest if tool == THIS_TOOL else f"{contest}, at {tool}"
        lines[name, re.sub(r"\(R\)| Processor.*|,.*", "", trial["machine"])].append(trial)
    columns = {"seconds of each table": _seconds, **figures}
    cells = [[*line, *(each(own) for each in columns.values())] for line, own in lines.items()]
    return table(["line", "machine", *columns], cells)


def _costs(trials):
    ours = [trial for trial in trials if trial["tool"] == THIS_TOOL]
    pairs = [pair for trial in ours for pair in trial.get("forecasts", ())]
    runs = [trial["run_seconds"] for trial in ours if "run_seconds" in trial]
    keeps = [trial for trial in ours if "keep_seconds" in trial]
    lines = [
        [
            "forecasts within a factor of 2",
            _share(1 / 2 <= real / said <= 2 for said, real in pairs),
        ],
        ["a default `run`, with the keeping", f"{statistics.median(runs):.0f} s" if runs else ""],
        *(
            [
                "keeping a build again",
                f"{max(trial['keep_seconds'] for trial in keeps):.1f} s at most, and "
                f"{max(trial['extra_bytes'] for trial in keeps) / 1024:.0f} KiB beside the files",
            ]
            for _ in keeps[:1]
        ),
    ]
    return table(["what", "measured"], [line for line in lines if line[1]])


def markdown(trials):
    with_rows, searches = ([t for t in trials if key in t] for key in ("rows", "steps"))
    kinds = (with_rows, TABLES), (searches, SEARCHES)
    return "\n\n".join([*(_table(*kind) for kind in kinds if kind[0]), _costs(trials)])
