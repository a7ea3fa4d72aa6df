"""What a command from the fork server has in place of the slow parts of a real one.

`fresh_tool` has none of this, and neither has a worker on a copy of torch from `layouts.py`.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from autograd_bench.engine import turns

_SHARE_OF_A_ROUND = 0.1


def shorten_the_rounds():
    """Time each round for a tenth as long. No test needs a narrow interval."""
    time_round = turns.time_round
    turns.time_round = lambda lane, match, pace, index: time_round(
        lane, match, replace(pace, seconds=_SHARE_OF_A_ROUND * pace.seconds), index
    )


def enter_a_worker():
    """Make torch look like a package of three files, which is hashed, kept and copied at once."""
    import torch

    from autograd_bench.worker import layout, used_files
    from autograd_bench.worker.profile import callgrind

    site = Path(torch.__file__).parent.parent
    places = ("torch/__init__.py", "torch/version.py", "torch/autograd/functional.py")
    layout.python_files = layout.all_files = lambda: {place: site / place for place in places}
    layout.loaded_modules = layout.loaded_libraries = dict
    callgrind.count, callgrind.instrument = _count_bytecodes, lambda *_: None

    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    inherited = {*(module.get("__file__") for module in modules), *layout.mapped_files()}

    class Watch(used_files.Watch):
        def __init__(self):
            super().__init__()
            self._reported |= inherited - {sys.executable}

    used_files.Watch = Watch


def _count_bytecodes(call, calls, vgdb, _in_this_thread):
    """Write the dump that Callgrind would, with Python's instructions in place of the CPU's."""
    costs = Counter()

    def trace(frame, _event, _argument):
        frame.f_trace_opcodes = True
        costs[frame.f_code.co_name] += 1
        return trace

    sys.settrace(trace)
    call()
    sys.settrace(None)
    dump = "".join(f"fn={name}\n0 {calls * cost}\n" for name, cost in costs.items())
    Path(vgdb[-1].partition("=")[2]).with_name("dump.1.1").write_text(dump)
