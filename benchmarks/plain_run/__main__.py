"""Sets this tool's status and time beside a plain run's, and tries its gate on planted edits.

Each library is installed from PyPI and copied into a git repository of its own.
"""

import argparse
import json
import os
import shutil
import site
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.method.conditions import WRAPPER
from benchmarks.plain_run import cases, newcomers

CASES = cases.CASES | newcomers.CASES
TRIALS = ("time", "unedited", "slower", "wrong")
_GATE = ("ab", "--before", "git:HEAD", "--fail-on", "slower,broken,differs")
_STEP = """
import bench
net, inputs = bench.model("cpu")
named, given = (inputs, ()) if isinstance(inputs, dict) else ({}, inputs)
given = given if isinstance(given, tuple) else (given,)
def step():
    output = net(*given, **named)
    parts = output if isinstance(output, tuple) else [getattr(output, "loss", output)]
    sum(x if x.numel() == 1 else x.square().mean() for x in parts if x.requires_grad).backward()
    getattr(net, "zero_grad", int)()
"""


def environment(folder, requirements):
    """Return the Python of an environment with this one's torch and tool, and the libraries."""
    python = folder / "environment" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        hook = f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
        (_packages_of(python) / "outer.pth").write_text(hook)
    plugins = "pytest", "pytest-benchmark"
    subprocess.run([python, "-m", "pip", "install", "-q", *plugins, *requirements], check=True)
    return python


def _packages_of(python):
    return next(python.parent.parent.glob("lib/python*/site-packages"))


class Project:
    """A library with its benchmark, committed to a new repository."""

    def __init__(self, case, python, tree, suites):
        self.case, self.python, self.tree = case, python, tree
        shutil.rmtree(tree, ignore_errors=True)
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_packages_of(python) / case.package, tree / case.package, ignore=skipped)
        if case.suite:
            copy = {"copy_function": shutil.copyfile, "dirs_exist_ok": True}
            shutil.copytree(suites / case.suite[0], tree, **copy)
            subprocess.run(["chmod", "-R", "u+w", tree], check=True)
            self.flags = ["--pytest", case.suite[1]]
        elif case.statement:
            self.flags = ["--setup", case.setup, "--stmt", case.statement]
        else:
            (tree / "bench.py").write_text(case.setup)
            self.flags = ["--model", "bench.py:model", "--task-filter", "step"]
        author = ("-c", "user.name=benchmark", "-c", "user.email=")
        for words in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", case.requirement)):
            subprocess.run(["git", *words], cwd=tree, check=True)

    def _run(self, *words):
        variables = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(self.tree)}
        options = {"cwd": self.tree, "env": variables, "capture_output": True, "text": True}
        return subprocess.run([self.python, *map(str, words)], **options)

    def tool(self, *words):
        return self._run("-m", "autograd_bench", *words, *self.flags, "--max-memory", "4G")

    def plain_seconds(self, only):
        """Return the time of each benchmark that runs without this tool, by its name."""
        case = self.case
        if case.suite:
            saved = self.tree.with_suffix(".json")
            brief = "--benchmark-max-time=0.2", "--benchmark-min-rounds=1"
            # As a word of its own, an existing path would move pytest's root, and so its names.
            flags = *brief, f"--benchmark-json={saved}", "-k", only
            self._run("-m", "pytest", case.suite[1], *flags)
            timed = json.loads(saved.read_text())["benchmarks"]
            return {each["fullname"]: each["stats"]["median"] for each in timed}
        code = (case.setup, case.statement) if case.statement else (_STEP, "step()")
        done = self._run(Path(__file__).with_name("loop.py"), *code)
        return {"": float(done.stdout.split()[-1])} if not done.returncode else {}

    def time(self, only, repeats):
        """Say how many of the plain run's benchmarks we time, and how the times compare."""
        plain, ours = defaultdict(list), defaultdict(list)
        for _ in range(repeats):
            for name, seconds in self.plain_seconds(only).items():
                plain[name].append(seconds)
            done = self.tool("run", "--rounds", 2, "--format", "json", *self._choosing(only))
            for row in json.loads(done.stdout or '{"rows": []}')["rows"]:
                ours[row["model"] if self.case.suite else ""] += filter(None, [row["seconds"]])
        # A shared machine can be twice as slow for seconds, so each side's best time counts.
        ratios = {name: min(ours[name]) / min(plain[name]) for name in plain if ours[name]}
        if not ratios:
            return f"0 of {len(plain)} run: {done.stderr.strip()[-300:]}"
        far = [f"\n  {ratio:.2f} {name}" for name, ratio in ratios.items() if abs(ratio - 1) > 0.2]
        near, middle = len(ratios) - len(far), statistics.median(ratios.values())
        return f"{len(ratios)} of {len(plain)} run, {near} within 20%: {middle:.2f}{''.join(far)}"

    def gate(self, edit, only, budget):
        """Say how the gate ends with some code appended to the library."""
        file = self.tree / self.case.package / self.case.file
        original, began = file.read_text(), time.monotonic()
        file.write_text(f"{original}\n{WRAPPER}\n{edit}\n" if edit else original)
        done = self.tool(*_GATE, *self._choosing(only), *(["--budget", budget] if budget else []))
        file.write_text(original)
        seconds, last = time.monotonic() - began, done.stderr.splitlines()[-1]
        return f"exit {done.returncode} in {seconds:.0f} s: {last[:200]}"

    def _choosing(self, only):
        return ["--pytest-args", f"-k '{only}'"] if self.case.suite and only else []

    def trial(self, name, only, budget, repeats):
        if name == "time":
            return self.time(only, repeats)
        edit = "" if name == "unedited" else getattr(self.case, name)
        return self.gate(edit, self.case.edited_tests if edit else only, budget)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plain_run", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    add("--trials", nargs="+", choices=TRIALS, default=TRIALS)
    add("--suites", type=Path, help="has pyro's tests in pyro-suite, tensordict's in pytest-suite")
    add("-k", default="", help="pytest's choice among a suite's tests")
    add("--budget", help="for each gate")
    add("--repeats", type=int, default=3, help="of the plain run and ours, in turns")
    add("--folder", type=Path, help="keep the environment and the repositories there")
    options = parser.parse_args()
    names = options.cases or [name for name in CASES if options.suites or not CASES[name].suite]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        python = environment(folder, {CASES[name].requirement for name in names})
        for name in names:
            project = Project(CASES[name], python, folder / name, options.suites)
            for trial in options.trials:
                outcome = project.trial(trial, options.k, options.budget, options.repeats)
                print(f"{name}, {trial}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
