"""A worker's loop over the controller's requests, and its answers to those that need no torch."""

from __future__ import annotations

import abc
import os
import sys
from functools import singledispatch
from typing import BinaryIO, Sequence

from autograd_bench import protocol
from autograd_bench.worker import project, used_files
from autograd_bench.worker.reach import Reach
from autograd_bench.worker.timing import control, placement
from autograd_bench.worker.timing.loop import Call, Timer


class Ended(Exception):
    """Code that has answered requests from within has come to a good end."""


class Channel:
    """The pipes to and from the controller."""

    def __init__(self, requests: BinaryIO, replies: BinaryIO) -> None:
        self._requests, self._replies = requests, replies

    def receive(self) -> object:
        """Wait for the next request, or end this process if the controller has gone."""
        for line in filter(protocol.is_whole_message, self._requests):
            return protocol.decode(line)
        os._exit(0)

    def send(self, message: object) -> None:
        self._replies.write(protocol.encode(message))
        self._replies.flush()


class Session(abc.ABC):
    """One worker's conversation with the controller, and what its requests have set up."""

    timer: Timer
    call: Call
    watch: used_files.Watch

    def __init__(self, channel: Channel) -> None:
        self._channel, self._in_hand = channel, channel.receive()
        self.project: project.ProjectFinder | None = None
        self.reach = Reach({})

    @staticmethod
    @abc.abstractmethod
    def import_ahead(parts: Sequence[str]) -> bool:
        """Import in a parent what its workers will need, and tell whether it may still fork."""

    @abc.abstractmethod
    def reply_to(self, request: object) -> object:
        """Answer one request, and turn any exception into a failure or a refusal."""

    def carry_on(self, until: tuple[type, ...] = ()) -> object:
        """Answer the request in hand and all later ones, and return the first of these kinds.

        An answer may itself call this, to go on from inside code that has to stay open, such as a
        test. When that code has ended, its failure is the reply if a `Finish` ended it.
        """
        while True:
            request = self._in_hand
            reply = self.reply_to(request)
            is_awaited = isinstance(self._in_hand, protocol.Finish) and isinstance(
                reply, protocol.Failure
            )
            if self._in_hand is request or is_awaited:
                self._channel.send(reply)
                self._in_hand = self._channel.receive()
            if isinstance(self._in_hand, until):
                return self._in_hand

    def still_working(self) -> None:
        """Tell the controller that a call has ended, and that the next has the whole time limit."""
        self._channel.send(protocol.StillWorking())

    def place_of(self, model_file: str) -> str:
        """Return the path that a file of the working tree has in this side's copy of it."""
        return self.project.place_of(model_file) if self.project else model_file


@singledispatch
def answer(request: object, session: Session) -> object:
    """Answer a request by the function for its class. That class says what is asked for."""
    raise TypeError(f"a worker does not take {request!r}")


@answer.register(protocol.EnterProject)
def _enter_project(request: protocol.EnterProject, session: Session) -> None:
    session.project = project.ProjectFinder(request.tree, request.copy, request.roots)
    sys.meta_path.insert(0, session.project)


@answer.register(protocol.ProveProject)
def _prove_project(request: protocol.ProveProject, session: Session) -> None:
    assert session.project
    session.project.prove(request, session.watch.opened)


@answer.register(protocol.WatchFiles)
def _watch_files(request: protocol.WatchFiles, session: Session) -> None:
    session.watch, session.reach = used_files.Watch(), Reach(request.edits)


@answer.register(protocol.HasRunAnEdit)
def _has_run_an_edit(_request: protocol.HasRunAnEdit, session: Session) -> bool:
    return any(session.reach.by_stage.values())


@answer.register(protocol.Finish)
@answer.register(protocol.Unload)
def _end_what_is_open(_request: object, _session: Session) -> None:
    """Do nothing: whatever was open has ended by the time that such a request gets here."""


@answer.register(protocol.WarmUp)
def _warm_up(request: protocol.WarmUp, session: Session) -> protocol.Timed:
    return session.timer.warm_up(session.call, request)


@answer.register(protocol.Time)
def _time_slice(request: protocol.Time, session: Session) -> protocol.Timed:
    with placement.on(request.cpu, request.stay):
        return session.timer.time(session.call, request)


@answer.register(protocol.TimeControl)
def _time_control(request: protocol.TimeControl, _session: Session) -> dict[str, float]:
    with placement.on(request.cpu):
        return control.time_each_kind()
