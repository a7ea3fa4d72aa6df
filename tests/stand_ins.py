"""What a command from the fork server has in place of the slow parts of a real one.

`fresh_tool` has none of this, and neither has a worker on a copy of torch from `layouts.py`.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from layouts import INSTALLED, STAND_IN_FILES

from autograd_bench.engine import rounds

_SHARE_OF_A_ROUND = 0.1


def shorten_the_rounds():
    """Time each round for a tenth as long. No test needs a narrow interval."""
    time_round = rounds.time_round
    rounds.time_round = lambda lane, match, pace, index: time_round(
        lane, match, replace(pace, seconds=_SHARE_OF_A_ROUND * pace.seconds), index
    )


def enter_a_worker(folders):
    """Make torch look like a package of a few files, which is hashed, kept and copied at once.

    The first of the folders that has such a package stands for torch, and its edits take effect.
    """
    from autograd_bench.worker import layout, used_files
    from autograd_bench.worker.profile import callgrind

    site = next((Path(each) for each in folders if Path(each, "torch").is_dir()), None)
    files = {place: INSTALLED / place for place in STAND_IN_FILES}
    if site:
        files = {str(file.relative_to(site)): file for file in site.glob("torch/**/*.*")}
        layout.roots = lambda: [site / "torch"]
        for file in site.glob("torch/autograd/*.py"):
            module = sys.modules[f"torch.autograd.{file.stem}"]
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
    layout.all_files = layout.code_files = files.copy
    layout.loaded_modules = layout.loaded_libraries = dict
    callgrind.count, callgrind.instrument = _count_bytecodes, lambda *_: None

    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    inherited = {*(module.get("__file__") for module in modules), *used_files.mapped_files()}

    class Watch(used_files.Watch):
        def __init__(self):
            super().__init__()
            self._reported |= inherited - {sys.executable}

    used_files.Watch = Watch


def _count_bytecodes(call, calls, vgdb):
    """Write the dump that Callgrind would, with Python's instructions in place of the CPU's."""
    costs = Counter()

    def trace(frame, _event, _argument):
        frame.f_trace_opcodes = True
        costs[frame.f_code.co_name] += 1
        return trace

    if call.prepare:
        call.prepare()
    sys.settrace(trace)
    call.run()
    sys.settrace(None)
    dump = "".join(f"fn={name}\n0 {calls * cost}\n" for name, cost in costs.items())
    Path(vgdb[-1].partition("=")[2]).with_name("dump.1.1").write_text(dump)
