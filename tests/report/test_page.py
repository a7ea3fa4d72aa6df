"""The report's page, in a real Chromium."""

import shutil

import pytest
from factories import AWKWARD_NAMES, nightly, paired_run, result, save, steady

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


@pytest.fixture
def show(browser, cli, tmp_path):
    """Opens the records' page. Whatever it logs, requests or pops up fails the test."""
    file, events = tmp_path / "report.html", []

    def of(*records, **settings):
        files = [save(record, tmp_path / f"{i}.json") for i, record in enumerate(records)]
        assert cli("report", *files, "--output", file).returncode == 0
        page = browser.new_page(offline=True, **settings)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.on("request", lambda sent: sent.url == file.as_uri() or events.append(sent.url))
        page.goto(file.as_uri())
        return page

    yield of
    for context in browser.contexts:
        context.close()
    assert not events


def names(page):
    return page.locator("#cases tbody:visible bdi").all_inner_texts()


def test_sorting_filtering_and_the_rounds(show):
    page = show(paired_run(SPEEDUPS))
    assert names(page) == ["detr", "resnet18", "noisy", "transformer"]
    page.get_by_role("button", name="speedup").click()
    assert names(page) == ["detr", "transformer", "noisy", "resnet18"]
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
    assert page.locator("#groups tbody").first.locator("[scope=row]").all_inner_texts() == [
        "vision 2 rows",
        "your own 1 row",
        "language 1 row",
    ]


@pytest.mark.parametrize("count", [1, 2, 3], ids=["a run", "a comparison", "a history"])
def test_names_stay_text_on_a_narrow_dark_screen(show, count):
    awkward = [*AWKWARD_NAMES, "long" * 40]
    failure = result("failing", status="failed", message="<img src=//example.invalid/x>")
    runs = nightly(*([*(steady(n, 2.0**day) for n in awkward), failure] for day in range(count)))
    page = show(*runs, viewport={"width": 360, "height": 700}, color_scheme="dark")
    assert names(page) == [*awkward, "failing"]
    assert page.locator("script, img, [onclick]").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 19, 24)"


def test_a_history_marks_its_step_and_reads_out_a_run(show):
    page = show(*nightly(*([steady("a", time), steady("b", 1.0)] for time in [1] * 5 + [2] * 5)))
    (step,) = page.locator("line.step").all()
    assert step.get_attribute("x1") == "50.0%"
    plot = page.locator(".history .plot").first
    plot.hover(position={"x": 0.55 * plot.bounding_box()["width"], "y": 30})
    readout = page.locator("#readout").inner_text()
    assert readout.startswith("Run 6, 2026-01-06") and readout.endswith("2.00 s as measured")


def test_without_scripts_everything_shows(show):
    page = show(paired_run(SPEEDUPS), java_script_enabled=False)
    assert page.locator("circle:visible").count() == 4 * 3 * 6
    assert page.locator("#controls").is_hidden()
