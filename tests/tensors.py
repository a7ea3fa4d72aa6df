"""What the tests of both suites of models use."""

import torch

META = torch.device("meta")


def dot(first, second):
    return sum((a * b).sum() for a, b in zip(first, second, strict=True))
