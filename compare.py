#!/usr/bin/env python3
"""Compare two saved runs: the same as `autograd-bench compare`, and it needs no install."""

import sys

from autograd_bench.cli.main import main

if __name__ == "__main__":
    sys.exit(main(script_for="compare"))
