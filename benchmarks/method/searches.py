"""Whether `bisect` finds a slowdown among 32 commits of a real torch, two of which do not build."""

import json
import random
import subprocess
import sys
import time

from benchmarks.method.conditions import TOOL, WRAPPER
from tests import layouts
from tests.histories import commit, git

COMMITS = 32
FILE = "torch/autograd/functional.py"
SMALL_CASE = ("--model", "ppl_simple_reg", "--task-filter", "vjp")


class Repository:
    def __init__(self, folder):
        self._layout = layouts.develop(folder)
        self._sources = self._layout.sources
        git(self._sources, "init")
        git(self._sources, "add", "*.py")
        self._base = commit(self._sources, "Add torch", {})

    def search(self, checkout, flags, share, seed):
        hashes, culprit = self._write_history(share, seed)
        command = [
            *(*TOOL, "bisect", "--repo", self._sources, "--good", hashes[0], "--bad", hashes[-1]),
            *("--build-command", f"{sys.executable} -m py_compile {FILE}"),
            *("--build", self._layout.environment, *flags, "--format", "json"),
        ]
        started = time.monotonic()
        done = subprocess.run(command, capture_output=True, text=True, cwd=checkout)
        if not done.stdout:
            sys.exit(f"{command} failed:\n{done.stderr}")
        outcome = json.loads(done.stdout)
        return {
            "seconds": round(time.monotonic() - started, 1),
            "found": outcome.get("commit") == culprit,
            "named": bool(outcome.get("commit")),
            "steps": [
                s["judging_seconds"] for s in outcome.get("steps", []) if s["mark"] != "skip"
            ],
        }

    def _write_history(self, share, seed):
        """The hashes, oldest first, and the culprit's. A skipped neighbour would leave a range."""
        broken = {COMMITS // 2 - 1, COMMITS // 2}  # where git is sure to look
        candidates = [n for n in range(1, COMMITS) if not {n - 1, n} & broken]
        random.Random(0).shuffle(candidates)
        culprit = candidates[seed % len(candidates)]
        git(self._sources, "switch", "--create", f"try-{share}-{seed}", self._base)
        source, hashes = (self._sources / FILE).read_text() + WRAPPER, []
        for number in range(COMMITS):
            slowed = f"vjp = _slowed(vjp, {share})\n"
            source += slowed if number == culprit else f"# {seed}.{number}\n"
            text = source + ("def unfinished(\n" if number in broken else "")
            hashes.append(commit(self._sources, f"Change {number}", {FILE: text}))
        return hashes, hashes[culprit]
