import gc
import shutil
import signal
import subprocess

import indexes
import pytest
import torch
from hypothesis import settings

from autograd_bench.cli.main import main
from autograd_bench.engine.launch import cache_folder
from autograd_bench.output import console

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Two test processes with two spinning threads each would crawl on two cores.
torch.set_num_threads(1)

# Started in the background or under nohup, the tests would pass these on as ignored.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """The tests keep builds, which must not push the user's own out of the cache."""
    bytecode, cache = cache_folder() / "code", tmp_path_factory.mktemp("cache")
    bytecode.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        cache_folder().mkdir()
        (cache_folder() / "code").symlink_to(bytecode)
        yield
    shutil.rmtree(cache)


@pytest.fixture(autouse=True)
def _quick_collections():
    """Hide torch's objects from the collector, as a worker does. It collects before each count."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process and in an empty folder: for those that start no worker."""
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def index(tmp_path, monkeypatch):
    with indexes.served(tmp_path / "index", monkeypatch) as server:
        yield server


@pytest.fixture
def said(monkeypatch):
    """The lines that the tool says on standard error in this process."""
    monkeypatch.setattr(console, "note", (lines := []).append)
    return lines
