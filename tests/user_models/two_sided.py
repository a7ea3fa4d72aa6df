"""Models that behave as the environment tells them, so that one build can play two."""

import ctypes
import os
import signal
import threading
import time
from traceback import extract_stack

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


def _on_the_way_back(tensor, change):
    """The tensor, whose gradient passes through `change` on the after side."""
    if SIDE == "after" and tensor.requires_grad:
        tensor.register_hook(change)
    return tensor


def clones(device):
    def function(x):
        for _ in range(12):
            x = _on_the_way_back(x.sin(), torch.clone)
        return x.sum()

    return function, (torch.rand(3, device=device),)


def has_a_temporary(device):
    def function(x):
        torch.empty(2**20 if SIDE == "after" else 1)
        return x.sin().sum()

    return function, (torch.rand(3, device=device),)


def scales_a_tiny_gradient(device):
    def function(large, small):
        return large.sin().sum() + 1e-12 * _on_the_way_back(small.sin(), lambda g: 1.01 * g).sum()

    return function, (torch.rand(50, device=device), torch.rand(50, device=device))


def errs_beside_a_kink(device):
    """In float32, a few of the values lie within a nudge of the kink."""
    factors = 1 + 0.01 * torch.randn(200, device=device)

    def function(x):
        return _on_the_way_back((x - 1).relu(), lambda gradient: factors * gradient).sum()

    return function, (1 + torch.linspace(-1e-4, 1e-4, 200, device=device),)


def loses_a_tiny_constant_gradient(device):
    def function(large, small):
        return large.sin().sum() + _on_the_way_back(1e-9 * small, torch.zeros_like).sum()

    return function, (torch.rand(5, device=device), torch.rand(5, device=device))


def sums_in_another_order(device):
    """With a bias before a batch norm, whose gradient is nothing but rounding."""
    data, weights = torch.rand(64, 8, device=device), torch.rand(64, 8, device=device)
    if SIDE == "after":
        data, weights = data.flip(0), weights.flip(0)

    def function(matrix, bias):
        normed = torch.nn.functional.batch_norm(data @ matrix + bias, None, None, training=True)
        return (normed * weights).tanh().sum()

    return function, (torch.rand(8, 8, device=device), torch.rand(8, device=device))


def ignores_the_seed(device):
    """The norm of its output is the same regardless."""
    factor = 1 + int.from_bytes(os.urandom(4), "big") / 2**32
    return lambda x: torch.nn.functional.normalize(x + factor, dim=0), torch.rand(3, device=device)


def dawdles(device):
    def function(x):
        for _ in range(1000 if SIDE == "after" else 0):
            pass
        return x.sin().sum()

    return function, (torch.rand(3, device=device),)


def logs_its_circumstances(device):
    origin = "forked" if "_run_a_fork" in (frame.name for frame in extract_stack()) else "spawned"
    _log("circumstances", f"{origin} {os.getppid()} {os.environ.get('MALLOC_MMAP_MAX_')}")
    return _sine(device)


def logs_its_addresses(device):
    """Of one of torch's libraries, and of the top of the stack."""
    with open("/proc/self/maps") as maps:
        library = next(line.partition("-")[0] for line in maps if "libtorch_cpu" in line)
    stack = ctypes.c_size_t.in_dll(ctypes.CDLL(None), "__libc_stack_end").value
    _log("addresses", f"{os.environ['PYTHONHASHSEED']} {library} {stack}")
    return _sine(device)


def crashes_on_a_shared_cpu(device):
    def function(x):
        names = {frame.name for frame in extract_stack()}
        if SIDE == "after" and "time_once" in names and "warm_up" not in names:
            ctypes.string_at(0)
        return x.sin().sum()

    return function, (torch.rand(3, device=device),)


def doubles_after(device):
    def function(x):
        time.sleep(0.02 if SIDE == "after" else 0.005)
        return x.sin().sum()

    return function, (torch.rand(3, device=device),)


def waits_once_the_other_is_decided(device):
    """The after side is far slower and far faster in turns, so it is never decided."""
    flag, seconds = os.path.join(os.environ["LOGS"], "decided"), 0.005
    if SIDE == "after":
        _log("loads", ".")
        loads = os.path.getsize(os.path.join(os.environ["LOGS"], "loads")) // 2
        seconds = 0.025 if loads % 2 else 0.001
    if os.path.exists(flag):
        _log("waiting", os.getpid())
    while os.path.exists(flag):
        time.sleep(0.01)
    return lambda x: time.sleep(seconds) or x.sin().sum(), (torch.rand(3, device=device),)
