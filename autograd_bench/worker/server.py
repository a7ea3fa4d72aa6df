"""A worker's loop over the controller's requests, and its answers to those that need no torch."""

from __future__ import annotations

import abc
import contextlib
import importlib
import os
import sys
from operator import attrgetter
from typing import TYPE_CHECKING, BinaryIO, Container, Sequence, cast

from autograd_bench import protocol
from autograd_bench.errors import CaseFailure
from autograd_bench.worker import project, used_files
from autograd_bench.worker.reach import Reach
from autograd_bench.worker.timing import control, placement
from autograd_bench.worker.timing.loop import Call, Timer

if TYPE_CHECKING:
    from autograd_bench.worker.device import Device


class Ended(Exception):
    """Code that has answered requests from within has come to a good end."""


class Channel:
    """The pipes to and from the controller."""

    def __init__(self, requests: BinaryIO, replies: BinaryIO) -> None:
        self._requests, self._replies = requests, replies

    def receive(self) -> protocol.Request:
        """Wait for the next request, or end this process if the controller has gone."""
        for line in filter(protocol.is_whole_message, self._requests):
            return cast(protocol.Request, protocol.decode(line))
        os._exit(0)

    def send(self, message: object) -> None:
        self._replies.write(protocol.encode(message))
        self._replies.flush()


class Session(abc.ABC):
    """One worker's conversation with the controller, and what its requests have set up."""

    device: Device
    memory_limit: int
    scratch: str
    """A folder for temporary files, which the controller removes."""
    timer: Timer
    call: Call
    watch: used_files.Watch

    def __init__(self, channel: Channel) -> None:
        self._channel, self._in_hand = channel, channel.receive()
        self.project: project.ProjectFinder | None = None
        self.reach = Reach({})
        self.inherited = set(sys.modules)
        """The modules that its parent had imported."""

    @staticmethod
    @abc.abstractmethod
    def import_ahead(parts: Sequence[str]) -> bool:
        """Import in a parent what its workers will need, and tell whether it may still fork."""

    def reply_to(self, request: protocol.Request) -> object:
        """Call the method that a request names."""
        return attrgetter(request.name)(self)(*request.args, **request.kwargs)

    def carry_on(self, until: Container[str] = ()) -> str:
        """Answer the request in hand and all later ones, up to the first with one of these names.

        An answer may itself call this, to go on from inside code that has to stay open, such as a
        test. When that code has ended, its failure is the reply if `finish` ended it.
        """
        while True:
            request = self._in_hand
            reply = self.reply_to(request)
            is_awaited = self._in_hand.name == "finish" and isinstance(reply, CaseFailure)
            if self._in_hand is request or is_awaited:
                self._channel.send(reply)
                self._in_hand = self._channel.receive()
            if self._in_hand.name in until:
                return self._in_hand.name

    def still_working(self) -> None:
        """Tell the controller that a call has ended, and that the next has the whole time limit."""
        self._channel.send(protocol.StillWorking())

    def place_of(self, model_file: str) -> str:
        """Return the path that a file of the working tree has in this side's copy of it."""
        return self.project.place_of(model_file) if self.project else model_file

    def enter_project(self, tree: str, copy: str, roots: list[str]) -> None:
        """Import the user's project from this copy of its working tree from now on."""
        self.project = project.ProjectFinder(tree, copy, roots)
        sys.meta_path.insert(0, self.project)

    def prove_project(self, model_file: str, changed: list[str], uncompiled: str | None) -> None:
        """Fail unless the model has imported that copy of the project, and nothing of another."""
        assert self.project
        self.project.prove(model_file, changed, uncompiled, self.watch.opened)

    def watch_files(self, edits: protocol.Spans) -> None:
        """Note every file that is opened from now on, and whether any of these functions runs."""
        self.watch, self.reach = used_files.Watch(), Reach(edits)

    def edits_run(self) -> list[str]:
        """Name the watched functions that the model's set-up, or the latest counted call, ran."""
        return sorted(name for names in self.reach.by_stage.values() for name in names)

    def finish(self) -> None:  # noqa: B027
        """Let the code around the chosen call run to its end, as `carry_on` has done by now."""

    def tear_down(self) -> None:  # noqa: B027
        """Let the subjects end what they share, as `carry_on` has done by now."""

    def import_modules(self, names: list[str]) -> None:
        """Import what a first call would, since a call that imports anything is made again."""
        for name in reversed(names):  # a module is listed after those that it imports
            with contextlib.suppress(Exception):
                importlib.import_module(name)

    def warm_up(
        self, seconds: float, retains_memory: bool = False, known_seconds: float | None = None
    ) -> protocol.Timed:
        return self.timer.warm_up(self.call, seconds, retains_memory, known_seconds)

    def time(self, asked: protocol.Slice) -> protocol.Timed:
        with placement.on(asked.cpu, asked.stay):
            return self.timer.time(self.call, asked)

    def time_control(self, cpu: int | None) -> dict[str, float]:
        """Time each kind of work that no change to torch can touch, on the CPU of the calls."""
        with placement.on(cpu):
            return control.time_each_kind()
