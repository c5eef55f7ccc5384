"""The page, in a real browser."""

import os
import shutil

import pytest

from pyg_fairhet import audit, datasets

NASTY = '</title><img src=x onerror="document.title=1"> {{ 7*7 }} &amp;'
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def report(_short_search):
    data = datasets.three_groups(240, label_bias=1)
    data.sens = [(NASTY, "=1+1", "w" * 60)[group] for group in data.sens]
    names = [NASTY, "x" * 200, *"abcdefghi"]
    return audit(data, feature_names=names, name=NASTY, runs=1, progress=False)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_fits_and_keeps_text_as_text(browser, report, tmp_path, width):
    report.save(path := tmp_path / "report.html")
    page, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", errors.append)
    page.goto(path.as_uri())
    assert (requests, errors) == ([path.as_uri()], [])
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.title() == f"Bias audit of {NASTY}"
    assert page.locator("img, script").count() == 0
    assert page.locator("#groups tbody th").all_inner_texts() == [NASTY, "=1+1", "w" * 60]
    assert page.locator("#summary dd").all_inner_texts() == [*report.figures["summary"].values()]
    assert page.locator("svg circle").count() == 2 * 4 + 5
    constant, mlp = (page.locator("#models tbody tr").nth(row).inner_text() for row in (0, 1))
    assert "one answer" in constant
    assert f"{100 * report.figures['models'][1]['auc']['value']:.1f}" in mlp


@pytest.mark.parametrize("width", [1200, 760, 360])
def test_no_table_of_a_deployed_model_is_cut_off(browser, width):
    data = datasets.homophily_graph(900, num_classes=2, seed=0)
    data.sens = [(NASTY, "w" * 60, *"abcdefghijklmnopqrstuvw")[node % 25] for node in range(900)]
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.set_content(audit(data, score=1e6 * (data.y + data.x[:, 0])).to_html())
    page.click("summary")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("img, script").count() == 0
    assert page.locator("#errors tbody tr").count() == 20


def test_a_notebook_shows_it_in_a_frame(browser, report):
    page = browser.new_page()
    page.set_content(report._repr_html_())
    assert page.frame_locator("iframe").locator("h1").inner_text() == f"Bias audit of {NASTY}"
    assert page.locator("style, h1").count() == 0
