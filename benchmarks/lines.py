"""What the benchmarks that print a line for each target have in common."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.method import conditions

ONE_THREAD = ("--gpu", "-1", "--num-threads", "1", "--max-memory", "8G")


def printed(*arguments, may_fail=False, **options):
    """Run the tool, and return the object that it printed and its wall time."""
    started = time.monotonic()
    command = [*conditions.TOOL, *map(str, arguments), "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode > may_fail:
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout), time.monotonic() - started


def tool(*arguments, **options):
    """Run the tool, and return its rows and its wall time."""
    output, seconds = printed(*arguments, **options)
    return output["rows"], seconds


def main(module, description, lines):
    """Each line takes a number of repeats and a folder, and returns what it measured."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{module}", description=description)
    parser.add_argument("lines", nargs="*", metavar="LINE", help=", ".join(lines))
    parser.add_argument("--tables", type=int, default=3, help="repeats of each line")
    parser.add_argument("--folder", type=Path, help="keep the builds and the samples there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.lines or lines:
            measured = lines[name](options.tables, options.folder or Path(folder))
            print(f"{name}: {measured}", flush=True)
