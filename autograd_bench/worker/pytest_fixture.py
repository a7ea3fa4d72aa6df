"""The fixture `benchmark`, with the interfaces of pytest-benchmark and pytest-codspeed."""

from __future__ import annotations

import importlib
import inspect
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, Callable, Mapping, Sequence

import pytest

from autograd_bench.worker.timing.loop import Call

FIXTURES = MARKS = ("benchmark", "codspeed_benchmark")


@dataclass
class Target:
    """The function that a test wants timed, with its arguments and what surrounds each round."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    setup: Callable[[], Any] | None = None
    teardown: Callable[..., object] | None = None
    iterations: int = 1
    """The calls between a setup and a teardown."""
    rounds: int | None = None
    """The rounds that a pedantic test asks for, on which its assertions may rely."""
    disables_gc: bool = False

    def __post_init__(self) -> None:
        self._is_set_up = False
        is_plain = not self.setup and self.iterations == 1
        work = partial(self.function, *self.args, **self.kwargs) if is_plain else self._round
        self.call = Call(work, self._prepare if self.setup or self.teardown else None)

    def _round(self) -> Any:
        for _ in range(self.iterations - 1):
            self.function(*self.args, **self.kwargs)
        return self.function(*self.args, **self.kwargs)

    def _prepare(self) -> None:
        """Tear down the last round, and set up the next."""
        self.tear_down()
        if self.setup and (arguments := self.setup()):
            self.args, self.kwargs = arguments
        self._is_set_up = True

    def tear_down(self) -> None:
        is_due, self._is_set_up = self._is_set_up, False
        if self.teardown and is_due:
            self.teardown(*self.args, **self.kwargs)

    def last_result(self, rounds: int) -> Any:
        """Make some whole rounds, and return the result of the last call."""
        for _ in range(rounds):
            self._prepare()
            result = self.call.run()
        if self.iterations > 1:  # both plugins then make a further call for the result
            self._prepare()
            result = self.function(*self.args, **self.kwargs)
        self.tear_down()
        return result


class _Stats(SimpleNamespace):
    """What `benchmark.stats` has of one plain call, under each way of asking for it."""

    def __init__(self, seconds: float) -> None:
        times = ("min", "max", "mean", "median", "q1", "q3", "ld15iqr", "hd15iqr", "total")
        spreads = ("stddev", "iqr", "iqr_outliers", "stddev_outliers")
        super().__init__(**dict.fromkeys(times, seconds), **dict.fromkeys(spreads, 0))
        self.stats, self.data, self.ops = self, [seconds], 1 / max(seconds, 1e-9)
        self.rounds = self.iterations = 1
        self.get = vars(self).get

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


class Fixture:
    """What a test gets as `benchmark`. Its group and extra information are taken, and not shown."""

    enabled, disabled = True, False

    def __init__(self, request: pytest.FixtureRequest, hand_over: Callable[[Target], Any]) -> None:
        self._request, self._hand_over, self._is_used = request, hand_over, False
        self._is_codspeeds, item = request.fixturename == "codspeed_benchmark", request.node
        self.name, self.fullname, self.stats = item.name, item.nodeid, None
        mark, call = item.get_closest_marker("benchmark"), getattr(item, "callspec", None)
        self._options = mark.kwargs if mark else {}
        self.group = self._options.get("group")
        self.extra_info: dict[str, Any] = {}
        self.param, self.params = call and call.id, call and call.params

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._time(Target(function, args, kwargs))

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[..., Any] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Time rounds of so many calls, with `setup` and `teardown` untimed around each round."""
        if setup and iterations > 1:
            raise ValueError("a setup function rules out more than one iteration")
        kwargs = kwargs or {}
        if setup and (self._is_codspeeds or _needs_arguments(setup)):
            setup = partial(setup, *args, **kwargs)  # as CodSpeed alone does
        rounds += warmup_rounds
        return self._time(Target(target, args, kwargs, setup, teardown, iterations, rounds))

    def weave(self, target: object, **options: object) -> None:
        """Time a function when the test comes to call it, through aspectlib as the plugin does."""
        aspectlib = importlib.import_module("aspectlib")
        woven = aspectlib.weave(target, lambda own: lambda *a, **k: self(own, *a, **k), **options)
        self._request.addfinalizer(woven.rollback)

    patch = weave

    def _time(self, target: Target) -> Any:
        if self._is_used:
            raise RuntimeError("a test can call benchmark only once")
        self._is_used = True
        by_flag = self._request.config.getoption("benchmark_disable_gc")
        target.disables_gc = self._is_codspeeds or self._options.get("disable_gc", by_flag)
        result = self._hand_over(target)
        self.stats = _Stats(target.call.seconds / target.iterations)  # type: ignore[assignment]
        return result


def _needs_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError) as error:
        return isinstance(error, TypeError)
    return False
