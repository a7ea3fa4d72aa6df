"""`--pytest`: a small project's benchmarks, under real pytest in real workers."""

import json
import os
import re
import signal
import sys
import textwrap

import pytest
from commands import execute, refusal, rows_of, started, tool, wait_until
from histories import commit, git

from autograd_bench.engine.launch import cache_folder
from autograd_bench.plan import benchmarks
from autograd_bench.plan.benchmarks import Benchmarks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

LIBRARY = """
import torch

def scale(x):
    return 2 * x

def shift(x):
    return x + 1
"""
CONFTEST = """
import os, pytest, torch

def log(*words):
    with open(os.environ.get("LOG", os.devnull), "a") as file:
        print(os.getpid(), *words, file=file)

def pytest_addoption(parser):
    parser.addoption("--benchmark-width", type=int, default=3)

def pytest_benchmark_update_json(output_json):
    pass

@pytest.fixture(scope="session")
def data(request):
    log("session")
    yield torch.rand(request.config.getoption("benchmark_width"))
    log("end of the session")

@pytest.fixture
def note():
    return log
"""
FEATURES = """
import gc, os, time, pytest, torch, library

@pytest.fixture(scope="module")
def doubled(data, request):
    request.getfixturevalue("log_of_the_module")
    return 2 * data

@pytest.fixture(scope="module")
def log_of_the_module():
    from conftest import log
    log("module")

def test_arguments(benchmark, data, doubled):
    assert torch.equal(benchmark(library.scale, x=data), doubled)

def test_decorator(benchmark, doubled):
    @benchmark
    def result():
        return library.shift(doubled)
    assert torch.equal(result, doubled + 1)

def test_pedantic(benchmark):
    events = []
    def setup():
        assert not events or events[-1] == "teardown"
        events.append("setup")
        return (torch.zeros(2).cos().cos(),), {"alpha": 2}
    def work(x, alpha):
        assert events[-1] == "setup"
        events.append("call")
        return x.mul_(alpha)
    def teardown(x, alpha):
        events.append("teardown")
    benchmark.pedantic(work, setup=setup, teardown=teardown, rounds=3)
    assert events[-1] == "teardown"

def test_counted_calls(benchmark):
    calls = []
    benchmark.pedantic(calls.append, args=(1,), rounds=7, warmup_rounds=2)
    assert len(calls) == 9

@pytest.mark.benchmark(group="sums", min_rounds=2, disable_gc=True)
def test_mark(benchmark, tmp_path):
    benchmark.extra_info["where"] = str(tmp_path)
    assert (benchmark.group, benchmark.name) == ("sums", "test_mark")
    seen = set()
    benchmark(lambda: seen.add(gc.isenabled()))
    assert False in seen

class TestSizes:
    @pytest.mark.parametrize("size", [1, 20], ids=["one", "a few"])
    def test_under_no_grad(self, benchmark, size):
        x = torch.ones(size, requires_grad=True)
        with torch.no_grad():
            assert not benchmark(torch.sin, x).requires_grad

def test_assertion(benchmark):
    assert benchmark(library.shift, 1) == 3

@pytest.mark.skipif(True, reason="needs a TPU")
def test_skipped(benchmark):
    benchmark(int)

@pytest.mark.xfail(reason="a known bug")
def test_expected_to_fail(benchmark):
    benchmark(lambda: None)
    assert False

@pytest.mark.benchmark
def test_only_marked(data):
    library.scale(data)

def test_asked_for_later(request):
    request.getfixturevalue("benchmark")(int)

def test_asking_for_another(request):
    request.getfixturevalue("tmp_path")

def test_stats(benchmark):
    benchmark(time.sleep, 0.002)
    if benchmark.enabled:
        assert benchmark.stats["mean"] >= 0.002 and benchmark.stats.stats.max >= 0.002

def test_woven(benchmark_weave):
    benchmark_weave(library.shift)
    assert library.shift(1) == 2

def test_rounds_of_ten(benchmark):
    state = []
    def work():
        state.append(torch.ones(1))
    def teardown():
        assert len(state) in (1, 10)
        state.clear()
    benchmark.pedantic(work, teardown=teardown, iterations=10, rounds=2)

def test_collector_stays_off(benchmark):
    gc.disable()
    benchmark(int)
    is_on = gc.isenabled()
    gc.enable()
    assert not is_on

def test_generator(benchmark):
    os.get_exec_path()
    benchmark(lambda: (number for number in range(3)))

def test_idle(benchmark):
    pass

def test_no_benchmark():
    raise SystemExit
"""
SETTINGS = """
[pytest]
pythonpath = .
required_plugins = pytest-benchmark
addopts = --strict-markers --benchmark-max-time 0.01 --benchmark-json=saved.json
    --junitxml=saved.xml -n 2 --cov library --cov-report=term --benchmark-autosave
"""
BRIEFLY = ("--gpu", -1, "--num-threads", 1, "--format", "json")


def project(folder, tests, settings="[pytest]\npythonpath = ."):
    (folder / "benchmarks").mkdir(parents=True)
    git(folder, "init", "--initial-branch", "main")
    files = {"library.py": LIBRARY, "pytest.ini": settings, "benchmarks/conftest.py": CONFTEST}
    commit(folder, "Start", files | {"benchmarks/test_speed.py": textwrap.dedent(tests)})
    return folder


def command(folder, *arguments, variables=None):
    return tool(*arguments, cwd=folder, env=os.environ | (variables or {}))


def by_test(done):
    return {name.partition("::")[2]: row for name, row in rows_of(done).items()}


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    folder = project(tmp_path_factory.mktemp("project"), FEATURES, SETTINGS)
    variables = {"LOG": str(tmp_path_factory.mktemp("log") / "log")}
    flags = ("--pytest", "benchmarks", "--pytest-args", "--benchmark-width=5", "--rounds", 1)
    done = command(folder, "run", *flags, *BRIEFLY, variables=variables)
    with open(variables["LOG"]) as log:
        return folder, by_test(done), [line.strip().split(" ", 1) for line in log]


PASSING = [
    *("test_arguments", "test_decorator", "test_pedantic", "test_counted_calls", "test_mark"),
    *("TestSizes::test_under_no_grad[one]", "TestSizes::test_under_no_grad[a few]"),
    *("test_only_marked", "test_asked_for_later", "test_stats", "test_woven"),
    *("test_rounds_of_ten", "test_collector_stays_off", "test_generator"),
]


def test_each_test_that_passes_has_a_time_and_each_other_one_its_reason(features):
    _, rows, _ = features
    assert [name for name, row in rows.items() if row["seconds"]] == PASSING
    assert {row["task"] for row in rows.values()} == {"benchmark"}
    assert {
        name: row["message"] for name, row in rows.items() if row["status"] == "unsupported"
    } == {
        "test_skipped": "skipped: needs a TPU",
        "test_expected_to_fail": "expected to fail: a known bug",
        "test_idle": "the test did not call benchmark",
    }
    assert rows["test_assertion"]["status"] == "failed" and "test_no_benchmark" not in rows
    assert re.match(r"test_speed.py, line \d+: Assert.*== 3", rows["test_assertion"]["message"])


def test_the_same_tests_pass_under_pytest_benchmark_itself(tmp_path):
    folder = project(tmp_path, FEATURES)
    flags = (
        "-rp",
        "--benchmark-max-time=0.001",
        "-k",
        "not no_benchmark and not idle and not another",
    )
    done = execute([sys.executable, "-m", "pytest", "benchmarks", *flags], cwd=folder, env={})
    assert re.findall(r"^PASSED [^:]+::(.+)", done.stdout, re.MULTILINE) == PASSING


def test_a_setup_is_no_part_of_the_call_and_the_projects_own_flags_count(features):
    _, rows, _ = features
    assert rows["test_pedantic"]["peak_bytes"] < 16 and rows["test_arguments"]["peak_bytes"] >= 20


def test_a_round_of_several_calls_is_torn_down_once_and_a_generator_gets_a_word(features):
    _, rows, _ = features
    assert rows["test_rounds_of_ten"]["allocated_bytes"] == 40
    assert rows["test_generator"]["message"] == "it returns a generator, which nothing consumes"
    assert rows["test_only_marked"]["operator_calls"] and "test_asking_for_another" not in rows


CODSPEEDS = """
    import pytest

    @pytest.mark.codspeed_benchmark
    def test_whole():
        sum(range(9))

    def test_setup_gets_the_arguments(benchmark):
        benchmark.pedantic(list.pop, args=([],), setup=lambda own: own.append(1))

    def test_own_fixture(codspeed_benchmark):
        codspeed_benchmark.pedantic(list.pop, args=([],), setup=lambda *own: own[0].append(1))
"""


def test_the_forms_of_codspeed_are_timed_as_it_times_them(tmp_path):
    folder = project(tmp_path, CODSPEEDS, "[pytest]\naddopts = --strict-markers --codspeed")
    rows = by_test(command(folder, "run", "--pytest", "benchmarks", "--rounds", 1, *BRIEFLY))
    assert len(rows) == 3 and all(row["seconds"] for row in rows.values())
    assert (
        "3 passed"
        in execute(
            [
                sys.executable,
                "-m",
                "pytest",
                "--codspeed-max-time=0.01",
                "--codspeed-warmup-time=0.01",
            ],
            cwd=folder,
            env={},
        ).stdout
    )


def test_ids_that_look_like_secrets_each_keep_their_row(tmp_path):
    ids = ["hf_Bert-cpu-eager", "hf_GPT2-cpu-eager", "data.csv?rows=10", "data.csv?rows=1000"]
    hidden = ["data.csv?key=first", "data.csv?key=second"]
    tests = f"import pytest\n@pytest.mark.parametrize('_', {ids + hidden})\n"
    folder = project(tmp_path, tests + "def test(benchmark, _): benchmark(int)")
    names = list(by_test(command(folder, "list", "--pytest", "benchmarks", "--format=json")))
    assert names[:4] == [f"test[{name}]" for name in ids]
    assert len(names) == 6 and not re.search("first|second", str(names))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_tears_the_fixtures_down(tmp_path, number):
    tests = """
        import time

        def test(benchmark, data, note):
            benchmark(lambda: note("call") or time.sleep(60))
    """
    folder, log = project(tmp_path / "project", tests), tmp_path / "log"
    variables = os.environ | {"LOG": str(log)}
    with started("run", "--pytest", "benchmarks", *BRIEFLY, cwd=folder, env=variables) as process:
        wait_until(lambda: log.exists() and "call" in log.read_text())
        process.send_signal(number)
        assert process.wait().returncode == 130
    assert log.read_text().endswith("end of the session\n")


def test_a_worker_pays_once_for_each_scope_and_tears_it_down(features):
    *_, log = features
    by_worker = {worker: [event for own, event in log if own == worker] for worker, _ in log}
    assert set(map(tuple, by_worker.values())) == {("session", "module", "end of the session")}


def test_nothing_is_written_into_the_project(features):
    assert git(features[0], "status", "--short", "--ignored") == ""


TWO_TESTS = """
    import library, sizes, torch

    def test_scale(benchmark):
        benchmark(library.scale, torch.rand(sizes.WIDTH))

    def test_shift(benchmark):
        benchmark(library.shift, torch.rand(2))
"""
AGAINST_MAIN = ("ab", "--before", "git:main", "--pytest", "benchmarks", "--threshold", 1000)
GATE = ("--fail-on", "slower,broken,differs")


@pytest.fixture
def small(tmp_path):
    commit(project(tmp_path, TWO_TESTS), "Sizes", {"benchmarks/sizes.py": "WIDTH = 4"})
    return tmp_path


def test_a_changed_result_differs_and_explain_names_the_function(small):
    edit(small / "library.py", "2 * x", "2.02 * x")
    done = command(small, *AGAINST_MAIN, *GATE, "--explain", *BRIEFLY)
    scale, shift = by_test(done).values()
    assert (done.returncode, scale["verdict"], shift["verdict"]) == (1, "differs", "same")
    assert "scale (library.py, line 5) was edited" in scale["summary"]


def test_both_sides_run_the_working_trees_benchmarks_and_a_new_one_stops_no_gate(small):
    edit(small / "benchmarks/sizes.py", "4", "400")
    edit(small / "benchmarks/test_speed.py", "rand(2)", "rand(200)")
    edit(small / "library.py", "def shift", "def novel():\n    pass\n\ndef shift")
    new = "from library import novel\ndef test_novel(benchmark): benchmark(novel)"
    (small / "benchmarks/test_new.py").write_text(new)
    done = command(small, *AGAINST_MAIN, *GATE, *BRIEFLY)
    rows = by_test(done)
    assert done.returncode == 0, done.stderr
    assert (rows["test_novel"]["verdict"], rows["test_novel"]["note"]) == ("unpaired", "only after")
    for name, width in (("test_scale", 400), ("test_shift", 200)):
        assert rows[name]["before_peak_bytes"] == rows[name]["after_peak_bytes"] >= 4 * width
    document = json.loads(done.stdout)
    assert document["builds"][1]["changes"]["files"] == ["library.py"]
    assert "with the working tree's benchmarks/sizes.py" in document["before"]["project"]


SLOWER = "    sum(range(200_000))\n    return 2 * x"
NOVEL = "def novel():\n    pass\n\ndef shift"
MANIFOLD = (*AGAINST_MAIN[:-1], 100, *GATE, *BRIEFLY)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import library,", "from library import novel\nimport library,"),
        ("    benchmark(library.scale", "    library.novel()\n    benchmark(library.scale"),
    ],
    ids=["an import", "a call"],
)
def test_an_edit_that_the_old_build_cannot_run_is_judged_as_committed(small, old, new):
    edit(small / "library.py", "    return 2 * x", SLOWER)
    edit(small / "library.py", "def shift", NOVEL)
    edit(small / "benchmarks/test_speed.py", old, new)
    edit(small / "benchmarks/test_speed.py", "def test_shift", "def test_renamed")
    done = command(small, *MANIFOLD)
    scale = by_test(done)["test_scale"]
    assert (done.returncode, scale["verdict"]) == (1, "slower") and "as committed" in scale["note"]
    assert {"test_shift", "test_renamed"} <= set(by_test(done))
    assert "Cleared 1 of 3 rows; exempt as" in done.stderr.splitlines()[-1]


def test_a_benchmark_that_no_version_of_its_file_runs_on_both_builds_stops_the_gate(small):
    edit(small / "library.py", "scale", "rescale")
    edit(small / "benchmarks/test_speed.py", "library.scale", "rescale")
    edit(
        small / "benchmarks/test_speed.py",
        "import library,",
        "from library import rescale\nimport library,",
    )
    done = command(small, *MANIFOLD)
    assert done.returncode == 3 and "cannot import name 'rescale'" in done.stderr.splitlines()[-1]


def test_a_package_with_its_tests_inside_is_the_library_and_no_folder_of_benchmarks(small):
    test = "import library\nfrom benchmarks import core\n"
    test += "def test_core(benchmark): benchmark(core.work)"
    files = {"__init__.py": "", "core.py": "def work(): pass", "test_core.py": test}
    commit(small, "Package", {f"benchmarks/{name}": text for name, text in files.items()})
    git(small, "rm", "--quiet", "benchmarks/test_speed.py")
    edit(small / "benchmarks/core.py", "pass", "sum(range(200_000))")
    rows = by_test(command(small, *MANIFOLD))
    assert rows["test_core"]["verdict"] == "slower"


def test_a_benchmark_that_fails_on_both_builds_stops_the_gate_also_from_its_file(small):
    tests = "def test_pop(benchmark): benchmark([*range(49)].pop)"
    (small / "benchmarks/test_pop.py").write_text(tests)
    done = command(small, *MANIFOLD, "--output", "ab.json")
    assert done.returncode == command(small, "compare", "ab.json", *GATE).returncode != 0
    assert by_test(done)["test_pop"]["verdict"] != "fixed" and "gate passed" not in done.stderr


def test_memory_has_a_gate_and_a_search(small):
    good = git(small, "rev-parse", "HEAD")
    hungry = LIBRARY.replace("return x + 1", "return x + torch.ones(9999)[0]")
    culprit = commit(small, "Hungry", {"library.py": hungry})
    commit(small, "Tidy", {"benchmarks/sizes.py": "WIDTH = 5"})
    flags = ("--pytest", "benchmarks", "--fail-on", "memory")
    done = command(small, "ab", "--before", f"git:{good}", *flags)
    assert done.returncode == 1 and "memory changed in 1 row" in done.stdout
    assert "test_shift benchmark: memory (peak memory 39.1 KiB, was" in done.stderr
    done = command(small, "bisect", "--good", f"git:{good}", "--bad", "git:HEAD", *flags)
    assert done.stdout.startswith(f"First bad build: git:{culprit[:12]}"), done.stderr


def test_compare_runs_one_benchmark_on_both_kept_builds(small):
    def run(output):
        assert command(small, "run", *flags, "--output", output).returncode == 0

    flags = ("--pytest", "benchmarks", "--num-iters", 1, *BRIEFLY)
    run("before.txt")
    edit(small / "benchmarks/sizes.py", "4", "400")
    edit(small / "library.py", "x + 1", "x.clone() + 1")
    run("after.txt")
    saved = command(small, "compare", "--budget", 0, *GATE, "--format", "json")
    assert saved.returncode == 3 and by_test(saved)["test_scale"]["reason"] == "edited-benchmark"

    scale, shift = by_test(command(small, "compare", "--threshold", 1000, "--format=json")).values()
    assert scale["verdict"] == "same" and scale["before_peak_bytes"] == scale["after_peak_bytes"]
    assert shift["before_operator_calls"] < shift["after_operator_calls"]

    (small / "library.py").write_text("raise ImportError('half an edit')")
    done = command(small, "compare", "before.txt", *GATE, "--format", "json")
    assert [row["verdict"] for row in by_test(done).values()] == ["broken"] * 2


def test_a_secret_among_pytests_arguments_is_not_kept_and_compare_asks_for_it(small):
    edit(
        small / "benchmarks/conftest.py",
        "(parser):\n",
        "(parser):\n    parser.addoption('--api-key')\n",
    )
    flags = ("--pytest", "benchmarks", "--pytest-args=--api-key=swordfish")
    command(small, "run", *flags, "--num-iters", 1, "--output", "before.txt", *BRIEFLY)
    records = "".join(file.read_text() for file in cache_folder().glob("kept/runs/*.json"))
    assert "--api-key" in records and "swordfish" not in records
    assert "the same --pytest and --pytest-args" in refusal(command(small, "compare", "before.txt"))
    done = command(small, "compare", "before.txt", *flags, "--threshold", 1000, "--format=json")
    assert [row["verdict"] for row in by_test(done).values()] == ["same"] * 2


def test_settings_above_the_cache_are_not_taken_for_the_projects(small, tmp_path_factory):
    git(small, "rm", "--quiet", "pytest.ini")
    commit(small, "No settings", {})
    (above := tmp_path_factory.mktemp("home")).joinpath("pyproject.toml").touch()
    variables = {"XDG_CACHE_HOME": str(above / "cache")}
    rows = rows_of(command(small, *AGAINST_MAIN, "--num-iters", 0, *BRIEFLY, variables=variables))
    assert list(rows) == [f"benchmarks/test_speed.py::test_{name}" for name in ("scale", "shift")]


def test_pytests_own_selection_and_the_shards_choose_among_the_tests(small):
    def names(*arguments):
        return list(by_test(command(small, *arguments, "--pytest", "benchmarks", "--format=json")))

    assert names("list") == ["test_scale", "test_shift"]
    assert names("run", "--shard", "2/2", "--num-iters", 0) == ["test_shift"]
    assert names("run", "--num-iters", 1, "--no-keep", "--output", "a.json") == names("list")
    chosen = names("compare", "a.json", "a.json", "--pytest-args", "-k scale")
    assert chosen == ["test_scale"]


def test_a_test_that_hangs_or_crashes_costs_its_own_row_alone(tmp_path):
    tests = """
        import ctypes, time, pytest

        @pytest.mark.parametrize("what", ["first", "hangs", "between", "crashes", "last"])
        def test_it(benchmark, what):
            bad = {"hangs": lambda: time.sleep(600), "crashes": lambda: ctypes.string_at(0)}
            benchmark(bad.get(what, int))
    """
    flags = ("--pytest", "benchmarks", "--rounds", 1, "--timeout", 5, *BRIEFLY)
    rows = by_test(command(project(tmp_path, tests), "run", *flags)).values()
    assert [row["status"] for row in rows] == ["ok", "timeout", "ok", "crashed", "ok"]


def test_a_search_finds_the_commit_that_changed_a_benchmarks_result(small):
    good = git(small, "rev-parse", "HEAD")
    culprit = commit(small, "Rescale", {"library.py": LIBRARY.replace("2 * x", "3 * x")})
    commit(small, "Tidy", {"benchmarks/sizes.py": "WIDTH = 5"})
    ends = ("--good", f"git:{good}", "--bad", "git:HEAD")
    done = command(small, "bisect", *ends, "--pytest", "benchmarks", "--model-filter", "test_scale")
    assert done.stdout.startswith(f"First bad build: git:{culprit[:12]}"), done.stderr


@pytest.mark.parametrize(
    ("file", "text", "flags", "cause"),
    [
        ("test_bad.py", "import absent", (), "test_bad.py: ModuleNotFoundError: No module named"),
        ("test_bad.py", "def test(:", (), "cannot collect benchmarks/test_bad.py: SyntaxError"),
        ("conftest.py", "1 / 0", (), "ZeroDivisionError"),
        ("test_speed.py", "def test(): pass", (), "no selected test there uses the fixture"),
        ("other.py", "", ("--pytest-args", "--frobnicate"), "unrecognized arguments: --frobnicate"),
        ("other.py", "", ("--pytest", "benchmarks/test_speed.py::absent"), "not found"),
        ("../pytest.py", "raise ModuleNotFoundError(name='pytest')", (), "-m pip install pytest"),
    ],
)
def test_what_cannot_be_collected_gets_one_line(small, file, text, flags, cause):
    (small / "benchmarks" / file).write_text(text)
    variables = {"PYTHONPATH": str(small)}
    flags = flags if "--pytest" in flags else ("--pytest", "benchmarks", *flags)
    assert cause in refusal(command(small, "run", *flags, variables=variables))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--pytest", "absent"), "'absent', which does not exist"),
        (("--pytest-args", "-x"), "goes with --pytest PATH"),
        (("--pytest", "benchmarks", "--pytest-args", "'"), "cannot be split into words"),
        (("--pytest", "benchmarks", "--compile"), "leave out --compile"),
        (("--model", "benchmarks/"), "use --pytest benchmarks/"),
        (("--model", "benchmarks/test_speed.py"), "name it with --pytest"),
        (("--model", "benchmarks/test_speed.py:test_scale"), "name it with --pytest"),
    ],
)
def test_a_misplaced_flag_is_refused(small, flags, cause):
    assert cause in refusal(command(small, "run", *flags, variables={"PYTHONPATH": str(small)}))


@pytest.mark.parametrize(
    ("path", "own"),
    [
        ("speed", ["conftest.py", "speed/helper.py", "speed/test_a.py"]),
        ("speed/test_a.py::test_one", ["conftest.py", "speed/test_a.py"]),
        ("package/speed", ["conftest.py", "package/speed/b_test.py"]),
        (".", ["conftest.py", "package/speed/b_test.py", "speed/test_a.py"]),
    ],
)
def test_no_file_of_the_library_is_taken_for_a_benchmarks_own(tmp_path, monkeypatch, path, own):
    files = ["conftest.py", "flat.py", "package/__init__.py", "package/speed/b_test.py"]
    files += ["package/speed/core.py", "speed/helper.py", "speed/test_a.py"]
    for file in (tmp_path / name for name in files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    monkeypatch.chdir(tmp_path)
    named = Benchmarks.from_flags([path], "")
    assert [file for file in files if named.are_defined_by(str(tmp_path / file))] == own


@pytest.mark.parametrize(
    ("word", "picked"),
    [
        ("test_a", [0, 1]),
        ("test_a[1]", [0]),
        ("ops.py", [0, 1, 2]),
        ("Test*::*", [2]),
        ("test", []),
    ],
)
def test_a_filter_takes_whole_parts_of_a_node_id(word, picked):
    names = ["b/ops.py::test_a[1]", "b/ops.py::test_a[2]", "b/ops.py::TestC::test_ab", "b/x.py::t"]
    assert benchmarks.matching(word, names) == [names[index] for index in picked]
