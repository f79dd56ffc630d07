import shutil
from dataclasses import replace

import pytest

from feedbench.report.html import html_page
from support import runs

pytestmark = pytest.mark.browser


def year():
    history, steps = runs.nightly_history(cases=6)
    return html_page(history[-1], history, [runs.started(0)], steps, [runs.green_run()])


def hostile():
    run = runs.hostile_run()
    sided = replace(run, cases=tuple(replace(case, side=runs.HOSTILE) for case in run.cases))
    earlier = replace(run, started=runs.started(-1))
    return html_page(run, [earlier], versions=[sided, earlier], warnings=[runs.HOSTILE])


PAGES = {
    "green": lambda: html_page(runs.green_run()),
    "red": lambda: html_page(runs.red_run(), extras=[runs.diagnosed_run()]),
    "first": lambda: html_page(runs.first_run()),
    "gpu": lambda: html_page(runs.gpu_run()),
    "sides": lambda: html_page(runs.sides_run([f"2.{minor}" for minor in range(15, 23)])),
    "long names": lambda: html_page(runs.hostile_run("x" * 300)),
    "year": year,
    "hostile": hostile,
}


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not installed (apt-get install chromium)")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page offline, and afterwards fails on any console message, dialog or request."""
    problems, opened = [], []

    def open_page(name, **options):
        path = tmp_path / "report.html"
        path.write_text(PAGES[name](), encoding="utf-8")
        page = browser.new_page(offline=True, **options)
        opened.append(page)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in opened:
        page.close()
    assert problems == []


@pytest.mark.parametrize("name", PAGES)
def test_a_page_loads_quietly_and_fits_every_screen(visit, name):
    page = visit(name)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")

    for width in (390, 800, 1130, 1440):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")


def test_the_filter_keeps_the_cases_that_hold_every_word(visit):
    page = visit("red")

    def shown():
        return set(page.locator("[data-case]:visible").evaluate_all("all => all.map(one => one.dataset.case)"))

    everything = shown()
    page.fill("#filter", "RESIDENT graph")
    assert shown() == {"conv/resident/graph", "records/resident/graph"}
    assert page.locator("#workloads h3:visible").all_inner_texts() == ["conv", "records"]
    page.fill("#filter", "no such case")
    assert (shown(), page.inner_text("#matches")) == (set(), "0 cases match the filter.")
    page.fill("#filter", "")
    assert shown() == everything


def test_users_text_stays_text(visit):
    page = visit("hostile")

    assert page.locator("script").count() == 1
    assert page.locator("img, a[href^=http], svg :not(path)").count() == 0
    assert "<script>alert(1)</script> $\\frac{$" in page.locator(".moved h3").first.inner_text()


def test_dark_mode_reaches_the_figures(visit):
    def lightness(scheme):
        page = visit("first", color_scheme=scheme)
        colours = page.evaluate(
            "[getComputedStyle(document.body).backgroundColor,"
            " getComputedStyle(document.querySelector('path[style*=\"--ink\"]')).stroke]"
        )
        return [int(colour.removeprefix("rgb(").split(",")[0]) > 128 for colour in colours]

    assert (lightness("light"), lightness("dark")) == ([True, False], [False, True])
