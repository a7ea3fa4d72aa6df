"""Measures how much sooner a table is decided on many cores, with scripted workers.

The controller is the real one, on the real clock. A worker sleeps for as long as it would compute,
so this shows the schedule's limits on any machine, and none of a real one's, such as its memory.
"""

import argparse
import contextlib
import random
import time

from tests import fakes

# The calls of the default table's 76 rows, in seconds.
CALLS = [0.001] * 30 + [0.01] * 14 + [0.1] * 12 + [0.25] * 14 + [0.6] * 6


class SleepingProcess(fakes.FakeProcess):
    def send(self, request):
        super().send(request)
        self._sent_at = time.monotonic()

    def receive(self, seconds):
        request, began = self._requests[0], self.launcher.clock
        answer = super().receive(seconds)
        # Both sides of a lane import torch on its one core, and make their calls together there.
        sharing = 2 if request.name == "prepare" or getattr(request, "stay", False) else 1
        ends_at = self._sent_at + sharing * (self.launcher.clock - began)
        time.sleep(max(0, ends_at - time.monotonic()))
        return answer


class SleepingLauncher(fakes.FakeLauncher):
    def launch(self, interpreter, defaults, address_seed):
        own = fakes.FakeLauncher(generator=random.Random(address_seed))
        return SleepingProcess(own, interpreter, defaults, address_seed)

    def now(self):
        self.began = self.began or time.monotonic()
        return time.monotonic() - self.began


def cost(process):
    noise = process.launcher.generator.lognormvariate(0, 0.005)
    return fakes.Cost(CALLS[int(process.model)] * noise)


class Decided(Exception):
    """Every row has a verdict."""


def seconds_to_decide(cores):
    builds = [fakes.FakeBuild(cost=cost, parent_luck=0.002, fork_luck=0.003) for _ in range(2)]
    models, began, stages = [str(row) for row in range(len(CALLS))], time.monotonic(), set()

    def listen(step):
        stages.add(is_open := "undecided" in step.stage)
        if True in stages and not is_open:
            raise Decided

    room = {"budget": 10_000, "memory_limit": 4 * cores * fakes.GIB}
    with contextlib.suppress(Decided):
        fakes.ab(*builds, models, SleepingLauncher(cores), listener=listen, **room)
    return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cores", type=int, nargs="*", default=[2, 64])
    for cores in parser.parse_args().cores:
        print(f"{cores} cores: {seconds_to_decide(cores):.0f} s", flush=True)


if __name__ == "__main__":
    main()
