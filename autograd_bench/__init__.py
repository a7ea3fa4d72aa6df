"""Benchmarks of PyTorch's functional autograd, with verdicts that can be believed.

Workers import this file under Python 3.8, and `--help` must be quick: keep it free of imports.
"""

__version__ = "0.1.0"
