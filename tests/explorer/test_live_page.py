"""The served page in a browser. Any console message, or request to elsewhere, fails a test."""

import re
from decimal import Decimal

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.explorer.pages import MARKUP, crowded
from tests.explorer.served import land, shop, total

pytestmark = [pytest.mark.browser, pytest.mark.server]


@pytest.fixture
def browse(chromium, served):
    complaints, contexts = [], []
    expect.set_options(timeout=30_000)

    def open_page(address="", **settings):
        contexts.append(chromium.new_context(**settings))
        page = contexts[-1].new_page()
        page.on("console", lambda it: complaints.append(it.text))
        page.on("pageerror", lambda it: complaints.append(it.stack))
        page.on("dialog", lambda it: (complaints.append(it.message), it.dismiss()))
        page.on("request", lambda it: it.url.startswith(served.url) or complaints.append(it.url))
        page.goto(served.url + address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []


def region(page, name):
    return page.get_by_role("region", name=name)


def first_cell(page, name):
    return page.get_by_role("group", name=name, exact=True).locator("tbody td").first


def settled(page):
    expect(page.locator("#panel")).to_have_attribute("aria-busy", "false")
    expect(page.locator(".busy")).to_have_count(0)


def test_key_is_traced_by_keyboard_and_its_history_grows_live(lake, browse):
    shop(lake)
    page = browse()
    page.get_by_role("link", name="silver.orders").press("Enter")
    expect(region(page, "Rows at version 3")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("1\n")
    expect(region(page, "Result")).to_contain_text("No row now. 4 changes in versions 0 to 3.")
    expect(page.get_by_role("group", name="Change in version 1").locator(".differs")).to_have_text(
        "11"
    )
    expect(page.get_by_role("group", name="Delivered by, version 1")).to_contain_text("b.csv")
    moved = page.get_by_role("group", name="What it moved, version 2")
    expect(moved).to_contain_text("At least 1 other row of silver.orders with those values")
    expect(page.get_by_label("Value of id")).to_be_focused()
    page.keyboard.type("23")
    page.keyboard.press("ArrowLeft")
    land(lake, "e.csv", "1,west,7")
    lake.refresh(total)
    expect(page.get_by_role("group", name="What it moved, version 4")).to_contain_text("west")
    page.keyboard.type("x")
    expect(page.get_by_label("Value of id")).to_have_value("12x3")
    moved.get_by_role("link", name="gold.revenue, version 2").press("Enter")
    expect(region(page, "Rows at version 2")).to_contain_text("17")
    page.go_back()
    page.reload()
    expect(region(page, "Result")).to_contain_text("1 row now. 5 changes")
    tree = page.locator("body").aria_snapshot()
    assert not re.findall(r'- (?:button|link|combobox|textbox|tab)\b(?! ")', tree)


def test_page_follows_new_tables_and_commits_unless_the_reader_looks_back(lake, browse):
    page = browse()
    expect(page.locator("#panel")).to_contain_text("No tables yet")
    table = lake.create("shop.t", pl.DataFrame({"id": [0]}))
    page.get_by_role("link", name="shop.t").click()
    expect(region(page, "Rows at version 0")).to_be_visible()
    lake.create("a.first", pl.DataFrame({"id": [0]}))
    table.append(pl.DataFrame({"id": [1]}))
    expect(region(page, "Rows at version 1")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    table.append(pl.DataFrame({"id": [2]}))
    expect(page.get_by_role("option", name="Version 2,")).to_be_visible()
    expect(region(page, "Rows at version 0")).to_be_visible()
    lake.sql("DROP TABLE shop.t")
    expect(page.get_by_role("heading", level=1)).to_have_text("1 table")


def test_lists_page_by_keyboard(lake, browse):
    lake.create("shop.t", pl.DataFrame({"id": range(45)}))
    crowded(lake, 260, 1)
    page = browse("#table=shop.t")
    pages = page.get_by_role("navigation", name="Pages of rows")
    pages.get_by_role("button", name="Next").press("Enter")
    expect(first_cell(page, "Rows")).to_have_text("20")
    page.keyboard.press("Enter")
    expect(pages).to_contain_text("41\u201345 of 45")
    page.get_by_role("navigation", name="Pages of changes").get_by_label("Last").press("Enter")
    expect(region(page, "What this commit")).to_contain_text("44")
    page.keyboard.press("/")
    page.get_by_label("Table", exact=True).select_option(label="shop.crowded")
    page.get_by_label("Value of column_0").fill("1000")
    page.keyboard.press("Enter")
    expect(region(page, "Result")).to_contain_text("No row has this")
    versions = page.get_by_role("listbox", name="Versions")
    for key, version in (("1", 260), ("Home", 0), ("PageDown", 10), ("End", 260)):
        versions.press(key)
        expect(region(page, f"Rows at version {version}")).to_be_visible()
    page.get_by_role("option", name="versions 0 to 199, earlier").click()
    expect(region(page, "Rows at version 199")).to_contain_text("of 200")


def test_markup_stays_text_and_numbers_keep_their_digits(lake, browse):
    big, amount = 2**63 - 1, Decimal("1234567890123456789.01")
    rows = pl.DataFrame({MARKUP: [MARKUP], "__proto__": [big], "amount": [amount]})
    lake.create("shop.t", rows)
    page = browse("#table=shop.t&level=history")
    page.get_by_label("Value").fill(MARKUP)
    page.get_by_role("button", name="Add a column").click()
    page.get_by_label("Value of __proto__").fill(str(big))
    page.keyboard.press("Enter")
    now = page.get_by_role("group", name="Now", exact=True)
    expect(now).to_be_visible()
    assert now.locator("td").all_text_contents() == ["now", MARKUP, str(big), str(amount)]
    page.get_by_label("Value of __proto__").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("<img src=x")
    for level in ("History", "Rows", "Files", "Log", "Upkeep"):
        page.get_by_role("tab", name=level).first.click()
        settled(page)
        expect(page.locator("img, main script")).to_have_count(0)


def test_every_page_fits_a_phone(lake, browse):
    shop(lake)
    page = browse("#table=silver.orders", viewport={"width": 360, "height": 740})
    page.get_by_role("group", name="Changes", exact=True).get_by_role("button", name="1").click()
    expect(region(page, "Result")).to_contain_text("id = 1")
    for level in "51234":
        page.get_by_role("listbox").press(level)
        settled(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert not re.search(r"undefined|\[object|NaN", page.inner_text("#panel"))


def test_properties_and_changes_of_the_definition_page(lake, browse):
    lake.create("t.t", pl.DataFrame({"id": [1]}))
    properties = ", ".join(f"'p{it:03}' = 'v'" for it in range(150))
    lake.sql(f"ALTER TABLE t.t SET TBLPROPERTIES ({properties})")
    page = browse("#table=t.t&level=log")
    for name in ("Properties", "This version"):
        expect(region(page, name)).not_to_contain_text("p149")
        last = region(page, name).get_by_label("Last page")
        last.press("Enter")
        expect(region(page, name)).to_contain_text("p149")
        expect(last).to_be_focused()
