"""The playground in a browser. Any console message, or request to elsewhere, fails a test."""

import pytest
from playwright.sync_api import expect

from tests.explorer.pages import MARKUP

pytestmark = [pytest.mark.browser, pytest.mark.server]


@pytest.fixture
def page(chromium, player):
    complaints = []
    expect.set_options(timeout=30_000)
    with chromium.new_context() as context:
        page = context.new_page()
        page.on("console", lambda it: complaints.append(it.text))
        page.on("pageerror", lambda it: complaints.append(it.stack))
        page.on("dialog", lambda it: (complaints.append(it.message), it.dismiss()))
        page.on("request", lambda it: it.url.startswith(player.url) or complaints.append(it.url))
        page.goto(player.url)
        expect(region(page, "Files at version 0")).to_be_visible()
        yield page
    assert complaints == []


def region(page, name):
    return page.get_by_role("region", name=name)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def ran(page, words):
    expect(page.locator("#outcome")).to_contain_text(words)
    expect(button(page, "Run")).to_be_enabled()


def test_keyboard_fills_in_edits_and_runs_and_the_table_follows(page):
    button(page, "Turn deletion vectors on").press("Enter")
    expect(button(page, "Run")).to_be_focused()
    page.keyboard.press("Enter")
    ran(page, "Committed version 1")
    button(page, "Delete").press("Enter")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Control+End")
    page.keyboard.type(" OR order_id = 3")
    page.keyboard.press("Control+Enter")
    ran(page, "Committed version 2")
    expect(page.get_by_label("SQL")).to_be_focused()
    expect(region(page, "Files at version 2")).to_contain_text("4 + 2 hidden")
    expect(button(page, "Turn deletion vectors off")).to_be_visible()
    button(page, "Start afresh").press("Enter")
    ran(page, "new again")
    expect(page.get_by_role("listbox", name="Versions").get_by_role("option")).to_have_count(1)


def test_race_is_told_and_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    button(page, "Same row").click()
    button(page, "Run").click()
    ran(page, "A conflict")
    page.get_by_label("Writer B").fill("INSERT INTO orders (order_id) VALUES (9)")
    button(page, "Run").click()
    ran(page, "No conflict")
    expect(region(page, "Files at version 3")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_markup_stays_text_and_the_page_follows_a_new_table(page):
    mapped = "TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"
    for sql, words in [
        (f"CREATE TABLE t {mapped} AS SELECT '{MARKUP}' AS `{MARKUP}`", "Committed"),
        (f"SELECT `{MARKUP}!` FROM t", "<img src=x"),
    ]:
        page.get_by_label("SQL").fill(sql)
        button(page, "Run").click()
        ran(page, words)
    page.get_by_label("SQL").fill("SELECT * FROM t")
    button(page, "Run").click()
    expect(page.get_by_role("group", name="Result").locator("th, td")).to_have_text([MARKUP] * 2)
    expect(page.get_by_role("heading", level=1)).to_have_text("default.t")
    assert (page.locator("main img").count(), page.title()) == (0, "default.t · Lakehouse explorer")
