"""What a worker's entry point sets up for all its calls."""

import sys

import pytest
from commands import LIGHT, fresh_tool

SETUP = """
import resource

def down(depth):
    return depth and down(depth - 1)

def page_faults():
    earlier = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    down(500)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - earlier
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts one thread's page faults")
def test_deep_python_calls_do_not_map_new_memory_each_time():
    statement = "assert min(page_faults() for _ in range(5)) == 0"
    done = fresh_tool("run", *LIGHT, "--setup", SETUP, "--stmt", statement, "--num-iters", 1)
    assert done.returncode == 0, done.stderr
