"""Models that behave as the environment tells them, so that one build can play two."""

import ctypes
import os
import signal
import threading
import time

import torch

SIDE = os.environ.get("SIDE", "before")


def _log(name, text):
    with open(os.path.join(os.environ["LOGS"], name), "a") as file:
        print(text, file=file)


def _sine(device):
    return lambda x: x.sin().sum(), (torch.rand(3, device=device),)


def unchanged(device):
    return _sine(device)


def crashes_after(device):
    return (lambda x: ctypes.string_at(0), (torch.rand(3),)) if SIDE == "after" else _sine(device)


def crashes_before(device):
    return (lambda x: ctypes.string_at(0), (torch.rand(3),)) if SIDE == "before" else _sine(device)


def logs_its_calls(device):
    def function(x):
        start = time.monotonic()
        result = x.sin().sum()
        seed = os.environ["PYTHONHASHSEED"]
        _log("calls", f"{SIDE} {os.getpid()} {seed} {start} {time.monotonic()}")
        return result

    return function, (torch.rand(3, device=device),)


def leaves_a_busy_thread(device):
    """As OpenMP does. Its log shows when the worker was allowed to run."""

    def spin():
        while True:
            _log("spins", f"{SIDE} {os.getpid()} {time.monotonic()}")
            time.sleep(0.002)

    def function(x):
        start = time.monotonic()
        time.sleep(0.05)
        _log("sleeps", f"{SIDE} {start} {time.monotonic()}")
        return x.sin().sum()

    threading.Thread(target=spin, daemon=True).start()
    return function, (torch.rand(3, device=device),)


def draws_differently(device):
    """After the first draw, the two sides' generators stand at different places."""
    if SIDE == "after":
        torch.manual_seed(12345)
    data, layer = torch.randn(4, 3), torch.nn.Linear(3, 2)

    def function(weight):
        value = (data @ weight.T + layer.bias.detach()).tanh().sum()
        if weight.requires_grad:
            _log("values", f"{SIDE} {value.item()!r}")
        return value

    return function, (layer.weight,)


def holds_memory(device, mebibytes=600):
    ballast = torch.ones(mebibytes * 2**18, dtype=torch.float32)
    time.sleep(0.1)  # the guard looks every 25 ms
    return lambda x: (x * ballast[:3]).sin().sum(), (torch.rand(3),)


def is_killed_once(device):
    if SIDE == "after" and not os.path.exists(os.path.join(os.environ["LOGS"], "killed")):
        _log("killed", SIDE)
        os.kill(os.getpid(), signal.SIGKILL)
    return _sine(device)


def logs_its_threads(device):
    _log("threads", f"{SIDE} {torch.get_num_threads()}")
    return _sine(device)
