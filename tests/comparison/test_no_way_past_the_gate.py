"""Each kind of change, wherever it lies and however the builds are compared, stops the gate."""

import itertools
import os
import random
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from commands import LIGHT, tool
from fakes import DESCRIPTION, Cost, FakeBuild, FakeLauncher, FakeProcess
from histories import commit, git

from autograd_bench import protocol
from autograd_bench.builds import cache
from autograd_bench.comparison.ab import Turns
from autograd_bench.results.records import TensorSketch

KINDS = ("slower", "value", "nan", "update", "buffer")
PLACES = ("function", "constructor", "constant", "data", "variable")
ROUTES = ("ab", "three commands", "edit loop", "interrupted", "not restorable")

# It only says what is wrong, so that the fake and the real workers can both run it.
LIBRARY = """
import os

CONSTANT = "{constant}"

class Flaws:
    def __init__(self):
        with open("data.txt", "r+") as data:
            self.at_first = "{constructor}" + data.read() + os.environ.get("WINDOW_SIZE", "")

    def now(self):
        return "{function}" + self.at_first + CONSTANT
"""
TRAINING = """
import torch, library

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.flaws, self.norm = library.Flaws(), torch.nn.BatchNorm1d(2)
        self.x = torch.rand(4, 2, requires_grad=True)

    def train_once(self):
        flaw = self.flaws.now()
        for _ in range(20_000 * (flaw == "slower")):
            pass
        for _ in range(1 + (flaw == "buffer")):
            y = self.norm(self.x)
        zero = self.x - self.x.detach()
        hidden = zero.log() if flaw == "nan" else zero
        loss = (y + 1).square().sum() + torch.where(zero > 0, hidden, 0.0).sum()
        *_, gradient = torch.autograd.grad(loss, [self.x, self.norm.bias])
        self.norm.bias.data.sub_(gradient, alpha=-0.01 if flaw == "update" else 0.01)
        return loss.detach() * (1.01 if flaw == "value" else 1), _
"""
CASE = ("--setup", "import training; net = training.Net()", "--stmt", "net.train_once()", *LIGHT)
GATE = ("--fail-on", "slower,broken,differs")
# The value of a variable is kept only if it cannot be a secret.
NUMBERS = {kind: str(number) for number, kind in enumerate(KINDS, 1)}
LIBRARY = LIBRARY.replace(
    'os.environ.get("WINDOW_SIZE", "")', f'{("", *KINDS)}[int(os.environ.get("WINDOW_SIZE", 0))]'
)


def files_with(kind=None, place=None):
    texts = dict.fromkeys(PLACES, "") | {place: kind}
    return {"library.py": LIBRARY.format(**texts | {"variable": ""}), "data.txt": texts["data"]}


def status_of(run, interrupt, monkeypatch, kind, place, route, gate=GATE):
    """Make a project in the current folder, change it, and return the status of its gate."""
    git(Path.cwd(), "init")
    commit(Path.cwd(), "Start", files_with() | {"training.py": TRAINING})
    if route != "ab":
        assert run("run", *CASE, "--output", "before.txt").returncode == 0
    for name, text in files_with(kind, place).items():
        if text != Path(name).read_text():
            Path(name).write_text(text)
    setting = NUMBERS[kind] if place == "variable" else "0"
    if route == "ab":
        sides = ("--before", "git:HEAD", "--after-env", f"WINDOW_SIZE={setting}")
        return run("ab", *sides, *CASE, *gate).returncode

    monkeypatch.setenv("WINDOW_SIZE", setting)
    if route == "edit loop":
        return run("compare", "before.txt", *gate).returncode
    assert run("run", *CASE, "--output", "after.txt").returncode == 0
    if route == "interrupted":
        interrupt()
    if route == "not restorable":
        shutil.rmtree(cache.kept_folder() / "runs")
    return run("compare", *gate).returncode


class ProjectProcess(FakeProcess):
    """A fake worker that really reads the project, from where a real one would."""

    def __init__(self, launcher, interpreter, defaults, address_seed):
        build = FakeBuild(cost=self._cost, parent_luck=0.002, fork_luck=0.002)
        super().__init__(launcher, build, defaults, address_seed)
        self._folder, self._copies = Path(interpreter.folder or Path.cwd()), {}
        self._setting = interpreter.environment({}).get("WINDOW_SIZE", "0")

    def _cost(self, _process):
        return Cost(0.013 if self._flaw == "slower" else 0.01)

    def _load(self):
        path, names = str(self._folder / "library.py"), {}
        source = Path(self._copies.get(path, path)).read_text()
        source = source.replace('os.environ.get("WINDOW_SIZE", 0)', self._setting)
        exec(source.replace("data.txt", str(self._folder / "data.txt")), names)
        self._flaw = names["Flaws"]().now()

    def _result(self):
        def tensor(flaw, **details):
            value = 1.01 if flaw == self._flaw else 1.0
            return TensorSketch(3, 2**-23, value, [value] * 8, **details)

        changes = (tensor(name, name=name, is_a_change=True) for name in ("update", "buffer"))
        return [tensor("value", non_finite=7 * (self._flaw == "nan")), *changes]

    def _answer(self, request):
        library, data = (str(self._folder / name) for name in ("library.py", "data.txt"))
        match request.name:
            case "describe":
                return replace(DESCRIPTION, build=replace(DESCRIPTION.build))
            case "list_files":
                return {"torch/__init__.py": os.__file__}
            case "prepare":
                self._copies = request.kept_files
            case "list_used_files":
                return protocol.UsedFiles(
                    {"library": library}, [], [library, data], [], ["WINDOW_SIZE"]
                )
            case "load":
                self._load()
            case "fingerprint":
                return self._result()
        return super()._answer(request)


class ProjectLauncher(FakeLauncher):
    seeds = itertools.count()

    def __init__(self):
        super().__init__(generator=random.Random(next(self.seeds)))

    def launch(self, interpreter, defaults, address_seed):
        return ProjectProcess(self, interpreter, defaults, address_seed)


def stopping_at_the_first_round(show):
    def stop(turns, step):
        show(turns, step)
        if any(result.rounds for result in step.results):
            raise KeyboardInterrupt

    return stop


@pytest.fixture
def on_the_fake_engine(cli, monkeypatch, tmp_path_factory):
    def interrupt():
        with monkeypatch.context() as patch:
            patch.setattr(Turns, "_show", stopping_at_the_first_round(Turns._show))
            cli("compare")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("WINDOW_SIZE", "0")
    monkeypatch.setattr("autograd_bench.engine.pool.Launcher", ProjectLauncher)
    monkeypatch.setattr(ProjectLauncher, "seeds", itertools.count())
    return lambda *change: status_of(cli, interrupt, monkeypatch, *change)


def stops_the_gate(status, place, route):
    """A kept run cannot be timed on other data than it had, which is refused as bad input."""
    return status == 2 if (place, route) == ("data", "edit loop") else status in (1, 3)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", KINDS)
def test_no_change_passes(on_the_fake_engine, kind, place, route):
    assert stops_the_gate(on_the_fake_engine(kind, place, route), place, route)


@pytest.mark.parametrize("route", ROUTES)
def test_an_unchanged_project_passes(on_the_fake_engine, route):
    assert on_the_fake_engine(None, None, route) == 0


def seeded_sample():
    """Return five changes in which each kind, place and route occurs once."""
    generator = random.Random(0)
    return list(zip(*(generator.sample(own, 5) for own in (KINDS, PLACES, ROUTES)), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize(("kind", "place", "route"), [*seeded_sample(), (None, None, "ab")])
def test_a_sample_of_them_on_real_torch(
    tmp_path, tmp_path_factory, monkeypatch, kind, place, route
):
    def run(*arguments):
        return tool(*arguments, cwd=tmp_path)

    (own := tmp_path_factory.mktemp("cache") / "autograd-bench").mkdir()
    (own / "code").symlink_to(cache.folder() / "code")
    monkeypatch.setenv("XDG_CACHE_HOME", str(own.parent))
    monkeypatch.setenv("WINDOW_SIZE", "0")
    monkeypatch.chdir(tmp_path)
    # Other tests share the machine, so only a manifold slowdown counts here.
    gate = (*GATE, "--threshold", 50, "--budget", 8 if kind else 120)  # a pass has to be earned
    status = status_of(
        run, lambda: run("compare", "--budget", 1), monkeypatch, kind, place, route, gate
    )
    assert stops_the_gate(status, place, route) if kind else status == 0
