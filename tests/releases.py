"""For the tests that state a fact about torch which older releases do not share."""

import pytest
import torch


def needs_torch(release, reason):
    return pytest.mark.skipif(torch.__version__ < release, reason=f"before {release}, {reason}")
