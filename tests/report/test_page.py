"""The report's page, in a real Chromium."""

import contextlib
import copy
import re
import shutil
from dataclasses import replace

import pytest
from factories import AWKWARD_NAMES, nightly, paired_run, result, run, save, steady

from autograd_bench.results.counts import Counts
from autograd_bench.results.records import Fingerprint, Round, TensorSketch

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

SPEEDUPS = {
    "detr": [-0.2, -0.21, -0.2, -0.19, -0.2, -0.2],
    "resnet18": [0.1, 0.11, 0.1, 0.09, 0.1, 0.1],
    "transformer": [0.001, -0.001] * 3,
    "noisy": [0.9, -0.8] * 3,
}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def tab(browser):
    """One tab serves nearly all tests, since a new one takes a second."""
    return browser.new_page(offline=True)


@pytest.fixture
def show(tab, cli, tmp_path):
    """Opens the records' page. Whatever it logs, requests or pops up fails the test."""
    file, events = tmp_path / "report.html", []
    listeners = dict.fromkeys(("console", "pageerror", "dialog"), lambda what: events.append(what))
    listeners["request"] = lambda sent: sent.url == file.as_uri() or events.append(sent.url)

    def of(*records, width=1280, height=720, color_scheme="light", page=tab):
        files = [save(record, tmp_path / f"{i}.json") for i, record in enumerate(records)]
        assert cli("report", *files, "--output", file).returncode == 0
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme=color_scheme)
        for event, listener in listeners.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)
        page.goto(file.as_uri())
        return page

    with contextlib.ExitStack() as stack:
        yield of
    assert not events


def names(page):
    return page.locator("#cases tbody:visible bdi").all_inner_texts()


def test_sorting_filtering_and_the_rounds(show):
    page = show(paired_run(SPEEDUPS))
    assert names(page) == ["detr", "resnet18", "noisy", "transformer"]
    page.get_by_role("button", name="speedup").click()
    assert [name for name in names(page) if name != "noisy"] == ["detr", "transformer", "resnet18"]
    page.get_by_label("Sort by").select_option(label="case ↓")
    assert names(page) == ["transformer", "resnet18", "noisy", "detr"]
    page.get_by_label("Filter").fill("VISION vjp")
    assert names(page) == ["resnet18", "detr"]
    page.get_by_label("Show").select_option("slower")
    assert (names(page), page.locator("#shown").inner_text()) == (["detr"], "1 of 4")

    assert page.locator("circle:visible").count() == 0
    page.get_by_role("button", name="detr").press("Enter")
    assert page.locator("circle:visible").count() == 3 * 6
    assert page.locator("#environments .unlike th").all_inner_texts() == ["digest of the files ≠"]


def test_the_forest_tells_verdicts_apart_by_place_and_shape(show):
    page = show(paired_run(SPEEDUPS))
    marks = page.locator("#cases .figure .mark").all()
    assert len({mark.get_attribute("d") for mark in marks}) == 4
    slower, faster, _, same = (mark.bounding_box()["x"] for mark in marks)
    assert (same - slower) / (faster - same) == pytest.approx(2, abs=0.2)
    groups = page.locator("#groups tbody").first.locator("[scope=row]").all_inner_texts()
    assert sorted(groups) == ["language 1 row", "operators 1 row", "vision 2 rows"]


@pytest.mark.parametrize("count", [1, 2, 3], ids=["a run", "a comparison", "a history"])
def test_names_stay_text_on_a_narrow_dark_screen(show, count):
    awkward = [*AWKWARD_NAMES, "long" * 40]
    failure = result("failing", status="failed", message="<img src=//example.invalid/x>")
    runs = nightly(*([*(steady(n, 2.0**day) for n in awkward), failure] for day in range(count)))
    page = show(*runs, width=360, height=700, color_scheme="dark")
    assert names(page) == [*awkward, "failing"]
    assert page.locator("script, img, [onclick]").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 19, 24)"


def test_a_history_marks_its_step_and_reads_out_a_run(show):
    page = show(*nightly(*([steady("a", time), steady("b", 1.0)] for time in [1] * 5 + [2] * 5)))
    (step,) = page.locator("line.step").all()
    assert step.get_attribute("x1") == "55.0%"
    plot = page.locator(".history .plot").first
    plot.hover(position={"x": 0.55 * plot.bounding_box()["width"], "y": 30})
    readout = page.locator("#readout").inner_text()
    assert readout.startswith("run 6, 2026-01-06") and readout.endswith(
        "2.00 s (2.00 s as measured)"
    )


def test_without_scripts_everything_shows(show, browser):
    page = show(paired_run(SPEEDUPS), page=browser.new_page(java_script_enabled=False))
    assert page.locator("circle:visible").count() == 4 * 3 * 6
    assert page.locator("#controls").is_hidden()


def test_rows_without_a_speedup_have_their_word_their_shape_and_their_cause(show):
    def with_values(found, norm):
        found.repeats = True
        found.fingerprint = Fingerprint(0.0, [TensorSketch(4, 2**-23, norm, [norm] * 8)])
        return found

    def crash(name):
        return result(name, status="crashed", message="SIGSEGV")

    before = run(steady("a", 1.0), steady("b", 1.0), with_values(steady("c", 1.0), 1.0), crash("d"))
    after = run(steady("a", 1.0), crash("b"), with_values(steady("c", 1.0), 2.0), steady("d", 1.0))
    page = show(before, after)
    assert page.locator("#cases .badge").all_inner_texts() == ["broken", "differs", "fixed", "same"]
    notes = page.locator("#cases .note:visible").all_inner_texts()
    assert [note.split()[0] for note in notes] == ["crashed:", "relative", "was"]
    assert page.locator("#cases .figure .mark").count() == 1


@pytest.mark.parametrize("width", [360, 896, 900, 1024])
def test_headings_stand_over_their_columns_and_names_stay_whole(show, width):
    logs = dict.fromkeys(["gpt_checkpointed", "ppl_robust_reg"], SPEEDUPS["detr"])
    record = paired_run(logs)
    for index, found in enumerate([*record.before.results, *record.after.results]):
        found.case, found.peak_bytes = (
            replace(found.case, task="hessian_fwdrev"),
            10**8 * (1 + index),
        )
    page = show(record, width=width, height=700)
    headings = page.locator("#environments thead th").all()
    cells = page.locator("#environments tbody tr").first.locator("td").all()
    assert [h.bounding_box()["x"] for h in headings] == [c.bounding_box()["x"] for c in cells]
    assert all(name.bounding_box()["height"] < 30 for name in page.locator(".case bdi").all())
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_an_opened_case_agrees_with_itself_and_has_its_counts_and_a_scale(show):
    record = paired_run({"a": [0.0] * 6})
    (old, new), fast, slow = record.pairs[0], 2e-4, 5e-4
    old.rounds = [Round(index, [[fast, fast, slow]] * 2) for index in range(6)]
    new.rounds = [Round(index, [[fast] * 3] * 2) for index in range(6)]
    old.counts, new.counts = Counts(10_650, 88), Counts(10_660, 88)
    page = show(record)
    page.get_by_role("button", name="a vjp").click()
    lists = page.locator(".strip > :nth-child(3)").all_inner_texts()
    before, after, speedup = (float(re.match(r"[\d.]+", text)[0]) for text in lists)
    assert before / after == pytest.approx(speedup, rel=0.01) == 1.5
    text = page.locator("#cases tbody").inner_text()
    assert "Unchanged: operator calls 88" in text and "10 B more" in text and "was 10.4" not in text
    assert [len(scale.locator("span").all()) for scale in page.locator(".scale").all()] == [2, 2]


def test_a_history_is_judged_as_a_whole_and_by_the_times_that_it_plots(show):
    page = show(*nightly(*([steady("a", time), steady("b", 1.0)] for time in (1e-3, 3e-3, 2.4e-3))))
    assert page.locator("h1").inner_text() == "2 steps in 1 of 2 cases over 3 runs"
    assert page.locator("#cases .kind .badge").all_inner_texts() == ["slower"]
    page.locator(".history .mark").first.hover()
    assert page.locator("#readout").inner_text().startswith("run 2,")

    paces = [1, 1.3, 0.9, 1.2, 1, 1.1, 0.8, 1, 1.5]
    page = show(*nightly(*([result("a", [pace] * 8, control=[pace] * 8)] for pace in paces)))
    assert page.locator("#cases .main").inner_text() == "1.00 s"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("func", ["ppl_b"]),
        ("ppl_*", ["ppl_a", "ppl_b"]),
        ("ppl_a, custom_function", ["custom_function", "ppl_a"]),
        ("ppl_? autograd", ["ppl_a"]),
        ("!ppl_a", ["custom_function", "ppl_b"]),
        ("cus", ["custom_function"]),
        ("[", []),
    ],
)
def test_the_filter_reads_names_as_the_command_line_does(show, text, shown):
    page = show(
        run(steady("custom_function", 1), steady("ppl_a", 1), steady("ppl_b", 1, api="func"))
    )
    page.get_by_label("Filter").fill(text)
    assert names(page) == shown


def test_after_back_the_controls_show_what_is_applied(show):
    page = show(paired_run(SPEEDUPS))
    first = names(page)
    page.get_by_label("Filter").fill("detr")
    page.get_by_label("Sort by").select_option(label="case ↓")
    page.goto("about:blank")
    page.go_back()
    controls = [page.get_by_label(label).input_value() for label in ("Filter", "Sort by")]
    assert (controls, names(page)) in [(["", ""], first), (["detr", "1 -1"], ["detr"])]


def test_the_sticky_heading_leaves_the_row_in_focus_in_view(show):
    page = show(run(*(steady(f"m{i}", 1) for i in range(40))), width=1100, height=400)
    page.locator("[aria-expanded]").last.focus()
    heading = page.locator("#cases thead th").first
    for _ in range(30):
        page.keyboard.press("Shift+Tab")
        box = heading.bounding_box()
        assert page.locator(":focus").bounding_box()["y"] >= box["y"] + box["height"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("[dr]*", ["detr", "resnet18"]), ("net", ["resnet18"]), ("slower", ["detr"]), ("absent", [])],
)
def test_the_filter_takes_globs_parts_and_verdicts_or_gives_a_hint(show, text, expected):
    page = show(paired_run(SPEEDUPS))
    assert page.get_by_label("Sort by").locator("option:checked").inner_text() == "importance"
    page.get_by_label("Filter").fill(text)
    assert (names(page), page.locator("#hint").is_visible()) == (expected, not expected)


def test_on_a_phone_the_whole_row_opens_and_no_heading_breaks_in_a_word(show):
    page = show(paired_run(SPEEDUPS), width=390, height=800)
    page.locator("#cases td.main").first.click()
    assert page.locator("circle:visible").count() > 0
    broken = """() => [...document.querySelectorAll("#environments th")].flatMap((heading) =>
        [...(heading.firstChild?.textContent ?? "").matchAll(/\\w+/g)].filter((word) => {
            const range = new Range(), text = heading.firstChild.firstChild ?? heading.firstChild;
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            return range.getClientRects().length > 1;
        }).map((word) => word[0]))"""
    assert page.evaluate(broken) == []


def test_a_historys_times_can_be_read_without_a_pointer_and_a_loaded_run_is_marked(show):
    runs = nightly(*([steady("a", seconds)] for seconds in (1.0, 1.0, 2.0, 2.0)))
    runs[0].readings = [replace(reading, other_load=1.5) for reading in runs[0].readings]
    page = show(*runs)
    page.get_by_role("button", name="a vjp").press("Enter")
    times = page.locator(".times span").all_inner_texts()
    assert len(times) == 4 and "under load" in times[0] and times[3].startswith("4: 2.00 s")
    assert page.locator("rect.loaded").count() == 1
    assert re.search(
        r"slower at run 3: 0\.5.*files changed.*\sFrom run 2, .* to run 3",
        page.locator(".details").inner_text(),
    )
    assert "speedup 0.5" in page.locator("#cases td.main").inner_text()


@pytest.mark.parametrize("seconds", [0.00035, 0.001, 0.0029])
def test_a_runs_axis_has_two_ticks_or_more(show, seconds):
    assert show(run(steady("a", seconds))).locator("#cases thead text").count() >= 2


def test_a_long_table_shows_its_first_rows_and_the_filter_reaches_the_rest(show):
    page = show(paired_run({f"model{index:03}": [0.001, -0.001] * 3 for index in range(230)}))
    assert len(names(page)) == 200
    page.get_by_label("Filter").fill("model229")
    assert names(page) == ["model229"]
    page.get_by_label("Filter").fill("")
    page.get_by_role("button", name="Show the other 30").click()
    assert len(names(page)) == 230


def test_a_history_numbers_its_runs_and_marks_where_the_build_changed(show):
    runs = nightly(*([steady("a", 1.0)] for _ in range(4)))
    runs[1].build = runs[0].build
    page = show(*runs)
    assert page.locator("#cases thead text").all_text_contents() == list("1234")
    assert page.locator(".rebuilt").get_attribute("d") == "M2 0V100M3 0V100"
    words = page.locator("#cases td.kind").all_inner_texts()
    assert words == page.locator("#kind option").all_inner_texts()[1:] == ["no step"]


def test_on_a_phone_a_tap_on_a_historys_plot_leaves_the_case_open(show):
    page = show(*nightly(*([steady("a", time)] for time in (1, 1, 2, 2))), width=390, height=800)
    page.get_by_role("button", name="a vjp").click()
    page.locator(".history .plot").click()
    assert page.locator(".details").is_visible() and page.locator("#readout").is_visible()


def test_a_grids_axes_and_builds_have_columns_and_a_row_without_an_interval_says_why(show):
    record = paired_run({"a": [0.1]})
    record.sides.append(copy.deepcopy(record.after))
    for side in record.sides:
        side.results[0].case = replace(side.results[0].case, grid={"n": "512"})
    page = show(record)
    assert page.locator("#cases thead th").all_inner_texts()[1:4] == ["case", "n", "build"]
    assert page.locator("#cases .point").all_inner_texts() == ["512", "after", "512", "after (3)"]
    assert page.locator(".note:visible").all_inner_texts() == ["too few rounds for an interval"] * 2


def test_an_opened_case_labels_1x_and_a_broken_one_has_the_counts_from_before(show):
    record = paired_run({"a": [0.1] * 4, "b": []})
    record.before.results[1].counts, record.after.results[1].status = Counts(2048, 88), "crashed"
    page = show(record)
    assert page.locator(".strip text").all_text_contents() == ["1x"]
    assert (
        "Before: peak memory 2 KiB, operator calls 88"
        in page.locator(".details").first.text_content()
    )


@pytest.mark.parametrize("seconds", [0.00035, 0.001, 0.0029])
def test_on_a_runs_page_no_tick_touches_a_heading_and_no_column_is_empty(show, seconds):
    rows = [steady("a", seconds), steady("b", 300 * seconds)]
    rows[0].counts = Counts(2048, 88, 4096, [], None, 0)
    page = show(run(*rows))
    headings = page.locator("#cases thead button")
    assert headings.all_inner_texts()[2:] == ["time", "peak memory", "operator calls", "allocated"]
    heading, tick = headings.nth(2).bounding_box(), page.locator("thead text").first.bounding_box()
    assert heading["x"] + heading["width"] + 4 < tick["x"]
