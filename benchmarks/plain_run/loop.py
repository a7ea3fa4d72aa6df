"""Sketches the seconds of a statement in a plain loop: python loop.py SETUP STATEMENT."""

import sys
import timeit

import torch

if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.path.insert(0, ".")
    scope = {"torch": torch}
    exec(sys.argv[1], scope)
    timer = timeit.Timer(sys.argv[2], "import gc; gc.enable()", globals=scope)
    timer.timeit(3)
    calls, _ = timer.autorange()
    print(sorted(timer.repeat(5, calls))[2] / calls)
