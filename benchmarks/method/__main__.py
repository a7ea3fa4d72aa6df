"""Measure verdicts, false verdicts and wall time on a real torch with slowdowns of known size.

One table of each line takes over an hour on 2 cores. Each trial is kept as it ends, so the command
can be stopped, and goes on from this machine's last trial. After a change to the method, delete the
file of trials.
"""

import argparse
import json
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from autograd_bench.machine import host
from benchmarks.method import conditions, report
from benchmarks.method.trials import CONTESTS, Arena


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.method", description=__doc__)
    add = parser.add_argument
    add("--tables", type=int, default=3, help="for each line; 0 only prints the report")
    add("--only", nargs="+", choices=CONTESTS, default=list(CONTESTS), metavar="LINE")
    add("--baseline", type=Path, metavar="DIR", help="try the checkout there, named after it")
    add("--time-factor", type=float, default=1, help="for the budgets: 1 on an EPYC, 2 on a Xeon")
    add("--trials", type=Path, default=Path(__file__).with_name("trials.jsonl"))
    options = parser.parse_args()

    tool = options.baseline.name if options.baseline else report.THIS_TOOL
    due = still_due(read_trials(options.trials), tool, options.only, options.tables)
    if due:
        with tempfile.TemporaryDirectory() as scratch:
            arena = Arena(
                (options.baseline or conditions.ROOT).resolve(), Path(scratch), options.time_factor
            )
            for table, name in due:
                print(f"table {table + 1}: {name}", file=sys.stderr, flush=True)
                trial = {"tool": tool, **hold(name, table, arena)}
                with options.trials.open("a") as file:
                    print(json.dumps(trial), file=file)
    print(report.markdown(read_trials(options.trials)))


def still_due(trials, tool, names, tables):
    """Another machine's trials say nothing about this one."""
    here = this_machine()
    done = {(t["table"], t["contest"]) for t in trials if (t["tool"], t["machine"]) == (tool, here)}
    return [(table, name) for table in range(tables) for name in names if (table, name) not in done]


def this_machine():
    here = host.describe()
    return f"{here.processor}, {here.cores} cores, torch {version('torch')}"


def hold(name, table, arena):
    found = CONTESTS[name](arena, table)
    return {"contest": name, "table": table, "machine": this_machine(), **found}


def read_trials(path):
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


if __name__ == "__main__":
    main()
