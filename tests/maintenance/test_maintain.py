import json
import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log_truncation import truncate_log
from tests.maintenance.looking import NOW, before_first, live, numbered, on_disk
from tests.tables import bag, by_delta_rs, files_under, land, rows_of, vacuum_all

raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "n": pl.Int64}))


@lh.silver(raw, write=lh.Upsert(keys=["id"], delete_when=pl.col("n") < 0))
def items(raw):
    return raw.select("id", "n")


@lh.gold(items)
def total(items):
    return items.select(pl.col("n").sum())


@lh.gold(items)
def doubled(items):
    return items.with_columns(pl.col("n") * 2)


@pytest.fixture
def deliver(lake, tmp_path):
    """Land a file of (id, n) rows, and refresh the datasets."""

    def deliver(rows, *datasets):
        name = f"{len(files_under(tmp_path / 'landing')):03}.csv"
        land(tmp_path, name, "id,n\n" + "".join(f"{key},{n}\n" for key, n in rows))
        return lake.refresh(*datasets)

    return deliver


def modes(reports):
    return {report.mode for report in reports.values()}


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in files_under(folder)}


def oldest_commit(table):
    return table.history()["version"].min()


def test_each_table_gets_what_it_needs_and_nobody_is_woken(lake, tmp_path, deliver):
    for number in range(9):
        deliver([(number, 1)], total)
    before = contents(tmp_path)
    planned = lake.maintain(total, dry_run=True)
    assert contents(tmp_path) == before

    reports = lake.maintain(total)

    expected = {"bronze.raw": ("compact",), "silver.items": ("compact",), "gold.total": ()}
    for each in (planned, reports):
        assert {name: report.actions for name, report in each.items()} == expected
    assert (reports["bronze.raw"].files_before, reports["bronze.raw"].files_after) == (9, 1)
    assert reports["bronze.raw"].reason.startswith("9 small files")
    assert reports["gold.total"].reason == "It is healthy."
    assert by_delta_rs(lake.table(raw))["_delivery"].to_list() == list(range(1, 10))
    before = contents(tmp_path)
    assert modes(lake.refresh(total)) == {"skip"}
    assert not any(report.actions for report in lake.maintain(total).values())
    assert contents(tmp_path) == before


def test_a_file_that_dwarfs_the_small_ones_is_not_copied_with_them(lake, deliver):
    deliver([(number, number**3) for number in range(40_000)], raw)
    (large,) = on_disk(lake.table(raw))
    for number in range(8):
        deliver([(number, 1)], raw)

    assert lake.maintain(raw)["bronze.raw"].files_after == 2

    assert large in live(lake.table(raw))["path"]


def test_dead_rows_are_purged_and_new_rows_clustered_but_no_external_table_is_touched(lake):
    source = lake.create("source", numbered(range(30)))
    plain, clustered = (
        lh.silver(lh.external("source"), name=name, cluster_by=by)(lambda rows: rows)
        for name, by in (("plain", ()), ("clustered", "id"))
    )
    unbuilt = lh.gold(plain, name="unbuilt")(lambda rows: rows)
    lake.refresh(plain, clustered)
    for dead, actions in ((2, ()), (3, ("purge",))):
        source.delete(pl.col("id") < dead)
        lake.refresh(plain, strategy="incremental")
        assert lake.maintain(plain)["silver.plain"].actions == actions
    before = contents(source.uri)

    reports = lake.maintain(unbuilt, clustered, **NOW)

    assert reports["silver.clustered"].actions[0] == "cluster"
    assert reports["gold.unbuilt"].reason == "It has not been built yet."
    assert "default.source" not in reports
    assert contents(source.uri) == before


@pytest.mark.parametrize("outside", [False, True], ids=["ours", "outside"])
def test_a_consumer_30_days_behind_catches_up_unless_an_outsider_vacuums(
    lake, deliver, wait, outside
):
    wait(days=-41)  # delta-rs goes by the real clock.
    deliver([(1, 1), (2, 1)], doubled)
    for number in range(11):
        deliver([(1, number + 2), (number + 3, 0)], items)
    wait(days=32)
    lake.maintain(items)
    wait(days=8)

    report = lake.maintain(items, **NOW)["silver.items"]

    assert report.held_by == ("gold.doubled",)
    assert "gold.doubled has not read version 1, 40 days old" in report.reason
    lake.verify(doubled)
    if outside:
        vacuum_all(lake.table(items))
    caught_up = lake.refresh(doubled, strategy="incremental")["gold.doubled"]
    assert caught_up.mode == ("rebuild" if outside else "incremental")
    assert ("History is lost from silver.items" in caught_up.reason) == outside
    assert bag(lake.table(doubled).scan()) == bag(doubled(by_delta_rs(lake.table(items))))


def test_an_abandoned_consumer_holds_nothing_past_the_maximum_lag(lake, tmp_path, deliver, wait):
    deliver([(1, 1)], doubled)
    deliver([(1, 2)], items)
    wait(days=21)
    assert lake.maintain(items)["silver.items"].held_by == ("gold.doubled",)

    strict = lh.Lakehouse(tmp_path / "lake", retention=lh.Retention(max_lag="20 days"))
    report = strict.maintain(items)["silver.items"]

    assert (report.actions, report.held_by) == (("vacuum",), ())
    assert "past the maximum lag of 20 days" in report.reason
    assert lake.refresh(doubled)["gold.doubled"].mode == "rebuild"
    assert rows_of(lake, doubled) == [(1, 4)]


def test_a_restored_or_unrecorded_consumer_is_honoured_where_it_really_stands(
    lake, deliver, caplog
):
    @lh.gold(items, write=lh.Append())
    def seen(items):
        return items

    for number in range(3):
        deliver([(1, number)], seen)
    lake.table(seen).restore(0)

    lake.table(items).vacuum(**NOW)
    assert "gold.seen has not read version 1" in caplog.text
    shutil.rmtree(Path(lake.table(items).uri, "_lakehouse/consumers"))
    assert lake.maintain(seen, **NOW)["silver.items"].held_by == ("gold.seen",)

    assert lake.refresh(seen)["gold.seen"].mode == "incremental"
    assert rows_of(lake, seen) == [(1, 0), (1, 2)]


def test_compactions_hold_nothing_back_and_cost_no_consumer_its_place(lake, deliver, wait):
    @lh.gold(items, write=lh.Append())
    def seen(items):
        return items

    for number in range(8):
        deliver([(number, 1)], doubled, seen)
    table = lake.table(items)
    table.optimize()
    for _ in range(2):
        for _ in range(10):
            deliver([(0, 1)], items)
        wait(days=32)
        reports = lake.maintain(doubled, seen)
        assert not any(report.held_by for report in reports.values())

    assert (oldest_commit(table), len(on_disk(table))) == (20, 1)
    assert modes(lake.refresh(doubled, seen)) == {"skip"}
    deliver([(0, 5)], items)
    lake.maintain(items, **NOW)
    lake.verify(doubled)
    reports = lake.refresh(doubled, seen, strategy="incremental")
    assert [reports[name].mode for name in ("gold.doubled", "gold.seen")] == ["incremental"] * 2
    assert rows_of(lake, seen) == sorted([(0, 5), *((number, 1) for number in range(8))])


def test_changes_that_cancel_out_or_go_unused_hold_nothing_back(lake, deliver):
    seen = lh.gold(items, name="seen", write=lh.Append())(lambda items: items)
    copy = lh.silver(raw, name="copy", write=lh.Append())(lambda raw: raw.select("id"))
    ignoring = lh.gold(items, raw, name="ignoring")(lambda items, raw: items)
    consumers = (doubled, seen, copy, ignoring)
    deliver([(1, 1)], *consumers)
    deliver([(2, 1)], items)
    deliver([(2, -1)], items)
    lake.refresh(*consumers)
    deliver([(3, 1)], raw)
    lake.table(raw).delete(pl.col("id") == 3)
    lake.refresh(*consumers)
    deliver([(1, 1)], *consumers)

    reports = lake.maintain(*consumers, **NOW)

    assert not any(report.held_by for report in reports.values())
    assert rows_of(lake, seen) == rows_of(lake, ignoring) == [(1, 1)]
    assert rows_of(lake, copy) == [(1,), (1,), (2,), (2,)]


@pytest.mark.parametrize("by", ["us", "delta-rs"])
def test_a_compacted_view_is_not_rebuilt_once_its_log_is_cleaned(lake, wait, by):
    source = lake.create("source", numbered([0]))
    view = lh.gold(
        lh.external("source"), name="view", properties={"delta.checkpointInterval": "1"}
    )(lambda rows: rows)
    for number in (1, 2, 3):
        source.append(numbered([number]))
        lake.refresh(view, strategy="incremental")
    table = lake.table(view)
    table.optimize() if by == "us" else DeltaTable(table.uri).optimize.compact()
    table.append(numbered([]), idempotency_key=("other", 1))
    wait(days=32)

    assert "clean_log" in lake.maintain(view)["gold.view"].actions

    assert oldest_commit(table) == (3 if by == "us" else 2)
    assert lake.refresh(view)["gold.view"].mode == "skip"
    assert bag(by_delta_rs(table)) == bag(source.scan())


@pytest.mark.parametrize("key", [0, 9], ids=["same file", "other files"])
def test_a_refresh_commits_beside_a_compaction(lake, deliver, monkeypatch, key):
    for number in range(2):
        deliver([(number, 1), (number + 2, 1)], items)
    table = lake.table(items)
    before_first(monkeypatch, "create", "items/_delta_log", table.optimize)

    deliver([(key, 7)], total)

    assert table.history()["operation"].to_list()[:2] == ["REFRESH", "OPTIMIZE"]
    assert dict(by_delta_rs(table).rows()) == {0: 1, 1: 1, 2: 1, 3: 1, key: 7}
    assert modes(lake.refresh(total)) == {"skip"}
    table.restore(2)
    assert lake.refresh(items)["silver.items"].rows_added == 1


def test_a_compaction_beside_a_refresh_does_not_take_its_cursor_back(lake, deliver, monkeypatch):
    for number in range(2):
        deliver([(number, 1)], raw)
    before_first(monkeypatch, "create", "_delta_log", lambda: deliver([(2, 1)], raw))

    assert lake.table(raw).optimize() == 3

    assert modes(lake.refresh(raw)) == {"skip"}
    assert sorted(by_delta_rs(lake.table(raw))["id"]) == [0, 1, 2]


def test_helper_state_lives_as_long_as_its_versions(lake, deliver, wait):
    for number in range(3):
        deliver([(number, 1)], raw)
    table = lake.table(raw)
    wait(days=8)
    lake.maintain(raw)
    table.restore(0)
    lake.maintain(raw, **NOW)
    lake.refresh(raw)
    assert table.scan().sort("id").collect()["_delivery"].to_list() == [1, 2, 3]

    lake.maintain(raw, **NOW)

    helpers = [path.parent.name for path in sorted(Path(table.uri).glob("_lakehouse/*/*"))]
    assert helpers == ["parts", "state"]
    with pytest.raises(lh.LakehouseError, match="helper state of version 0 was vacuumed"):
        table.restore(0)
    assert modes(lake.refresh(raw)) == {"skip"}


def test_the_state_that_an_outsiders_restore_revived_is_kept(lake, deliver):
    for number in range(3):
        deliver([(number, 1)], raw)
    table = lake.table(raw)
    DeltaTable(table.uri).restore(0)

    lake.maintain(raw, **NOW)

    assert lake.refresh(raw)["bronze.raw"].rows_added == 2


def test_an_outsiders_restore_to_vacuumed_state_is_an_error_with_a_way_out(lake, deliver):
    for number in range(3):
        deliver([(number, 1)], raw)
    lake.maintain(raw, **NOW)
    DeltaTable(lake.table(raw).uri).restore(0)

    with pytest.raises(lh.RefreshError, match="Restore version 2 or a later one"):
        lake.refresh(raw)

    lake.table(raw).restore(2)
    assert (modes(lake.refresh(raw)), len(rows_of(lake, raw))) == ({"skip"}, 3)


def test_a_quarantine_is_maintained_with_its_table(lake, deliver):
    @lh.silver(raw, write=lh.Append(), expect=lh.quarantine("positive", pl.col("n") > 0))
    def checked(raw):
        return raw.select("id", "n")

    for number in range(8):
        deliver([(number, 0)], checked)

    report = lake.maintain(checked, **NOW)["silver.checked_quarantine"]

    assert (report.actions, report.files_after) == (("compact", "vacuum"), 1)
    deliver([(8, 0)], checked)
    assert sorted(by_delta_rs(lake.table("silver.checked_quarantine"))["id"]) == [*range(9)]


def test_a_compacted_quarantine_follows_a_restore_inside_the_retention(lake, deliver, wait):
    @lh.silver(raw, write=lh.Append(), expect=lh.quarantine("positive", pl.col("n") > 0))
    def checked(raw):
        return raw.select("id", "n")

    for number in range(9):
        deliver([(number, 0)], checked)
    lake.maintain(checked)
    good = lake.table(checked).version
    wait(days=10)
    deliver([(9, 0)], checked)
    lake.maintain(checked)

    lake.table(checked).restore(good)
    lake.refresh(checked)

    assert sorted(by_delta_rs(lake.table("silver.checked_quarantine"))["id"]) == [*range(10)]


def test_a_torn_checkpoint_never_becomes_the_start_of_the_log(lake, deliver, wait):
    often = lh.bronze("raw", raw.source, properties={"delta.checkpointInterval": "2"})
    for number in range(6):
        deliver([(number, 1)], often)
    table = lake.table(often)
    Path(table.uri, f"_delta_log/{4:020}.checkpoint.parquet").write_bytes(b"PAR1")
    wait(days=32)

    lake.maintain(often)

    assert (oldest_commit(table), len(rows_of(lake, often))) == (2, 6)


def test_a_declared_retention_counts_before_a_refresh_has_stored_it(lake, tmp_path, deliver, wait):
    for number in range(2):
        deliver([(1, number)], items)
    wait(days=8)
    longer = lh.Retention(overrides={"silver": {"files": "9 days"}})
    assert (
        lh.Lakehouse(tmp_path / "lake", retention=longer).maintain(items)["silver.items"].actions
        == ()
    )
    assert lake.maintain(items)["silver.items"].actions == ("vacuum",)


@pytest.mark.parametrize("given", ["declared", "passed"])
def test_the_log_lasts_as_long_as_the_files_unless_its_retention_is_stated(
    lake, tmp_path, deliver, wait, given
):
    def maintained(**retention):
        if given == "declared":
            retention["files"] = "60 days"
        kept = lh.Lakehouse(tmp_path / "lake", retention=lh.Retention(**retention))
        kept.maintain(raw, retain=timedelta(days=60) if given == "passed" else None)
        return oldest_commit(lake.table(raw))

    for number in range(11):
        deliver([(number, 1)], raw)
    wait(days=40)

    assert maintained() == 0
    assert lake.table(raw).scan(3).collect().height == 4
    assert maintained(log="30 days") == 10


def test_a_wrong_retention_changes_nothing_and_a_broken_table_stops_no_other(
    lake, tmp_path, deliver
):
    for number in range(2):
        deliver([(1, number)], items)
    before = contents(tmp_path)
    for retain in (timedelta(days=6), timedelta(days=-8), "7 days"):
        with pytest.raises(lh.LakehouseError, match=r"below 7 days|Pass a timedelta"):
            lake.maintain(items, retain=retain)
    assert contents(tmp_path) == before

    (tmp_path / f"lake/bronze/raw/_delta_log/{1:020}.json").write_text("{")
    with pytest.raises(lh.LakehouseError, match=r"bronze\.raw: .* not valid JSON") as raised:
        lake.maintain(items, **NOW)
    assert raised.value.reports["silver.items"].actions == ("vacuum",)


def test_a_truncated_log_quotes_no_deleted_value_and_everyone_carries_on(lake, tmp_path, deliver):
    secret = 987654321
    deliver([(1, secret), (2, 1)], doubled)
    deliver([(1, -1)], items)
    table, log = lake.table(items), Catalog(str(tmp_path / "lake")).named(items.name)
    assert [hold.who for hold in truncate_log(log).holds] == ["gold.doubled"]
    lake.refresh(doubled)

    table.purge()
    table.vacuum(**NOW)
    truncate_log(log)

    for path in files_under(table.uri):
        text = (
            json.dumps(pl.read_parquet(path).rows(), default=str)
            if path.suffix == ".parquet"
            else path.read_text()
        )
        assert str(secret) not in text, path
    assert (table.history().height, by_delta_rs(table).rows(), live(table).height) == (
        1,
        [(2, 1)],
        1,
    )
    assert modes(lake.refresh(doubled)) == {"skip"}
    deliver([(3, 1)], items)
    assert modes(lake.refresh(doubled, strategy="incremental")) == {"skip", "incremental"}


def test_a_write_to_a_version_that_clean_up_just_freed_is_not_taken_for_done(
    lake, tmp_path, monkeypatch
):
    table = lake.create("t", numbered([0]))

    def overtake():
        table.append(numbered([1]))
        truncate_log(Catalog(str(tmp_path / "lake")).named("t"))

    before_first(monkeypatch, "create", "_delta_log", overtake)
    with pytest.raises(lh.LakehouseError, match="cleaned up past version 1"):
        table.append(numbered([2]))
    assert (table.history().height, sorted(by_delta_rs(table)["id"])) == (1, [0, 1])
