"""For the tests that state a fact about torch which older releases do not share."""

import pytest
import torch


def needs_torch(release, reason):
    return pytest.mark.skipif(torch.__version__ < release, reason=f"before {release}, {reason}")


needs_fused_attention = needs_torch("2.1", "the CPU has no fused attention")
needs_compile = needs_torch("2.1", "torch.compile refuses Python 3.11")
needs_flops = needs_torch("2.1", "torch has no formulas for FLOPs")
