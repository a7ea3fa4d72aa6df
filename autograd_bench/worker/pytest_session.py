"""Runs a project's own pytest in the worker, and holds one test at a time at `benchmark`.

Pytest calls us, and not the other way round. So the worker goes on answering requests from inside
pytest's loop over the tests, and then from inside the fixture. The `Load` that led there is still
in hand, and is answered by the innermost of them. A session lasts as long as its worker, which
thus pays once for the collection and for each scoped fixture.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import re
import tempfile
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Generator, NoReturn

import pytest

from autograd_bench.errors import ABSENT, UNCOLLECTED, CaseFailure, InputError
from autograd_bench.plan.benchmarks import Benchmarks
from autograd_bench.plan.case import Source
from autograd_bench.worker import kept_files, used_files
from autograd_bench.worker.model.function import seed_everything
from autograd_bench.worker.model.state import names_in
from autograd_bench.worker.pytest_fixture import FIXTURES, MARKS, Fixture, Target
from autograd_bench.worker.server import Ended, Session
from autograd_bench.worker.timing.loop import compilations

Wrapper = Generator[None, Any, None]

# These plugins would time, trace, shuffle or ship the tests themselves. Their flags are ignored.
_REPLACED = ("codspeed", "xdist", "xdist.looponfail", "pytest_cov", "randomly")
_THEIR_FLAGS = re.compile(
    r"-n|--(benchmark-|codspeed|cov|no-cov|randomly-|numprocesses|max-?(worker|processes)|dist|tx)"
)
_THEIR_HOOKS = ("pytest_benchmark_", "pytest_xdist_", "pytest_configure_node", "pytest_testnode")
_SWITCHES = ("disable", "enable", "only", "skip", "disable-gc")
# Where nobody asks how the test ends, a longer call is not made again just for its result.
_SECONDS_TO_SPARE = 0.05

_open: _Plugin | None = None


def node_ids(source: Source, worker: Session) -> list[str]:
    """Collect the tests, and return those that pytest-benchmark or CodSpeed would time."""
    (plugin := _Plugin(source, worker, only_collects=True)).run()
    # The benchmarks are written for the later builds, and the baseline may lack what they import.
    if not source.is_baseline and (plugin.error or not plugin.items):
        absence = "no selected test there uses the fixture or the mark `benchmark`"
        raise InputError(f"--pytest: {plugin.error or absence}")
    return list(plugin.items)


def target_of(source: Source, worker: Session) -> Target:
    """Return what a test wants timed, from inside that test."""
    if not _open:
        (plugin := _Plugin(source, worker)).run()
        raise Ended if _open is plugin else plugin.absence(source.getter)
    return _open.waiting or _open.run_test(source.getter)


def compiled_before_the_test() -> int:
    return _open.compiled_before if _open else 0


def as_unsupported(error: BaseException) -> CaseFailure | None:
    """Return the failure that stands for a skip, or None for any other exception."""
    is_a_skip = isinstance(error, pytest.skip.Exception)
    return CaseFailure("unsupported", f"skipped: {error}") if is_a_skip else None


def _is_marked(item: pytest.Item) -> bool:
    return any(map(item.get_closest_marker, MARKS))


def _names_a_fixture(item: pytest.Item) -> bool:
    return not set(FIXTURES).isdisjoint(getattr(item, "fixturenames", ()))


def _may_ask_for_a_fixture(item: Any) -> bool:
    """Tell whether a test, or one of the project's fixtures for it, can ask for more as it runs."""
    if not (needs := getattr(item, "_fixtureinfo", None)):
        return False
    functions = (each.func for own in needs.name2fixturedefs.values() for each in own)
    codes = filter(None, (getattr(function, "__code__", None) for function in functions))
    return "request" in needs.argnames or any(
        "getfixturevalue" in names_in(code) and not used_files.is_installed(code.co_filename)
        for code in codes
    )


class _Plugin:
    """The plugin that supplies `benchmark`, and runs the tests that the controller asks for."""

    def __init__(self, source: Source, worker: Session, only_collects: bool = False) -> None:
        self._source, self._worker, self._only_collects = source, worker, only_collects
        self.items: dict[str, pytest.Item] = {}
        self._errors: dict[str, str] = {}
        """What went wrong in the collection, by the start of the node ids that it has cost."""
        self.waiting: Target | None = None
        """What the running test has handed to the fixture."""
        self._handed: Target | None = None
        self._failure: BaseException | None = None
        self._is_asked_for_the_outcome = False
        self._other_root: list[str] = []

    @property
    def error(self) -> str | None:
        return next(iter(self._errors.values()), None)

    def run(self) -> None:
        """Run pytest on this side's copy of the benchmarks, to the end of its session."""
        named = Benchmarks(**json.loads(self._source.texts["benchmarks"]))
        paths, folders = (
            [self._worker.place_of(path) for path in own]
            for own in (named.paths, named.own_folders)
        )
        for file, copy in json.loads(self._source.texts["committed"]).items():
            kept_files.serve(self._worker.place_of(file), copy)
        used_files.leave_out(replace(named, paths=paths, own_folders=folders).are_defined_by)
        scratch = tempfile.mkdtemp(dir=self._worker.scratch)
        ours = [
            *(word for name in _REPLACED for word in ("-p", f"no:{name}")),
            *("-o", "required_plugins=", "-o", f"cache_dir={os.path.join(scratch, 'cache')}"),
            f"--basetemp={os.path.join(scratch, 'tests')}",
            # Rewritten modules would bypass the bytecode cache, and be compiled in every worker.
            *("--assert=plain", "--capture=no", "--tb=line", "--continue-on-collection-errors"),
        ]
        # Under its name, an empty plugin keeps pytest-benchmark out, and passes for it.
        plugins = [self, ModuleType("benchmark")]
        pytest.main([*named.arguments, *ours, *paths], plugins)
        if self._other_root:
            (empty := Path(scratch, "pytest.ini")).touch()
            self._errors, ours = {}, [*ours, "-c", str(empty), *self._other_root]
            pytest.main([*named.arguments, *ours, *paths], plugins)

    def absence(self, node_id: str) -> CaseFailure:
        """Return the failure of a test that was not collected, for an error or for want of it."""
        errors = (error for place, error in self._errors.items() if node_id.startswith(place))
        if error := next(errors, None):
            cause = error if error.startswith(UNCOLLECTED) else f"{UNCOLLECTED} the tests: {error}"
            return CaseFailure("failed", cause, tried=False)
        return CaseFailure("unsupported", ABSENT, tried=False)

    def run_test(self, node_id: str) -> NoReturn:
        """Run a test, which answers requests while it is at the fixture, and raise how it ended."""
        if not (item := self.items.get(node_id)):
            raise self.absence(node_id)
        self._handed, self._is_asked_for_the_outcome = None, False
        self._run(item)
        if (
            self._failure
            and self._is_asked_for_the_outcome
            and self._handed
            and self._handed.rounds
        ):
            self._run(item)  # with just the calls that it asks for, which it may have counted
        if not (self._failure or self._handed):
            raise CaseFailure("unsupported", "the test did not call benchmark")
        raise self._failure or Ended

    def _run(self, item: pytest.Item) -> None:
        self._failure, self.compiled_before = None, compilations()
        # Pytest wants to know the next test in advance, to end the scopes that it does not share.
        # So a test ends only its own, and the others end here. This has no public interface.
        with contextlib.suppress(Exception):  # an earlier scope's failure is not this test's
            item.session._setupstate.teardown_exact(item)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)

    def _hand_over(self, target: Target) -> Any:
        """Take the controller's orders until it is done with a test, and return a call's result."""
        if self._handed:
            return target.last_result(target.rounds or 1)
        self._handed = target
        if self._only_collects:
            pytest.skip("it is a benchmark")
        self.waiting, collects = target, gc.isenabled()
        if target.disables_gc:
            gc.disable()
        try:
            last = self._worker.carry_on(("load", "finish", "tear_down"))
        finally:
            self.waiting = None
            (gc.enable if collects else gc.disable)()
        self._is_asked_for_the_outcome = last == "finish"
        is_spare = last == "load" and target.call.seconds < _SECONDS_TO_SPARE
        if self._is_asked_for_the_outcome or is_spare:
            return target.last_result(1)
        return target.tear_down()

    def _time_whole(self, item: pytest.Item, run_test: Callable[[], None]) -> None:
        """Time a test that has only the mark, as CodSpeed does, unless it asks for the fixture."""
        if _may_ask_for_a_fixture(item):
            run_test()
        if not self._handed:
            fixtures = getattr(item, "funcargs", {})
            self._hand_over(Target(lambda **_: run_test(), kwargs=fixtures, disables_gc=True))

    def _is_a_benchmark(self, item: pytest.Item) -> bool:
        """Tell whether a test is timed. Only running it shows whether it asks for the fixture."""
        if _names_a_fixture(item) or _is_marked(item):
            return True
        self._handed = None
        if _may_ask_for_a_fixture(item):
            self._worker.still_working()
            self._run(item)
        return bool(self._handed)

    def _seed(self, name: str) -> None:
        """Seed the generators, so that data does not depend on which other tests have run."""
        seed_everything(zlib.crc32(f"{name} {self._source.seed}".encode()))

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Fixture:
        return Fixture(request, self._hand_over)

    codspeed_benchmark = benchmark

    @pytest.fixture
    def benchmark_weave(self, benchmark: Fixture) -> Callable[..., None]:
        return benchmark.weave

    @pytest.fixture(scope="session")
    def worker_id(self) -> str:
        """Return what the fixture of xdist does where the tests are not distributed."""
        return "master"

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        for switch in _SWITCHES:  # which a conftest.py may look at
            parser.addoption(f"--benchmark-{switch}", action="store_true")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str], parser: pytest.Parser
    ) -> Wrapper:
        """Drop the replaced plugins' flags with their values, unless the project declares them."""
        copy = self._worker.project and self._worker.project.copy
        if copy and not self._other_root and early_config.rootpath in copy.parents:
            # The project has no settings, and pytest has found some above our copy of it.
            self._other_root = [f"--rootdir={copy}", f"--confcutdir={copy}"]
            raise pytest.UsageError("starting again")
        yield
        unknown, kept, is_dropped = parser.parse_known_and_unknown_args(args)[1], [], False
        for word in args:
            if word.startswith("-"):
                is_dropped = word in unknown and bool(_THEIR_FLAGS.match(word))
            kept += [] if is_dropped else [word]
        args[:] = kept

    def pytest_plugin_registered(self, plugin: object, manager: pytest.PytestPluginManager) -> None:
        for hook in manager.get_hookcallers(plugin) or ():
            if hook.name.startswith(_THEIR_HOOKS):
                for implementation in hook.get_hookimpls():
                    implementation.optionalhook = True  # type: ignore[misc]

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        for mark in (*MARKS, "xdist_group", "no_cover"):
            config.addinivalue_line("markers", mark)
        # The report of the project's real tests stays, and only our own time limit holds.
        config.option.xmlpath, config.option.timeout = None, 0

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        """Note the exception with which pytest gives up, if there is one."""
        if raised := (yield).excinfo:
            lines = str(raised[1]).strip().splitlines() or [raised[0].__name__]
            cause = next((line for line in lines if "error: " in line), lines[0])
            self._errors.setdefault("", cause.rpartition("error: ")[2])

    pytest_collection = pytest_cmdline_parse

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._seed(collector.name if isinstance(collector, pytest.Module) else "")

    def pytest_exception_interact(self, node: Any, call: pytest.CallInfo[Any]) -> None:
        if call.when == "collect" and call.excinfo:
            error = call.excinfo.value
            error = error.__cause__ or error if isinstance(error, node.CollectError) else error
            cause = str(error).strip().partition("\n")[0]
            message = f"{UNCOLLECTED} {node.nodeid}: {type(error).__name__}: {cause}"
            self._errors["" if node.nodeid == "." else node.nodeid] = message

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Answer requests in place of running all tests, until the worker is about to end."""
        global _open
        tests = (
            filter(self._is_a_benchmark, session.items) if self._only_collects else session.items
        )
        self.items = {item.nodeid: item for item in tests}
        for item in self.items.values():
            if _is_marked(item) and not _names_a_fixture(item):
                item.runtest = partial(self._time_whole, item, item.runtest)  # type: ignore[method-assign]
        if not self._only_collects:
            gc.freeze()  # as the parent does with torch
            _open = self
            self._worker.carry_on(("tear_down",))
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        self._seed(fixturedef.argname)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        self._seed(item.nodeid)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[Any]) -> Wrapper:
        """Note how the test's setup, call or teardown went wrong, if it is the first to."""
        report = (yield).get_result()
        if self._failure or report.passed:
            return
        if hasattr(report, "wasxfail"):
            self._failure = CaseFailure("unsupported", f"expected to fail: {report.wasxfail}")
        elif call.excinfo:
            self._failure = as_unsupported(call.excinfo.value) or call.excinfo.value
        else:
            self._failure = CaseFailure("failed", report.longreprtext.partition("\n")[0])
