#!/usr/bin/env python3
"""Time this build of torch: the same as `autograd-bench run`, and it needs no install."""

import sys

from autograd_bench.cli.main import main

if __name__ == "__main__":
    sys.exit(main(script_for="run"))
