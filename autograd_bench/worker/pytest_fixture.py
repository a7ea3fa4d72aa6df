"""The fixture `benchmark`, with the interface that pytest-benchmark documents."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Callable, Mapping, NoReturn, Sequence

import pytest


@dataclass
class Target:
    """The function that a test wants timed, with its arguments and what surrounds each call."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    setup: Callable[[], Any] | None = None
    teardown: Callable[..., object] | None = None
    calls: int | None = None
    """The number of calls that a pedantic test asks for, on which its assertions may rely."""
    _is_set_up: bool = field(default=False, init=False)

    @property
    def has_hooks(self) -> bool:
        return bool(self.setup or self.teardown)

    @property
    def work(self) -> Callable[[], Any]:
        """A function that makes one call, with the arguments of the latest setup."""
        if self.setup:
            return lambda: self.function(*self.args, **self.kwargs)
        return partial(self.function, *self.args, **self.kwargs)

    def prepare(self) -> None:
        """Tear down the last call, and set up the next."""
        self.tear_down()
        if self.setup and (arguments := self.setup()):
            self.args, self.kwargs = arguments
        self._is_set_up = True

    def tear_down(self) -> None:
        is_due, self._is_set_up = self._is_set_up, False
        if self.teardown and is_due:
            self.teardown(*self.args, **self.kwargs)

    def last_result(self, calls: int) -> Any:
        """Make some whole calls, and return the result of the last."""
        for _ in range(calls):
            self.prepare()
            result = self.work()
        self.tear_down()
        return result


class Fixture:
    """What a test gets as `benchmark`. Its group and extra information are taken, and not shown."""

    enabled, disabled, stats = True, False, None

    def __init__(self, item: pytest.Item, hand_over: Callable[[Target], Any]) -> None:
        self._hand_over, self._is_used = hand_over, False
        self.name, self.fullname = item.name, item.nodeid
        self.group = marked_options(item).get("group")
        self.extra_info: dict[str, Any] = {}
        call = getattr(item, "callspec", None)
        self.param, self.params = call and call.id, call and call.params

    def __call__(self, function_to_benchmark: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._time(Target(function_to_benchmark, args, kwargs))

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Time a function with `setup` and `teardown`, which are not timed, around each call."""
        if setup and iterations > 1:
            raise ValueError("a setup function rules out more than one iteration")
        # With several iterations, pytest-benchmark makes a further call for the result.
        calls = (warmup_rounds + rounds) * iterations + (iterations > 1)
        return self._time(Target(target, args, kwargs or {}, setup, teardown, calls))

    def weave(self, *_args: object, **_kwargs: object) -> NoReturn:
        pytest.skip("benchmark.weave cannot be timed in turns")

    patch = weave

    def _time(self, target: Target) -> Any:
        if self._is_used:
            raise RuntimeError("a test can call benchmark only once")
        self._is_used = True
        return self._hand_over(target)


def marked_options(item: pytest.Item) -> Mapping[str, Any]:
    """Return the options of a test's mark `benchmark`."""
    mark = item.get_closest_marker("benchmark")
    return mark.kwargs if mark else {}
