"""A snapshot keeps a real torch, however that lies on disk, through a rebuild."""

import json
import os
import re
import shutil
import sys

import layouts
import pytest
from commands import DATA, LIGHT, refusal, rows_of, tool

from autograd_bench.builds import finding, store
from autograd_bench.engine.launch import cache_folder
from autograd_bench.errors import InputError
from autograd_bench.results.reading import read
from autograd_bench.worker import layout as torch_layout

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the layouts are Linux's")

BREAK_VJP = b"\ndef vjp(*args, **kwargs):\n    raise RuntimeError('rebuilt')\n"


@pytest.fixture
def folder(tmp_path, tmp_path_factory, monkeypatch):
    """With a cache that knows no other test's snapshots, but has the compiled Python."""
    cache = tmp_path_factory.mktemp("cache") / "autograd-bench"
    cache.mkdir()
    (cache / "code").symlink_to(cache_folder() / "code")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.parent))
    yield tmp_path
    shutil.rmtree(tmp_path)  # pytest would keep gigabytes


@pytest.mark.parametrize(
    "arrange",
    [layouts.wheel, layouts.develop, layouts.editable],
)
def test_a_snapshot_outlives_a_rebuild(folder, arrange):
    layout, kept, output = arrange(folder), folder / "kept", folder / "ab.json"
    (bytecode := layout.sources / "torch/__pycache__/version.pyc").parent.mkdir(exist_ok=True)
    bytecode.touch()
    done = tool("snapshot", kept, "--build", layout.environment)
    assert done.returncode == 0, done.stderr
    files = [file for file in kept.rglob("*") if not file.is_dir()]
    assert not any(
        file.is_symlink() or file.stat().st_mode & 0o222
        for file in files
        if file.is_file() and "site-packages" in file.parts
    )
    names = {file.name for file in files}
    assert "derivatives.yaml" in names and bytecode.name not in names

    layouts.rewrite(layout.sources / "torch/autograd/functional.py", lambda old: old + BREAK_VJP)
    layouts.rewrite(layout.libraries / "libc10.so", lambda old: old + b"rebuilt")
    sides = ("--before", kept, "--after", layout.environment)
    flags = ("--model", "ppl_simple_reg", "--task-filter", "vjp", "--num-iters", 0, *LIGHT)
    row = rows_of(tool("ab", *sides, *flags, "--format", "json", "--output", output))
    assert row["ppl_simple_reg"]["verdict"] == "broken"
    assert re.match(
        r"failed: functional.py, line \d+: RuntimeError: rebuilt", row["ppl_simple_reg"]["note"]
    )

    before, after = read(output).before.build, read(output).after.build
    assert f"(files {before.digest})" in done.stdout
    assert before.digest != after.digest
    assert all(path.endswith("kept/site-packages/torch/lib") for path in before.library_folders)


def test_a_further_snapshot_holds_only_the_patch_which_the_table_names(folder):
    layout, place = layouts.stand_in(folder), "torch/autograd/forward_ad.py"
    old, new = folder / "old", folder / "new"
    assert tool("snapshot", old, "--build", layout.environment).returncode == 0
    head = re.compile(rb'def make_dual\(.*?""".*?""".*?\n', re.DOTALL)
    layouts.rewrite(layout.sources / place, lambda text: head.sub(rb"\g<0>    0\n", text))
    done = tool("snapshot", new, "--build", layout.environment)
    assert re.search(r"of which [\d.]+ KiB are new and the rest is shared", done.stdout)
    own = [file for file in new.rglob("*.py") if not file.samefile(old / file.relative_to(new))]
    assert own == [new / "site-packages" / place]
    library = "torch/lib/libc10.so"
    assert not (new / "site-packages" / library).samefile(layout.sources / library)

    flags = ("--before", old, "--after", new, "--rounds", 1, *LIGHT)
    missed = tool("ab", *flags, "--model", "ppl_simple_reg", "--task-filter", "vjp").stdout
    assert f"which differs in {place}.\n" in missed
    assert "no case ran a changed function (make_dual)" in missed
    assert "--suite changed" in missed
    reached = tool("ab", *flags, "--suite", "changed").stdout
    assert "| make_dual |" in reached and "| detach |" not in reached
    assert "which differs in" in reached and "no case ran" not in reached

    formulas = layouts.INSTALLED / "torchgen/packaged/autograd/derivatives.yaml"
    (in_a_checkout := layout.sources / "tools/autograd" / formulas.name).parent.mkdir(parents=True)
    in_a_checkout.write_text(
        formulas.read_text().replace("cumprod_backward(", "2 * cumprod_backward(")
    )
    layouts.rewrite(layout.libraries / "libc10.so", lambda old: old + b"rebuilt")
    flags = ("--before", new, "--after", layout.environment, "--rounds", 1, *LIGHT)
    missed = tool("ab", *flags, "--model", "detach").stdout
    assert "derivatives.yaml changed for cumprod, which no case calls" in missed
    chosen = rows_of(tool("ab", *flags, "--suite", "changed", "--format", "json"))
    assert list(chosen) == ["cumprod"]

    shared = new / "site-packages/torch/autograd/functional.py"
    assert not shared.stat().st_mode & 0o222
    os.utime(shared)  # as a write by root would
    for command in (("ab", *flags), ("explain", *flags), ("bisect", "--builds", f"{old},{new}")):
        assert "was edited in place, which changed every snapshot" in refusal(tool(*command))


def test_a_copy_that_reaches_back_into_the_original_is_refused(folder):
    layout = layouts.wheel(folder)
    library = layout.libraries / "libc10.so"
    preload = f"import ctypes; ctypes.CDLL({str(library)!r})\n"
    (layout.sources / "preload.pth").write_text(preload)
    message = refusal(tool("snapshot", folder / "kept", "--build", layout.environment))
    assert f"refused the snapshot: torch loads {library} from outside" in message
    assert [path.name for path in folder.iterdir()] == ["environment"]


def test_free_space_is_checked_before_anything_is_copied(tmp_path, monkeypatch):
    huge = tmp_path / "huge.so"
    with huge.open("wb") as file:
        file.truncate(2**40)
    copies = 2 + shutil.disk_usage(tmp_path).free // 2**40
    (tmp_path / "to").mkdir()
    with pytest.raises(InputError, match=r"the snapshot needs .* TiB, and its disk has"):
        store.export({f"torch/lib/{index}.so": huge for index in range(copies)}, tmp_path / "to")
    assert not list((tmp_path / "to").iterdir())


def test_a_folder_that_is_in_use_is_refused(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "exists already" in refusal(cli("snapshot", tmp_path))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "newer than this tool's"),
        ({"python": "/absent/python"}, "/absent/python, which is gone"),
        ({"python": 3}, "damaged"),
        ({"format": "other"}, "not a manifest of a snapshot"),
    ],
)
def test_a_bad_manifest_is_refused(cli, tmp_path, change, cause):
    manifest = json.loads((DATA / "snapshot-1.json").read_text()) | change
    (tmp_path / "snapshot.json").write_text(json.dumps(manifest))
    assert cause in refusal(cli("ab", "--before", tmp_path))


def test_the_stored_manifest_still_opens(tmp_path):
    shutil.copy(DATA / "snapshot-1.json", tmp_path / "snapshot.json")
    found = finding.find_build(str(tmp_path))
    assert (found.python, found.snapshot) == ("/usr/bin/env", tmp_path.resolve() / "site-packages")


def test_a_stale_version_file_in_the_checkout_is_not_taken_for_the_loaded_one(
    tmp_path, monkeypatch
):
    (tmp_path / "version.py").write_text("__version__ = 'stale'")
    roots = [tmp_path, *torch_layout.roots()]
    monkeypatch.setattr(torch_layout, "roots", lambda: roots)
    loaded = torch_layout.loaded_modules()["torch/version.py"]
    assert (
        torch_layout.code_files()["torch/version.py"]
        == torch_layout.all_files()["torch/version.py"]
        == loaded
    )
