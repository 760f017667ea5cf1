import time
from dataclasses import dataclass
from threading import Event

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.model.sources.source import GIVE_UP
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.storage import clock
from tests.assets import two_branches
from tests.assets.two_branches import land_first_files
from tests.refresh.bronze.test_toy_source import Toy, items
from tests.tables import files_under, land, rows_of

RAW = lh.bronze("raw", lh.Files("raw/*.csv"))
LOG = lh.silver(RAW, name="log", write=lh.Append())(lambda raw: raw.select("id", "note"))


@pytest.fixture
def current(lake, tmp_path, watch):
    land_first_files(tmp_path)
    lake.refresh(two_branches)
    return watch(two_branches)


@pytest.fixture
def looks(monkeypatch):
    """The name of each table that is looked at closely."""
    names, pending_work = [], Runner.pending_work

    def counted(runner, dataset):
        try:
            return pending_work(runner, dataset)
        finally:
            names.append(dataset.name)

    monkeypatch.setattr(Runner, "pending_work", counted)
    return names


def test_a_landed_file_reaches_gold(lake, tmp_path, current):
    land(tmp_path, "sales/2.csv", "shop,amount\na,10\n")
    current.reports("gold.totals", 1)
    assert rows_of(lake, "gold.totals") == [("Oslo", 11), ("Rome", 2)]
    assert [name for name, _ in current.news] == ["bronze.raw_sales", "silver.sales", "gold.totals"]


def test_while_nothing_lands_nothing_is_read_written_or_said(tmp_path, looks, current):
    current.until(lambda: len(set(looks)) == 5)
    before, files = len(looks), files_under(tmp_path)
    time.sleep(0.5)
    assert (len(looks), files_under(tmp_path), current.news) == (before, files, [])


def test_a_broken_file_is_reported_once_stops_no_other_table_and_heals_when_deleted(
    lake, tmp_path, monkeypatch, looks, current
):
    monkeypatch.setattr("lakehouse_assets.watch.tables._FIRST_RETRY_SECONDS", 0.01)
    broken = land(tmp_path, "sales/2.csv", 'shop,amount\n"a,10\n')
    assert "sales/2.csv" in current.reports("bronze.raw_sales", 1).reason
    land(tmp_path, "shops/2.csv", "shop,city\nb,Oslo\n")
    current.reports("gold.totals", 1)
    assert rows_of(lake, "gold.totals") == [("Oslo", 3)]
    current.until(lambda: looks.count("bronze.raw_sales") > 6)
    broken.unlink()
    assert "recovered" in current.reports("bronze.raw_sales", 2).reason
    assert current.modes("bronze.raw_sales") == ["failed", "skip"]


@pytest.mark.slow
def test_a_failed_view_holds_back_its_dependants_until_its_input_is_mended(lake, watch):
    source = lake.create("crm.rows", pl.DataFrame({"n": [1]}))
    rule = lh.fail("positive", pl.col("n") > 0)
    checked = lh.silver(lh.external("crm.rows"), name="checked", expect=rule)(lambda rows: rows)
    both = lh.gold(checked, lh.external("crm.rows"), name="both")(lambda *rows: pl.concat(rows))
    watched = watch(both)
    watched.reports("gold.both", 1)
    source.append(pl.DataFrame({"n": [-1]}))
    assert watched.reports("gold.both", 2).mode == "blocked"
    assert rows_of(lake, "gold.both") == [(1,), (1,)]
    source.update(pl.col("n") < 0, {"n": pl.lit(2)})
    watched.reports("gold.both", 3)
    assert rows_of(lake, "gold.both") == [(1,), (1,), (2,), (2,)]
    assert watched.modes("silver.checked").count("failed") == 1


@pytest.mark.parametrize("start", ["", "id,no", "id,note\n1,wh", "id,note\n1,whole\n"])
@pytest.mark.parametrize("stays_open", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_half_written_file_is_loaded_once_it_is_whole(
    lake, tmp_path, watch, looks, monkeypatch, start, stays_open
):
    if start.endswith("\n") and not stays_open:
        start += "2"  # Whole lines that are closed are a file, which later grows.
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.files.settling._CUT_SECONDS", 600)
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.files.settling._PATIENCE_SECONDS", 600)
    whole, path = "id,note\n1,whole\n2,too\n", land(tmp_path, "raw/1.csv", start)
    with path.open("a") as file:
        if not stays_open:
            file.close()
        land(tmp_path, "raw/2.csv", "id,note\n3,later\n")
        watched = watch(LOG)
        watched.until(lambda: looks.count("bronze.raw") > 3)
        assert watched.news == []
        with path.open("a") as rest:
            rest.write(whole.removeprefix(start))
    watched.until(lambda: watched.modes("silver.log") and len(rows_of(lake, LOG)) == 3)
    loaded = lake.table(RAW).scan().select("_delivery", "note").sort(pl.all()).collect()
    assert loaded.rows() == [(1, "too"), (1, "whole"), (2, "later")]


@pytest.mark.slow
def test_in_time_a_log_that_stays_open_gives_its_lines_and_a_stuck_file_lets_others_pass(
    lake, tmp_path, watch, monkeypatch, caplog
):
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.files.settling._PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.files.settling._CUT_SECONDS", 0.3)
    caplog.set_level("INFO", "lakehouse_assets.progress")
    stuck, log = land(tmp_path, "raw/1.csv", "id,note\n1,ha"), tmp_path / "landing/raw/2.csv"
    land(tmp_path, "raw/3.csv", "id,note\n3,no line break")
    with stuck.open("a"), log.open("w", buffering=1) as lines:
        lines.write("id,note\n2,line\n")
        watched = watch(LOG)
        watched.until(lambda: watched.modes("silver.log") and len(rows_of(lake, LOG)) == 2)
        watched.end()
    assert rows_of(lake, LOG) == [("2", "line"), ("3", "no line break")]
    assert caplog.text.count("waiting for raw/1.csv") == 1


def test_files_that_land_on_each_others_heels_are_ordered_by_name(
    lake, tmp_path, watch, looks, monkeypatch
):
    for limit in ("_TOGETHER_SECONDS", "_PATIENCE_SECONDS"):
        monkeypatch.setattr(f"lakehouse_assets.refresh.bronze.files.settling.{limit}", 600)
    land(tmp_path, "raw/2.csv", "id\n2\n")
    with land(tmp_path, "raw/3.csv", "id\n3\n").open("a"):
        watched = watch(RAW)
        watched.until(lambda: len(looks) > 3)
        land(tmp_path, "raw/1.csv", "id\n1\n")
    watched.reports("bronze.raw", 1)
    assert lake.table(RAW).scan().sort("_delivery").collect()["id"].to_list() == ["1", "2", "3"]


def test_a_row_waits_for_the_lookup_that_landed_before_it(lake, tmp_path, watch, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.files.settling._PATIENCE_SECONDS", 600)
    joined = lh.silver(two_branches.raw_sales, two_branches.shops, name="j", write=lh.Append())(
        lambda raw, shops: raw.join(shops, on="shop", how="left").select("shop", "city")
    )
    land_first_files(tmp_path)
    lake.refresh(joined)
    with land(tmp_path, "shops/2.csv", "shop,city\nc,Bern\n").open("a"):
        land(tmp_path, "sales/2.csv", "shop,amount\nc,1\n")
        watched = watch(joined)
        watched.reports("bronze.raw_sales", 1)
    watched.reports("silver.j", 1)
    assert rows_of(lake, joined) == [("a", "Oslo"), ("b", "Rome"), ("c", "Bern")]


@pytest.mark.slow
def test_a_silent_source_holds_up_no_other_table(lake, tmp_path, watch):
    answers = Event()

    @dataclass(frozen=True, eq=False)
    class Silent(Toy):
        def news(self, cursor):
            answers.wait(120)
            return super().news(cursor)

    silent = [lh.bronze(f"silent_{n}", Silent(items(1))) for n in range(5)]
    watched = watch(*silent, LOG)
    land(tmp_path, "raw/1.csv", "id,note\n1,a\n")
    watched.reports("silver.log", 1)
    assert watched.modes("bronze.silent_0") == []
    answers.set()
    assert watched.reports("bronze.silent_0", 1).rows == 1


def test_a_refresh_that_is_stopped_leaves_no_file(lake, tmp_path, watch):
    is_reading, has_stopped = Event(), Event()

    @dataclass(frozen=True, eq=False)
    class Slow(Toy):
        def read(self, cursor, until):
            is_reading.set()
            GIVE_UP.get().wait(120)
            has_stopped.set()
            yield from super().read(cursor, until)

    watched = watch(lh.bronze("slow", Slow(items(1))))
    assert is_reading.wait(120)
    watched.end()
    assert (has_stopped.is_set(), files_under(tmp_path), watched.news) == (True, [], [])


@pytest.mark.slow
def test_a_table_with_many_dead_rows_is_purged(lake, tmp_path, watch, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.watch.watcher._UPKEEP_SECONDS", 0.05)
    raw = lh.bronze("raw", lh.Files("*.csv"), deletion_vectors=True)
    land(tmp_path, "1.csv", "id\n" + "".join(f"{n}\n" for n in range(5000)))
    lake.refresh(raw)
    lake.table(raw).delete(pl.col("_row") % 5 < 2)
    watched = watch(raw)
    watched.until(lambda: watched.news)
    [(name, done)] = watched.news
    assert (name, done.actions, len(rows_of(lake, raw))) == ("bronze.raw", ("purge",), 3000)


@pytest.mark.slow
def test_files_that_keep_landing_hold_back_a_later_name_only_for_a_while(
    lake, tmp_path, watch, monkeypatch
):
    for limit in ("_TOGETHER_SECONDS", "_PATIENCE_SECONDS"):
        monkeypatch.setattr(f"lakehouse_assets.refresh.bronze.files.settling.{limit}", 0.5)
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.files.settling._CUT_SECONDS", 600)
    land(tmp_path, "raw/a0.csv", "")
    land(tmp_path, "raw/b.csv", "id\n1\n")
    watched, numbers = watch(RAW), iter(range(1, 2000))
    watched.until(lambda: land(tmp_path, f"raw/a{next(numbers)}.csv", "") and watched.news)
    assert lake.table(RAW).scan().collect()["id"].to_list() == ["1"]


@pytest.mark.slow
def test_a_damaged_log_stops_neither_the_other_tables_nor_their_maintenance(
    lake, tmp_path, watch, monkeypatch
):
    monkeypatch.setattr("lakehouse_assets.watch.watcher._UPKEEP_SECONDS", 0.05)
    monkeypatch.setattr("lakehouse_assets.watch.upkeep._ROUTINE_SECONDS", 0.2)
    lake.create("crm.rows", pl.DataFrame({"n": [1]}))
    copy = lh.gold(lh.external("crm.rows"), name="copy")(lambda rows: rows)
    lake.refresh(copy)
    for table in ("crm/rows", "gold/copy"):
        (tmp_path / "lake" / table / "_delta_log" / f"{1:020}.json").write_text("{\n")
    watched = watch(copy, LOG)
    watched.until(lambda: any(getattr(it, "failed", False) for _, it in watched.news))
    land(tmp_path, "raw/1.csv", "id,note\n1,a\n")
    watched.reports("silver.log", 1)
    assert watched.modes("gold.copy") == ["failed"]


def test_maintenance_goes_on_after_any_error_and_ends_with_the_watch(lake, watch, monkeypatch):
    begun, has_started = [], Event()

    def maintain(table, delete):
        has_started.wait(120)
        begun.append(table.name)
        if len(begun) == 2:
            watched.stop.set()
            GIVE_UP.get().wait(120)
        raise KeyError("unforeseen")

    monkeypatch.setattr("lakehouse_assets.watch.watcher._UPKEEP_SECONDS", 0.05)
    monkeypatch.setattr("lakehouse_assets.watch.upkeep._ROUTINE_SECONDS", 0)
    monkeypatch.setattr("lakehouse_assets.watch.upkeep.maintain", maintain)
    watched = watch(two_branches)
    has_started.set()
    watched.until(watched.stop.is_set)
    watched.end()
    assert [name for name, it in watched.news if getattr(it, "failed", False)] == begun
    assert len(begun) == 2


@pytest.mark.slow
def test_the_daily_vacuum_deletes_dead_files_but_not_those_that_a_failing_reader_needs(
    lake, tmp_path, watch, monkeypatch
):
    monkeypatch.setattr("lakehouse_assets.watch.watcher._UPKEEP_SECONDS", 0.05)
    monkeypatch.setattr("lakehouse_assets.watch.upkeep._ROUTINE_SECONDS", 0.2)
    source = lake.create("crm.rows", pl.DataFrame({"n": [1]}))
    copy = lh.silver(lh.external("crm.rows"), name="copy", strategy="rebuild")(lambda rows: rows)

    def feed(*rules):
        declare = lh.silver(lh.changes(copy), name="feed", write=lh.Append(), expect=rules)
        return declare(lambda rows: rows.select("n", kind="_change_type"))

    for n in (2, 3, 4):
        lake.refresh(feed() if n < 4 else copy)
        source.overwrite(pl.DataFrame({"n": [n]}))
    theirs, later = set((tmp_path / "lake/crm").rglob("*.parquet")), time.time() + 9 * 24 * 3600
    with clock.using(lambda: later):
        watched = watch(feed(lh.fail("never", pl.col("n") < 0)))
        watched.until(lambda: any("vacuum" in getattr(it, "actions", ()) for _, it in watched.news))
        watched.end()
        lake.refresh(feed())
    with pytest.raises(lh.LakehouseError):
        lake.table(copy).scan(version=0).collect()
    assert [n for n, kind in rows_of(lake, feed()) if kind == "insert"] == [1, 2, 3, 4]
    assert theirs <= set(files_under(tmp_path / "lake/crm"))
