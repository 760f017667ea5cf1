import re
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect

import lakehouse_assets as lh
from lakehouse_assets.explorer.tour.story import STORY
from tests.explorer.pages import data_of, explored

TUTORIAL = Path(__file__).parents[2] / "docs/start/tutorial.md"


def told(entry):
    rows = entry["sample"]["rows"]
    return entry["version"], entry["commit"]["operation"], entry["files"], rows


def test_every_write_of_the_tour_is_in_the_tutorial():
    tutorial = " ".join(TUTORIAL.read_text().split())
    for scene in STORY:
        if scene.writes or scene.is_refused:
            assert " ".join(scene.sql.split()) in tutorial, scene.title


@pytest.mark.slow
def test_versions_of_the_tour_are_those_of_the_tutorial(lake, explore):
    explore("--tour", "--out", "tour.html")
    assert not Path("lake").exists()
    for block in re.findall(
        r"```sql\n(.*?)```", TUTORIAL.read_text().split("## Vacuum")[0], re.DOTALL
    ):
        with suppress(lh.LakehouseError):  # It shows a refusal, too.
            lake.sql(block)
    data = data_of("tour.html")
    step = next(it for it in data["tour"] if it["title"] == "A checkpoint")
    ours, theirs = data["tables"][step["table"]], explored(lake.table("orders"))
    assert len(ours["versions"]) == 11
    assert list(map(told, ours["versions"])) == list(map(told, theirs["versions"]))


def test_tour_takes_no_table(explore):
    assert "not both" in explore("orders", "--tour", status=2).stderr


@pytest.mark.browser
def test_each_step_shows_what_its_line_says(visit):
    shows = {
        "Append two": "Skips 1 of 2 files",
        "Time travel": "Rows at version 1",
        "A mistake": "3 rows deleted",
        "A new column is refused": '"coupon" is not in the table',
        "A new column is allowed": "Column coupon (string) was added",
        "Turn the change feed on": "The feature changeDataFeed was added",
        "An update's two images": "before update",
        "A checkpoint": "00000000000000000010.checkpoint.parquet",
        "Vacuum: a dry run": "would then reach versions 9 to 10",
        "Vacuum": "This version was vacuumed",
        "When a filter skips nothing": "Skips 0 of",
        "Z-order": re.compile("Skips [1-9]"),
        "Deletion vectors": "+ 1 hidden",
    }
    page = visit("--tour")
    tour = page.get_by_role("region", name="Tour")
    tour.get_by_role("button", name="Next").click()
    for scene in STORY[1:]:
        expect(tour.get_by_role("heading")).to_have_text(scene.title)
        expect(page.get_by_role("main")).to_contain_text(shows.pop(scene.title, scene.text))
        page.keyboard.press("ArrowRight")
    assert not shows
    expect(tour.get_by_role("button", name="Next")).to_be_disabled()
    assert "lakehouse-tour-" not in page.content()


@pytest.mark.browser
def test_arrow_keys_step_the_tour_after_a_click_in_the_page(visit):
    page = visit("--tour")
    title = page.get_by_role("region", name="Tour").get_by_role("heading")
    page.get_by_role("tab", name="Log").click()
    page.keyboard.press("ArrowRight")
    expect(title).to_have_text(STORY[1].title)
    page.get_by_role("tab", name="Upkeep").click()
    page.get_by_role("button", name="Keep no history").click()
    page.keyboard.press("ArrowLeft")
    expect(title).to_have_text(STORY[0].title)
