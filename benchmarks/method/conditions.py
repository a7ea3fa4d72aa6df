"""What the methods are up against: a torch that is slower by a known amount, and a busy machine."""

import contextlib
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from autograd_bench.builds.finding import packages_of
from autograd_bench.machine.host import usable_cores

ROOT = Path(__file__).resolve().parents[2]
OLD_BUILD, NEW_BUILD = "102", "103"
TOOL = (sys.executable, "-m", "autograd_bench")

# Appended to torch/autograd/functional.py. `_slowed` spends a share of each call's own CPU time, so
# the share is exact whatever the machine does. On the wall clock, a call that shares its CPU with
# the other side would get twice the share. The other kinds hide from one clock or another.
WRAPPER = """

def _spin(seconds, thread_time=__import__("time").thread_time):
    end = thread_time() + seconds
    while thread_time() < end:
        pass


def _slowed(function, share, wait=None):
    from time import perf_counter, thread_time

    @__import__("functools").wraps(function)
    def slowed(*args, **kwargs):
        start = thread_time()
        result = function(*args, **kwargs)
        seconds = share * (thread_time() - start)
        if wait:
            wait(seconds)
            return result
        # Reading the CPU clock takes a microsecond, and a short spin is seldom interrupted.
        clock = perf_counter if seconds < 2e-4 else thread_time
        end = clock() + seconds
        while clock() < end:  # in line, as a cold call would add to the share
            pass
        return result

    return slowed


def _repeated(function, times):
    def repeated(*args, **kwargs):
        for _ in range(times - 1):
            function(*args, **kwargs)
        return function(*args, **kwargs)

    return repeated


def _sleeps(seconds):
    __import__("time").sleep(seconds)


def _locks(seconds, lock=__import__("threading").Lock()):
    while lock.acquire(timeout=seconds):
        pass


def _joins(seconds, pool=__import__("concurrent.futures").futures.ThreadPoolExecutor(1)):
    pool.submit(_spin, seconds).result()


def _delegates(seconds, pool=__import__("concurrent.futures").futures.ThreadPoolExecutor(1)):
    pool.submit(__import__("hashlib").sha256, bytes(int(seconds * 1e9)))


def _stalls(seconds, calls=__import__("itertools").count(1)):
    if next(calls) % 20 == 0:
        _spin(20 * seconds)


def _allocates(_seconds):
    torch.empty(2**22)[::1024] = 0  # a byte of each page, which costs little unless it is new


"""
HIDDEN_KINDS = ("sleeps", "locks", "joins", "delegates", "stalls", "allocates")
_SWITCH = """
for _entry in __import__("os").environ.get("SLOWDOWN", "").split():
    _name, _percent, _kind = [*_entry.replace(":", "=").split("="), ""][:3]
    if _kind == "times":
        globals()[_name] = _repeated(globals()[_name], int(_percent))
    else:
        _wait = _kind and globals()["_" + _kind]
        globals()[_name] = _slowed(globals()[_name], float(_percent) / 100, _wait)
"""


def make_slowable_torch(folder: Path) -> None:
    """A copy whose `torch.autograd.functional` obeys `SLOWDOWN="vjp=5 vhp=3:sleeps"`, in %.

    With `jvp=3:times`, it does that function's work three times.
    """
    copy_torch_and_append(folder, "autograd/functional.py", WRAPPER + _SWITCH)


def copy_torch_and_append(folder: Path, file: str, text: str) -> None:
    subprocess.run([*TOOL, "snapshot", folder], check=True, stdout=subprocess.DEVNULL)
    source = packages_of(folder) / "torch" / file
    text = source.read_text() + text
    source.unlink()  # other snapshots may share it
    source.write_text(text)


def make_real_build(folder: Path, build: str) -> Path:
    """Install one of conda-forge's two builds of one source, replacing the other if it is there."""
    packages = [f"pytorch=2.10.0=cpu_mkl_py311_h3da180d_{build}", "numpy", "scipy", "pip"]
    verb = "install" if folder.exists() else "create"
    command = ["micromamba", verb, "--yes", "--prefix", folder, "--channel", "conda-forge"]
    subprocess.run([*command, *packages], check=True, capture_output=True)
    if verb == "create":
        pip = [folder / "bin" / "python", "-m", "pip", "install", ROOT, "expecttest"]
        subprocess.run(pip, check=True, capture_output=True)
    return folder


def copy_libraries_afresh(folder: Path) -> None:
    """So that no table shares another's luck in where the page cache put the files."""
    for library in (packages_of(folder) / "torch" / "lib").glob("*.so*"):
        shutil.copy2(library, folder / "library")
        (folder / "library").replace(library)
    os.sync()


def without_effect(slowdown: str) -> str:
    """For the other side. The wrapper alone adds 1% to a short call."""
    return " ".join(f"{entry.partition('=')[0]}=0" for entry in slowdown.split())


def true_slowdown(slowdown: str, task: str, api: str) -> float:
    percentages = dict(entry.partition(":")[0].split("=") for entry in slowdown.split())
    return float(percentages.get(task, 0)) if api == "autograd" else 0.0


def _burst_forever(seed: int) -> None:
    generator, block = random.Random(seed), bytearray(16 * 2**20)
    while multiprocessing.parent_process().is_alive():
        time.sleep(generator.expovariate(1 / 1.0))
        end = time.monotonic() + generator.expovariate(1 / 0.5)
        while time.monotonic() < end:
            sum(bytes(block)[::64])


@contextlib.contextmanager
def bursty_load(seed: int):
    """For each core, a process that copies memory in bursts of about 0.5 s, a third of the time."""
    processes = [
        multiprocessing.Process(target=_burst_forever, args=[1000 * seed + core], daemon=True)
        for core in range(usable_cores())
    ]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()


@contextlib.contextmanager
def one_busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()
