"""The heap's growth, each time in a new process under the retaining policy."""

import json
import mmap
import os
import subprocess
import sys
import textwrap

import pytest

from autograd_bench.machine import allocator

pytestmark = pytest.mark.skipif(
    allocator.choose(None, [os.environ]) != "retain", reason="needs glibc"
)

MIB = 2**20
# Forked as a worker is, since a new interpreter inherits pytest's peak of memory.
PRELUDE = """
import os, resource
from autograd_bench.worker.timing import heap
if child := os.fork():
    raise SystemExit(os.waitpid(child, 0)[1] != 0)

def use(mebibytes):
    b"." * (mebibytes * 2**20)

def pages_touched_by_using(mebibytes):
    earlier = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    use(mebibytes)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - earlier
"""


def printed_by(code):
    environment = os.environ | allocator.variables("retain", [{}])
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    return json.loads(subprocess.check_output(command, env=environment))


def test_memory_that_was_freed_is_used_again_without_page_faults():
    first, again = printed_by("print([pages_touched_by_using(64) for _ in range(2)])")
    assert again * mmap.PAGESIZE < MIB and again < first


def test_the_headroom_is_a_share_of_all_growth_and_is_not_added_twice():
    code = """
        own, ends = heap.Heap(), []
        use(80)  # as the load of a model does, before any warm-up
        for mebibytes in (0, 95, 120):
            pages = pages_touched_by_using(mebibytes)
            own.add_headroom()
            ends.append([pages, heap._end_of_heap()])
        print(ends)
    """
    (_, first), (pages, second), (_, third) = printed_by(code)
    assert pages * mmap.PAGESIZE < MIB
    assert second == first
    assert third - first == pytest.approx((150 - 100) * MIB, rel=0.1)
