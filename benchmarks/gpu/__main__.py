"""Runs every trial on a GPU in under ten minutes, with no network, and prints one table.

Without a GPU it runs on the CPU, which shows that the trials themselves work.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from tabulate import tabulate

CASES = Path(__file__).with_name("cases.py")
CHANGED = {
    "wrong_by_1_percent": "differs",
    "wrong_in_part": "differs",
    "half_precision_inside": "differs",
    "slower_kernel": "its time",
    "waits_for_the_device": "a count",
    "asserts_on_the_device": "broken",
    "lacks_memory": "broken",
}
UNCHANGED = ("atomics", "large_product", "convolution", "lstm", "attention", "dropout")
PLANTED = ("--after-env", "PLANT=1", "--task-filter", "vjp", "--api", "autograd")
_BARE_LOOP = """
import time, torch
x = torch.ones(8, device="cuda")
def loop():
    torch.cuda.synchronize(); began = time.perf_counter()
    for _ in range(20000): x.sin()
    torch.cuda.synchronize(); return time.perf_counter() - began
before = min(loop() for _ in range(3))
with torch.profiler.profile(): x.sin()
print(f"{min(loop() for _ in range(3)) / before:.3f}")
"""


def models(*names):
    return [f"--model={CASES}:{name}" for name in names]


def is_caught(row):
    """Tell whether a row shows the change that was planted in it."""
    kind = CHANGED[row["model"]]
    if kind == "a count":
        names = "synchronizations", "operator_calls"
        return any(row[f"before_{name}"] != row[f"after_{name}"] for name in names)
    return row["verdict"] == kind or (
        kind == "its time" and (row["verdict"] == "slower" or row["reason"] == "gpu-time")
    )


class Trials:
    def __init__(self, folder, seconds):
        self.folder, self.deadline, self.lines = folder, time.monotonic() + seconds, []
        self.has_a_gpu = False

    def tool(self, *words):
        """Return a command's JSON, and keep the second at which each verdict came."""
        began, self.verdicts = time.monotonic(), {}
        left = max(1, round(self.deadline - began))
        command = ["timeout", "-s", "INT", left, sys.executable, "-m", "autograd_bench", *words]
        cache = {"XDG_CACHE_HOME": str(self.folder / "cache")}
        with (self.folder / "out").open("w+") as out, (self.folder / "log").open("a") as log:
            options = {"cwd": self.folder, "env": os.environ | cache, "text": True, "stdout": out}
            with subprocess.Popen(map(str, command), stderr=subprocess.PIPE, **options) as process:
                for self.last_words in process.stderr:
                    log.write(self.last_words)
                    if named := re.match(r"verdict on (\w+)", self.last_words):
                        self.verdicts[named[1]] = time.monotonic() - began
            out.seek(0)
            self.status, text = process.returncode, out.read()
        return json.loads(text) if text.startswith("{") else {"rows": []}

    def attempt(self, trial):
        began = time.monotonic()
        try:
            found = list(trial()) if began < self.deadline else [(trial.__name__, None, "no time")]
        except (LookupError, TypeError, ValueError, ZeroDivisionError):
            cause = f"exit {self.status}: {self.last_words.strip()}"
            is_late = time.monotonic() > self.deadline
            found = [(trial.__name__, False, "the time ran out" if is_late else cause)]
        for name, is_met, seen in found:
            outcome = {True: "met", False: "MISSED", None: ""}[is_met]
            self.lines.append([name, outcome, seen, f"{time.monotonic() - began:.0f}"])
        (self.folder / "table.md").write_text(self.table())

    def table(self):
        return tabulate(self.lines, ["trial", "target", "seen", "seconds"], "github") + "\n"

    def one_run(self):
        (row,) = self.tool("run", *models("atomics"), *PLANTED[2:], "--format", "json")["rows"]
        self.has_a_gpu = row["gpu_seconds"] is not None
        seen = f"on {row['devices'] or 'the CPU'}, {row['launches']} launches"
        yield "run", row["status"] == "ok", seen

    def planted_changes(self):
        flags = *models(*CHANGED, *UNCHANGED), *PLANTED, "--budget", 70, "--output", "ab.json"
        rows = {row["model"]: row for row in self.tool("ab", *flags, "--format", "json")["rows"]}
        for name in (*CHANGED, *UNCHANGED):
            row, when = rows[name], self.verdicts.get(name)
            is_met = is_caught(row) if name in CHANGED else row["verdict"] in ("same", "unsure")
            after = f" after {when:.0f} s" if when else ""
            yield name, is_met, f"{row['verdict']}{after}; {(row['note'] or '')[:70]}".rstrip("; ")

    def the_gpus_time_alone(self):
        flags = *models("slower_kernel"), *PLANTED, "--metric", "gpu-time", "--budget", 30
        verdicts = [row["verdict"] for row in self.tool("ab", *flags, "--format", "json")["rows"]]
        is_met = verdicts == ["slower"] if self.has_a_gpu else self.status == 2
        yield "--metric gpu-time", is_met, verdicts or self.last_words.strip()

    def three_commands(self):
        began = time.monotonic()
        for name in ("before.txt", "after.txt"):
            self.tool("run", "--output", name)
        verdicts = [row["verdict"] for row in self.tool("compare", "--format", "json")["rows"]]
        same, seconds = verdicts.count("same"), time.monotonic() - began
        is_met = same / len(verdicts) >= 0.9 and seconds <= 300
        yield "the three commands, unchanged", is_met, f"{same} of {len(verdicts)} same"
        false = sum(verdict in ("faster", "slower", "differs", "broken") for verdict in verdicts)
        yield "no false verdict", not false, f"{false} false"

    def other_commands(self):
        flags = *models("slower_kernel"), *PLANTED, "--format", "json"
        summary = self.tool("explain", *flags)["rows"][0]["summary"]
        yield "explain", ("kernel" if self.has_a_gpu else "copy_") in summary, summary[:90]
        for words in (
            ("report", "ab.json", "--output", "page.html"),
            ("rank", *models("convolution"), "--want", "gradient", "--budget", 10),
            ("list",),
        ):
            self.tool(*words)
            yield words[0], not self.status, f"exit {self.status}"

    def cost_of_the_profiler(self):
        if self.has_a_gpu:
            done = subprocess.run(
                [sys.executable, "-c", _BARE_LOOP], capture_output=True, text=True
            )
            yield "a launch once the profiler has run", None, f"{float(done.stdout)} times as long"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("gpu-trials"))
    parser.add_argument("--seconds", type=float, default=570)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    trials = Trials(options.folder.resolve(), options.seconds)
    for trial in (
        *(trials.one_run, trials.planted_changes, trials.the_gpus_time_alone),
        *(trials.other_commands, trials.cost_of_the_profiler, trials.three_commands),
    ):
        trials.attempt(trial)
    print(trials.table())
    return any(line[1] == "MISSED" for line in trials.lines)


if __name__ == "__main__":
    sys.exit(main())
