"""The page in a browser. The `visit` fixture fails on any console message or request."""

import re
from datetime import timedelta
from decimal import Decimal

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.explorer.pages import MARKUP, commit_file, crowded, expired, orders, write_commit

pytestmark = pytest.mark.browser

# Without a round trip for each, which would take minutes on many tables.
EVERY_VIEW = """() => {
  const found = [];
  DATA.tables.forEach((table, index) => {
    for (const { version } of table.versions) for (const level of LEVELS) {
      settle({ table: index, version, level });
      render();
      found.push([document.querySelector("main").innerText, document.documentElement.scrollWidth]);
    }
  });
  return found;
}"""


def region(page, name):
    return page.get_by_role("region", name=name)


def cells(page, name):
    rows = page.get_by_role("group", name=name, exact=True).locator("tbody tr")
    return [row.locator("th, td").all_text_contents() for row in rows.all()]


def show(page, level):
    page.get_by_role("tab", name=level).click()


def pick(page, version):
    page.get_by_role("option", name=f"Version {version},").click()


def test_mouse_steps_from_the_rows_down_to_the_json(lake, visit):
    orders(lake)
    page = visit()
    page.get_by_role("link", name="shop.orders").click()
    expect(region(page, "This version")).to_contain_text("The rows are the same")
    page.get_by_role("button", name="Earlier").click()
    assert [row[:3] for row in cells(page, "Changes")] == [
        ["before update", "4", "paid"],
        ["after update", "4", "sent"],
    ]
    expect(page.locator(".differs")).to_have_text(["sent"])
    pick(page, 3)
    expect(region(page, "This version")).to_contain_text("Column coupon (string) was added.")
    pick(page, 2)
    assert [row[0] for row in cells(page, "Rows")] == ["1", "3", "4", "5"]
    show(page, "Files")
    assert [(row[0], row[1], row[3]) for row in cells(page, "Files")] == [
        ("File 1", "rows hidden", "2 + 1 hidden"),
        ("File 2", "live", "2"),
    ]
    page.get_by_label("Value").fill("2")
    assert [row[1] for row in cells(page, "Ranges")] == ["read", "skipped"]
    page.get_by_label("Value").fill("two")
    expect(page.locator("#verdict")).to_have_text("Type a number.")
    show(page, "Log")
    expect(region(page, "The commit")).to_contain_text('"cardinality": 1')
    show(page, "Upkeep")
    expect(region(page, "What a vacuum")).to_contain_text("It would delete nothing.")
    page.get_by_role("button", name="Keep no history").click()
    expect(region(page, "What a vacuum")).to_contain_text("would then reach version 5.")
    page.reload()
    expect(region(page, "This version")).to_contain_text("Version 2")
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("1 table")


def test_keyboard_reaches_every_version_and_level_and_keeps_its_place(lake, visit):
    page = visit(orders(lake).uri)
    versions = page.get_by_role("listbox", name="Versions")
    for _ in range(4):
        page.keyboard.press("Tab")
    expect(versions).to_be_focused()
    moves = [("ArrowLeft", 4), ("Home", 0), ("ArrowLeft", 0), ("ArrowRight", 1), ("End", 5)]
    for key, version in moves:
        page.keyboard.press(key)
        expect(versions.get_by_role("option", selected=True)).to_have_id(f"v{version}")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tab", name="Files", selected=True)).to_be_focused()
    page.get_by_label("Value").press("1")
    page.get_by_label("Value").press("ArrowLeft")
    expect(region(page, "Files at version 5")).to_be_visible()
    page.get_by_label("Test").press("ArrowDown")
    expect(page.get_by_label("Test")).to_be_focused()
    versions.press("3")
    expect(page.get_by_role("tab", selected=True)).to_contain_text("Log")


def test_every_control_has_a_name(lake, visit):
    orders(lake)
    page = visit()
    page.get_by_role("link").click()
    for level in ("Rows", "Files", "Log", "Upkeep"):
        show(page, level)
        tree = page.locator("body").aria_snapshot()
        roles = "button|combobox|textbox|listbox|option|tab|tabpanel|img|slider"
        assert not re.findall(rf'- (?:{roles})\b(?! ")', tree)


def test_vacuumed_expired_and_unreadable_are_shown_as_such(lake, visit):
    orders(lake).vacuum(retain=timedelta(0), force=True)
    old = expired(lake)
    commit_file(lake.create("shop.torn", {"id": pl.Int64}), 0).write_text("{")
    page = visit()
    page.get_by_role("link", name="shop.orders").click()
    page.get_by_role("option", name=re.compile("Version 1,.*vacuumed")).click()
    expect(region(page, "Rows at")).to_contain_text("This version was vacuumed")
    page.get_by_label("Table", exact=True).select_option(label="shop.old")
    expect(page.get_by_role("option", name=re.compile("Version 10,.*checkpoint"))).to_be_visible()
    page.get_by_role("option", name="versions 0 to 9, expired").click()
    expect(page.locator("#commit")).to_contain_text("time travel cannot go there")
    page.get_by_label("Table", exact=True).select_option(label="shop.torn")
    expect(page.locator("#panel")).to_contain_text("not valid JSON")
    for version in range(10):
        commit_file(old, version).write_text("{")
    page = visit("shop.old")
    page.get_by_role("option", name="versions 0 to 9, damaged").click()
    expect(page.locator("#commit")).to_contain_text("not valid JSON")


def test_markup_stays_text_and_numbers_keep_their_digits(lake, visit, tmp_path):
    big, amount = 2**63 - 1, Decimal("1234567890123456789.01")
    rows = pl.DataFrame({MARKUP: [MARKUP], "__proto__": [big], "amount": [amount]})
    table = lake.create(tmp_path / "<b>&amp;", rows, MARKUP, properties={"constructor": MARKUP})
    info = dict.fromkeys(("operation", "userName", "userMetadata"), MARKUP)
    txn = {"txn": {"appId": MARKUP, "version": big}}
    write_commit(table, 1, {"commitInfo": info}, txn, {"toString": {}})
    page = visit(table.uri)
    assert page.locator("blockquote").text_content() == MARKUP
    assert page.get_by_role("columnheader").first.text_content() == MARKUP
    assert cells(page, "Rows") == [[MARKUP, str(big), str(amount)]]
    show(page, "Log")
    expect(region(page, "The commit")).to_contain_text(f'"version": {big}')
    for level in ("Rows", "Files", "Log", "Upkeep"):
        for version in (0, 1):
            show(page, level)
            pick(page, version)
            expect(page.locator("img, b, main script")).to_have_count(0)
    assert "<b>&amp;" in page.title()


def test_policy_forbids_requests_and_other_scripts(lake, visit):
    page = visit(orders(lake).uri)
    refused = page.evaluate(
        """async () => {
          document.body.append(h("script", "window.ran = true"));
          return [await fetch("data:,text").then(() => false, () => true), !window.ran];
        }"""
    )
    assert refused == [True, True]
    assert all("Content Security Policy" in text for text in visit.complaints)
    visit.complaints.clear()


def test_theme_follows_the_system_until_it_is_switched(lake, visit):
    page = visit(orders(lake).uri, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 18, 24)")
    page.get_by_role("button", name="Switch to the light theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 246, 249)")


def test_long_history_says_what_it_left_out(lake, visit):
    page = visit(crowded(lake, 1_100, 1).uri)
    expect(region(page, "Left out")).to_contain_text("Versions 0 to 100.")
    show(page, "Files")
    expect(page.locator("#verdict")).to_contain_text("Skips 1,100 of 1,101 files")
    region(page, "Files at").get_by_role("button", name="Show more").click()
    expect(page.locator("tr.file")).to_have_count(48)
    page.get_by_role("slider").fill("101")
    show(page, "Rows")
    expect(region(page, "Rows at version 101")).to_contain_text("Left out")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#commit")).to_contain_text("The log has versions 0 to 100")


def test_every_view_of_other_engines_tables_fits_a_phone(corpus, visit, tmp_path):
    (schema := tmp_path / "lake" / "corpus").mkdir(parents=True)
    for folder in (corpus / "delta").iterdir():
        (schema / folder.name).symlink_to(folder / "table")
    views = visit(viewport={"width": 360, "height": 740}).evaluate(EVERY_VIEW)
    assert len(views) > 28 * 4
    for text, width in views:
        assert width <= 360, text
        assert not re.search(r"undefined|\[object|NaN (B|kB|rows)", text), text
