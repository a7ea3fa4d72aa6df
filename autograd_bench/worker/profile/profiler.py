"""What torch's profiler sees of a call. Its private interfaces are used here and nowhere else.

Only the profiler sees CPU tensors: tracemalloc misses them, and RSS includes torch itself. And a
dispatch mode would change which operators run.
"""

from __future__ import annotations

import gc
import signal
import statistics
from collections import defaultdict
from dataclasses import replace
from itertools import accumulate, cycle
from typing import Any, Callable, Literal, NamedTuple

import torch

from autograd_bench.errors import CaseFailure
from autograd_bench.results.counts import Counts
from autograd_bench.results.profiles import Profile, Tally
from autograd_bench.worker.device import CPU, Device, busy_seconds
from autograd_bench.worker.profile import fallbacks
from autograd_bench.worker.timing.loop import Call

_MEMORY = "[memory]"
_ENGINE = "autograd::engine::evaluate_function: "
_MARK = "autograd-bench line"
_ONE_CALL = "autograd-bench call"
# The profiler takes about 15 µs and 5 KiB for each operator, and none takes under 1 µs itself.
_MOST_OPERATORS, _SECONDS_THAT_HOLD_THEM = 100_000, 0.1
_SECONDS_A_SAMPLE, _SAMPLES = 0.002, 20


def _is_operator(name: str) -> bool:
    return "::" in name and not name.startswith(("autograd::", "torch::autograd::"))


def _run_under_profiler(
    work: Callable[[], object], memory: bool, device: Device | None = None
) -> Any:
    """Record some work on the host and, if a device is given, on the GPUs that are in use."""
    gc.collect()  # so that collections, which free tensors, fall alike in every process
    # Without shapes: recording them keeps tensors alive.
    recording = torch.autograd.profiler.profile(profile_memory=memory, use_kineto=True)
    recording.kineto_activities |= device.profiler_activities() if device else set()
    wait = (device or CPU).clock
    wait()
    with recording:
        work()
        wait()
    return recording.kineto_results


called: set[str] = set()
"""The operators that any counted call has made."""


def require_few_operators(call: Call) -> None:
    """Refuse to record a call that has too many operators, as a sample of its moments shows."""
    switch = getattr(torch.autograd, "_enable_record_function", None)
    if call.seconds < _SECONDS_THAT_HOLD_THEM or not (switch and hasattr(signal, "setitimer")):
        return
    period = round(call.seconds / _SECONDS_A_SAMPLE / _SAMPLES)
    moments = cycle(range(1, period + 1))
    call.get_ready()

    def sampled() -> None:
        handler = signal.signal(signal.SIGALRM, lambda *_: switch(next(moments) == period))
        timer = signal.setitimer(signal.ITIMER_REAL, _SECONDS_A_SAMPLE, _SECONDS_A_SAMPLE)
        try:
            call.run()
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)
            switch(True)

    names = (event.name() for event in _run_under_profiler(sampled, memory=False).events())
    called.update(operators := list(filter(_is_operator, names)))
    if len(operators) * period > _MOST_OPERATORS:
        cause = f"a call has over {_MOST_OPERATORS:,} operators"
        raise CaseFailure("unsupported", cause, tried=False)


def counts(call: Call, device: Device) -> Counts:
    """Count a call's operators, nested ones too, and the most that it holds beyond its inputs."""
    on_gpu = device.is_accelerator
    gc.collect()
    with device.watching_the_peak() as peak_on_gpu, fallbacks.watching() as looped:
        events = _run_under_profiler(call.run, not on_gpu, device).events()
        peak = peak_on_gpu()
    names = [event.name() for event in events]
    # The events come in the order of time. A release has a negative size.
    changes = [event.nbytes() for name, event in zip(names, events) if name == _MEMORY]
    of_gpus = _counts_on_gpus(events, device) if device.gpus_in_use() else Counts()
    del events
    called.update(operators := list(filter(_is_operator, names)))
    return replace(
        of_gpus,
        peak_bytes=peak if on_gpu else max(accumulate(changes, initial=0)),
        operator_calls=len(operators),
        allocated_bytes=None if on_gpu else sum(size for size in changes if size > 0),
        fallbacks=looped if fallbacks.CAN_BE_SEEN else None,
        retained_bytes=_retained_bytes(call, device) if on_gpu or sum(changes) > 0 else 0,
    )


def _counts_on_gpus(events: list[Any], device: Device) -> Counts:
    """Count a call's launches and waits, unless the profiler cannot see the GPU."""
    probe = _run_under_profiler(device.launch_a_kernel, False, device).events()
    if not device.kernels(probe):
        return Counts()
    kernels = device.kernels(events)
    return Counts(
        launches=len(kernels),
        synchronizations=device.synchronizations(events) - device.synchronizations(probe),
        devices=sorted({kernel.device for kernel in kernels}) or ["cpu"],
    )


def gpu_seconds(call: Call, calls: int, device: Device) -> list[float]:
    """Return for how long the GPUs are busy in each of some calls, or in one that is prepared."""
    if call.prepare:
        call.prepare()
        calls = 1
    kernels = device.kernels(_run_under_profiler(call.in_a_row(calls), False, device).events())
    if len(kernels) % calls:  # the calls are not all alike
        return [busy_seconds(kernels) / calls] * calls
    each = len(kernels) // calls
    return [busy_seconds(kernels[each * done : each * (done + 1)]) for done in range(calls)]


def _retained_bytes(call: Call, device: Device) -> int | None:
    """Return what one more call leaves allocated. It may only replace what the last one left."""

    def next_call() -> None:
        call.get_ready()
        call.run()
        gc.collect()

    if device.is_accelerator:
        held = device.allocated_bytes()
        next_call()
        return None if held is None else max(0, (device.allocated_bytes() or 0) - held)
    if call.prepare:  # the profiler sees a release only if it saw the allocation
        _run_under_profiler(next_call, memory=True)
    events = _run_under_profiler(next_call, memory=True).events()
    return max(0, sum(event.nbytes() for event in events if event.name() == _MEMORY))


class _Call:
    """The tallies of one call: operators by their path from the outermost one, nodes by name."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.operators: dict[str, Tally] = defaultdict(Tally)
        self.nodes: dict[str, Tally] = defaultdict(Tally)
        self.allocations: list[int] = []

    def add(self, event: Any, path: str = "", parent: str = "") -> None:
        """Add an event of the profiler's tree to the tallies, with all events inside it."""
        name = event.name
        if name == _MEMORY:
            if (size := event.extra_fields.alloc_size) > 0:
                self.allocations.append(size)
                if path:
                    self.operators[path] += Tally(bytes=size)
            return
        children, whole = event.children, event.duration_time_ns
        own = whole - sum(child.duration_time_ns for child in children)
        if parent == _ENGINE + name:
            self.nodes[name] += Tally(1, own / 1e9, whole / 1e9)
        elif _is_operator(name):
            path = f"{path} > {name}" if path else name
            self.operators[path] += Tally(1, own / 1e9, whole / 1e9)
        for child in children:
            self.add(child, path, name)


def profile(call: Callable[[], object], calls: int, memory: bool, device: Device) -> Profile:
    """Profile several calls, and return each figure's median over them.

    Recording memory slows them, and skews their times.
    """

    def work() -> None:
        for _ in range(calls):
            with torch.autograd.profiler.record_function(_ONE_CALL):
                call()

    profiled: list[_Call] = []
    recorded = _run_under_profiler(work, memory, device)
    kernels: dict[str, list[float]] = defaultdict(list)
    for kernel in device.kernels(recorded.events()) if device.gpus_in_use() else ():
        kernels[kernel.name].append((kernel.end - kernel.start) / 1e9)
    # A GPU's backward pass runs in another thread, so it is a root that follows its call's.
    for root in sorted(recorded.experimental_event_tree(), key=lambda root: root.start_time_ns):
        if root.name == _ONE_CALL:
            profiled.append(_Call(root.duration_time_ns / 1e9))
        if profiled:
            profiled[-1].add(root)
    return Profile(
        seconds=statistics.median_low(one.seconds for one in profiled),
        operators=_median_tallies([one.operators for one in profiled]),
        nodes=_median_tallies([one.nodes for one in profiled]),
        allocations=len(profiled[-1].allocations),
        allocated_bytes=sum(profiled[-1].allocations),
        kernels={n: Tally(len(own) // calls, sum(own) / calls) for n, own in kernels.items()},
    )


def _median_tallies(per_call: list[dict[str, Tally]]) -> dict[str, Tally]:
    figures = {name: zip(*(vars(one[name]).values() for one in per_call)) for name in per_call[-1]}
    return {name: Tally(*map(statistics.median_low, own)) for name, own in figures.items()}


class Event(NamedTuple):
    nanoseconds: int
    kind: Literal["mark", "unmark", "node", "node's end", "operator", "allocation", "function"]
    number: int = -1
    """The bytes of an allocation, or else the sequence number that ties a node to its maker."""


def mark_begins() -> object:
    """Put a mark on the timeline. This does not pass through the dispatcher, and costs 1 µs."""
    return torch._C._autograd._record_function_with_args_enter(_MARK)


mark_ends: Callable[[Any], None] = torch._C._autograd._record_function_with_args_exit


def timeline(call: Callable[[], object], memory: bool) -> list[Event]:
    """Return what happens during a call, in order."""
    recorded, events = _run_under_profiler(call, memory), []
    waiting = [(root, "") for root in recorded.experimental_event_tree()]
    while waiting:
        event, parent = waiting.pop()
        name, start = event.name, event.start_time_ns
        if name == _MEMORY:
            events.append(Event(start, "allocation", max(0, event.extra_fields.alloc_size)))
        elif name == _MARK:
            events += [Event(start, "mark"), Event(start + event.duration_time_ns, "unmark")]
        else:
            number = getattr(event.extra_fields, "sequence_number", -1)
            if name.startswith(_ENGINE):
                end = start + event.duration_time_ns
                events += [Event(start, "node", number), Event(end, "node's end")]
            elif parent != _ENGINE + name:
                events.append(
                    Event(start, "operator" if _is_operator(name) else "function", number)
                )
            waiting += ((child, name) for child in event.children)
    return sorted(events)


def export_trace(call: Callable[[], object], device: Device, path: str) -> None:
    with torch.profiler.profile(profile_memory=True) as recording:
        call()
        device.clock()  # so that its last kernels are in the trace
    recording.export_chrome_trace(path)
