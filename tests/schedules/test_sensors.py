import os
import time

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.schedules.launch import record_launch
from tests.assets import two_branches
from tests.assets.deployment import SENSORS, deploy, key, rows
from tests.assets.two_branches import SALES, SHOPS, TOTALS, land_first_files
from tests.tables import land

LANDING, CHANGES = SENSORS


@pytest.fixture
def current(lake, tmp_path):
    land_first_files(tmp_path)
    lake.refresh(two_branches)
    return deploy(tmp_path, two_branches)


@pytest.fixture
def wait(monkeypatch):
    """Move the sensors' clock to so many minutes from now."""

    def move(minutes):
        monkeypatch.setattr(
            "lakehouse_assets.schedules.tick.time", lambda: time.time() + minutes * 60
        )

    return move


def test_nothing_is_asked_for_while_files_are_awaited(tmp_path):
    deployment = deploy(tmp_path, two_branches)
    assert deployment.settle() == []

    land(tmp_path, "shops/1.csv", "shop,city\na,Oslo\n")
    assert deployment.settle() == [SHOPS | TOTALS]


def test_a_view_that_reads_the_clock_is_asked_for_only_when_its_input_changes(lake, tmp_path):
    source = lake.create("source.rows", pl.DataFrame({"id": [1]}))
    declare = lh.gold(lh.external("source.rows"), name="stamped")
    deployment = deploy(tmp_path, declare(lambda rows: rows.with_columns(at=time.time_ns())))
    for _ in range(2):
        assert deployment.settle() == [{"gold.stamped"}]
        source.append(pl.DataFrame({"id": [2]}))


def test_a_new_file_reaches_gold_in_one_run_of_only_what_follows_from_it(current, lake, tmp_path):
    assert current.settle() == []
    land(tmp_path, "sales/2.csv", "shop,amount\na,10\n")

    assert current.settle() == [SALES | TOTALS]
    assert rows(lake, "gold.totals") == [("Oslo", 11), ("Rome", 2)]


def test_a_version_written_outside_dagster_is_followed(current, lake, tmp_path):
    land(tmp_path, "sales/2.csv", "shop,amount\na,10\n")
    lake.refresh(two_branches.raw_sales)

    assert current.settle() == [{"silver.sales"} | TOTALS]


def test_an_outside_writers_commit_is_followed(lake, tmp_path):
    @lh.gold(lh.external("crm.people", tmp_path / "theirs"))
    def oldest(people):
        return people.select(pl.col("age").max())

    deployment = deploy(tmp_path, oldest)
    assert deployment.settle() == [{"gold.oldest"}]  # Once, to show that its input is missing.
    for age in (30, 40):
        pl.DataFrame({"age": [age]}).write_delta(tmp_path / "theirs", mode="append")
        assert deployment.settle() == [{"gold.oldest"}]
        assert rows(lake, "gold.oldest") == [(age,)]


@pytest.mark.parametrize("selection", [None, SALES | TOTALS])
def test_nothing_is_asked_for_twice_while_a_run_is_unfinished(current, tmp_path, wait, selection):
    land(tmp_path, "sales/2.csv", "shop,amount\na,10\n")
    start(current, selection)
    land(tmp_path, "sales/3.csv", "shop,amount\na,20\n")

    wait(30)
    assert current.settle() == []
    assert "under way" in current.skip_reason

    wait(3 * 60)  # Its worker was killed.
    assert current.settle() == [SALES | TOTALS]


def test_a_run_that_an_earlier_dev_left_unfinished_holds_nothing(current, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    start(current, None)
    land(tmp_path, "sales/2.csv", "shop,amount\na,10\n")
    record_launch()
    assert current.settle() == [SALES | TOTALS]


def test_an_unfinished_run_does_not_hold_back_other_tables(current, tmp_path):
    start(current, SALES | TOTALS)
    land(tmp_path, "shops/2.csv", "shop,city\nb,Oslo\n")
    assert current.settle() == [SHOPS]


def test_a_run_that_died_without_a_word_is_repeated_after_a_wait(current, tmp_path, wait):
    land(tmp_path, "sales/2.csv", "shop,amount\na,10\n")
    assert current.tick(LANDING) == SALES | TOTALS

    assert current.tick(LANDING) == set()
    wait(2)
    assert current.tick(LANDING) == SALES | TOTALS


def test_a_failed_table_waits_and_holds_back_only_its_dependants(current, lake, tmp_path, wait):
    land(tmp_path, "sales/2.csv", "shop,amount\na,lots\n")
    assert current.settle() == [SALES | TOTALS]
    assert "silver.sales" in current.skip_reason

    land(tmp_path, "shops/2.csv", "shop,city\nb,Oslo\n")
    assert current.settle() == [SHOPS]
    assert rows(lake, "silver.shops") == [("a", "Oslo"), ("b", "Oslo")]

    wait(2)
    assert current.tick(CHANGES) == {"silver.sales"} | TOTALS
    assert current.tick(CHANGES) == set()


def test_a_failed_table_is_retried_at_once_when_its_work_changes(current, lake, tmp_path):
    land(tmp_path, "sales/2.csv", 'shop,amount\n"a,10\n')
    assert current.settle() == [SALES | TOTALS]
    assert rows(lake, "gold.totals") == [("Oslo", 1), ("Rome", 2)]

    land(tmp_path, "sales/2.csv", "shop,amount\na,100\n")

    assert current.settle() == [SALES | TOTALS]
    assert rows(lake, "gold.totals") == [("Oslo", 101), ("Rome", 2)]


def test_a_mended_function_is_run_at_once(lake, tmp_path):
    def cities(column):
        return lh.gold(two_branches.raw_shops, name="cities")(lambda raw: raw.select(column))

    land_first_files(tmp_path)
    deployment = deploy(tmp_path, cities("town"))
    assert len(deployment.settle()) == 1

    deployment.load(deploy(tmp_path, cities("city")).defs)

    assert deployment.settle() == [{"gold.cities"}]
    assert rows(lake, "gold.cities") == [("Oslo",), ("Rome",)]


def test_a_table_that_cannot_be_read_does_not_stop_the_sensor(lake, tmp_path):
    views = [
        lh.gold(lh.external(f"crm.{name}"), name=name)(lambda rows: rows.select("n"))
        for name in ("broken", "sound")
    ]
    for name in ("broken", "sound"):
        lake.create(f"crm.{name}", pl.DataFrame({"n": [1]}))
    commit = tmp_path / "lake/crm/broken/_delta_log" / f"{0:020}.json"
    whole = commit.read_bytes()
    commit.write_text("{not json")
    deployment = deploy(tmp_path, views)

    assert deployment.settle() == [{"gold.broken", "gold.sound"}]
    assert rows(lake, "gold.sound") == [(1,)]

    commit.write_bytes(whole)
    assert deployment.settle() == [{"gold.broken"}]
    assert rows(lake, "gold.broken") == [(1,)]


@pytest.mark.parametrize("cursor", ["reset", "[]", '{"bronze.raw_sales": 3}'])
def test_a_garbled_cursor_is_ignored(current, tmp_path, cursor):
    land(tmp_path, "sales/2.csv", "shop,amount\na,10\n")
    current.cursors[LANDING] = cursor
    assert current.tick(LANDING) == SALES | TOTALS


def start(deployment, tables):
    deployment.instance.create_run_for_job(
        deployment.job,
        status=dg.DagsterRunStatus.STARTED,
        asset_selection=tables and frozenset(map(key, tables)),
    )


def test_touched_file_is_read_by_one_tick_only(tmp_path, monkeypatch):
    deployment = deploy(tmp_path, lh.bronze("raw", lh.Files("*.csv")))
    land(tmp_path, "a.csv", "id\n1\n")
    deployment.settle()
    land(tmp_path, "a.csv", "id\n1\n")
    assert deployment.settle() == []
    monkeypatch.delattr("lakehouse_assets.refresh.bronze.files.ledger.digest")
    assert deployment.settle() == []
