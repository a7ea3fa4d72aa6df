"""One model waits until a file named `gate` lies beside this one, for a test to interrupt it."""

import time
from pathlib import Path

import torch

HERE = Path(__file__).parent


def quick(device):
    return torch.sin, torch.rand(3)


def waits(device):
    (HERE / "waiting").touch()
    while not (HERE / "gate").exists():
        time.sleep(0.05)
    return quick(device)
