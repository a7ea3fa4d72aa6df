"""The Python API builds the same requests as the command line, from values and not from text."""

import numpy
import pytest
import torch
from commands import USER_MODELS, forked, refusal, tool

import autograd_bench
from autograd_bench.results.reading import read

LIGHT = {"api": "autograd", "num_threads": 1, "gpu": -1, "task_filter": "vjp"}


def run(model, **options):
    return forked(lambda: autograd_bench.run(model, rounds=1, **options, **LIGHT))


def test_parameters_reach_the_getter_as_the_values_that_they_are(tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\n"
        "def model(device, n=1, d=None):\n"
        "    return torch.sin, torch.ones(n, dtype=d)\n"
    )
    parameters, output = {"n": numpy.int64(3), "d": torch.float64}, tmp_path / "run.json"
    model = f"{tmp_path / 'model.py'}:model"
    found = run(model, parameters=parameters, output=output)
    assert found.rows[0]["status"] == "ok"
    (result,) = read(output).before.results
    assert (result.inputs, result.case.parameters) == (
        "float64[3]",
        {"n": "3", "d": "torch.float64"},
    )


def test_the_command_line_can_resume_a_run_from_python(tmp_path):
    output, model = tmp_path / "run.json", f"{USER_MODELS / 'sound.py'}:cubes"
    run(model, parameters={"n": 7}, wrt=0, output=output)
    stored = read(output).before
    assert tool("run", "--resume", "--output", output).returncode == 0
    assert read(output).sides == [stored]


@pytest.mark.parametrize(
    ("name", "value"), [("rounds", 0), ("timeout", -1), ("max_memory", "lots"), ("wrt", "all")]
)
def test_a_bad_value_gets_the_flags_own_message(cli, name, value):
    with pytest.raises(autograd_bench.InputError) as raised:
        autograd_bench.run(**{name: value})
    line = refusal(cli("run", f"--{name.replace('_', '-')}={value}"))
    assert line.replace("'", "") == f"error: {raised.value}".replace("'", "")


def test_the_functions_survive_the_import_of_every_feature():
    import autograd_bench.cli.compare
    import autograd_bench.cli.rank

    assert callable(autograd_bench.compare) and callable(autograd_bench.rank)
