import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.maintenance.looking import (
    NOW,
    VECTORS,
    before_first,
    commit_by_hand,
    live,
    numbered,
    on_disk,
)
from tests.tables import actions, bag, by_delta_rs, expire_log, files_under


def changed_daily(lake, wait, **options):
    table = lake.create("t", numbered(range(6)), properties=VECTORS, **options)
    for day in range(1, 13):
        wait(days=1)
        if day % 4 == 0:
            table.optimize()
        elif day % 4 == 1:
            table.append(numbered([day + 10]))
        else:
            table.update(pl.col("id") == day % 6, set={"n": day})
    return table


@pytest.mark.parametrize("options", [{}, {"cluster_by": "id"}], ids=["plain", "clustered"])
def test_every_version_inside_the_retention_reads_and_no_other_file_is_left(lake, wait, options):
    table = changed_daily(lake, wait, **options)
    wait(hours=1)  # Version 5 was the latest 168 hours ago.

    def everything():
        theirs = pl.DataFrame(DeltaTable(table.uri).load_cdf(6).read_all())
        scans = [(bag(table.scan(at)), bag(by_delta_rs(table, at))) for at in range(5, 13)]
        return scans, bag(table.changes(6)), bag(theirs)

    before, files = everything(), on_disk(table)
    listed = table.vacuum(dry_run=True)
    assert on_disk(table) == files

    assert table.vacuum() == listed

    assert (everything(), on_disk(table), table.version) == (before, files - set(listed), 12)
    with pytest.raises(lh.LakehouseError, match="version 3 was vacuumed"):
        table.scan(3)
    for name in on_disk(table):
        path = Path(table.uri, name).rename(Path(table.uri, "aside"))
        with pytest.raises(lh.LakehouseError, match="vacuumed"):
            [table.changes(6), *map(table.scan, range(5, 13))]
        path.rename(Path(table.uri, name))


def test_a_file_is_aged_by_when_it_died_and_then_nothing_dead_is_left(lake, wait):
    table = lake.create("t", numbered(range(3)), properties=VECTORS)
    table.update(pl.col("id") == 1, set={"n": 1})
    wait(days=100)
    table.purge()

    assert [path.split("/")[0] for path in table.vacuum()] == ["_change_data"]
    expire_log(table)
    wait(days=6)
    assert table.vacuum() == []

    wait(days=2)
    table.vacuum()
    assert on_disk(table) == set(live(table)["path"])


def test_the_old_file_of_a_partition_with_a_space_is_really_gone(lake):
    rows = pl.DataFrame({"id": [1], "city": ["New York"], "n": [0]})
    table = lake.create("t", rows.with_columns(city=pl.lit("Oslo")), "city")
    for number in (1, 2):
        table.upsert(rows.with_columns(n=number), keys="id")
    table.overwrite(rows)

    table.vacuum(**NOW)

    assert len(on_disk(table)) == 1
    assert by_delta_rs(table).select(rows.columns).equals(rows)
    assert sorted(path.name for path in Path(table.uri).iterdir()) == [
        "_delta_log",
        "city=New%20York",
    ]


def test_leftovers_get_a_day_and_what_is_not_the_tables_stays(lake, tmp_path, wait):
    table = lake.create("t", numbered([1]), "n")
    folder, (data,) = Path(table.uri), on_disk(table)
    leftovers = [
        "n=0/part-9.parquet",
        "n=7/part-9.parquet#1",
        "deletion_vector_9.bin",
        "_change_data/n=0/cdc-9.parquet",
        "_delta_log/00000000000000000001.json#1",
        f"_delta_log/.00000000000000000001.json.{'a' * 32}.tmp",
        "_lakehouse/state/9.json",
        "_lakehouse/parts/9.parquet",
    ]
    foreign = [
        "README.txt",
        "backup/a.parquet",
        "_mine/a.parquet",
        ".git/a.parquet",
        "n=0/_x/a.parquet",
    ]
    for name in [*leftovers, *foreign, "_lakehouse/hints.json", "../../outside/a.parquet"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / data, folder / name)
    (folder / "n=1").symlink_to(tmp_path / "lake/outside")
    (folder / "link.parquet").symlink_to(tmp_path / "lake/outside/a.parquet")
    nested = lake.create(folder / "n=2", numbered([2]))

    wait(hours=23)
    assert table.vacuum(**NOW) == []
    wait(hours=2)
    assert table.vacuum() == []
    before = set(files_under(tmp_path))
    assert sorted(table.vacuum(**NOW)) == sorted(leftovers)
    assert before - set(files_under(tmp_path)) == {folder / name for name in leftovers}
    assert nested.scan().collect().height == 1


def test_paths_in_the_log_keep_a_file_however_spelt_and_lead_nowhere_outside(lake, tmp_path, wait):
    table = lake.create("t", numbered([1]))
    (add,) = actions(table, "add")
    for copy in (Path(table.uri, "own.parquet"), tmp_path / "lake/default/out.parquet"):
        shutil.copy(Path(table.uri, add["path"]), copy)
    gone = ["../out.parquet", copy.as_uri()]
    commit_by_hand(
        table,
        {"add": {**add, "path": Path(table.uri, "own.parquet").as_uri()}},
        *({"remove": {"path": path, "dataChange": True}} for path in gone),
    )
    wait(days=30)

    assert table.vacuum() == []
    assert copy.exists()


def test_a_forced_vacuum_spares_the_files_of_a_write_in_flight(lake, monkeypatch):
    table = lake.create("t", numbered(range(3)), properties=VECTORS)
    pending = before_first(monkeypatch, "create", "_delta_log", lambda: table.vacuum(**NOW))

    table.update(pl.col("id") == 1, set={"n": 1})

    assert not pending
    assert bag(by_delta_rs(table)) == bag([(0, 0), (1, 1), (2, 0)])
    assert table.changes(1).collect().height == 2


@pytest.fixture
def overwritten(lake):
    table = lake.create("t", numbered([1]))
    table.overwrite(numbered([2]))
    return table


def test_a_vacuum_spares_the_files_of_a_restore_in_flight(overwritten, monkeypatch, caplog):
    before_first(monkeypatch, "create", "_delta_log", lambda: overwritten.vacuum(**NOW))
    overwritten.restore(0)
    assert "A restore to version 0 is under way" in caplog.text
    assert by_delta_rs(overwritten)["id"].to_list() == [1]


def test_a_vacuum_spares_the_files_of_a_restore_since_it_decided(overwritten, monkeypatch):
    before_first(monkeypatch, "write", "claims/vacuum", lambda: overwritten.restore(0))
    assert overwritten.vacuum(**NOW) == []
    assert by_delta_rs(overwritten)["id"].to_list() == [1]


def test_a_restore_is_refused_while_a_vacuum_deletes_its_files(overwritten, monkeypatch):
    def restore():
        with pytest.raises(lh.ConflictError, match="a vacuum is removing the versions before 1"):
            overwritten.restore(0)

    pending = before_first(monkeypatch, "delete", ".parquet", restore)
    overwritten.vacuum(**NOW)
    assert (pending, by_delta_rs(overwritten)["id"].to_list()) == ([], [2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retain": timedelta(hours=167)}, "below 7 days"),
        ({"retain": timedelta(0), "dry_run": True}, "below 7 days"),
        ({"retain": timedelta(hours=-1), "force": True}, "not negative"),
        ({"retain": 168}, "Pass a timedelta"),
    ],
)
def test_a_wrong_retention_removes_nothing(overwritten, wait, options, message):
    wait(days=30)
    with pytest.raises(lh.LakehouseError, match=f"default.t: .*{message}"):
        overwritten.vacuum(**options)
    assert len(on_disk(overwritten)) == 2


def test_the_tables_own_retention_is_read_as_spark_reads_it(overwritten, wait):
    def retain(text):
        (metadata,) = actions(overwritten, "metaData", 0)
        metadata["configuration"]["delta.deletedFileRetentionDuration"] = text
        commit_by_hand(overwritten, {"metaData": metadata})

    wait(days=8, hours=6)
    retain("a fortnight")
    with pytest.raises(lh.LakehouseError, match="'a fortnight', which is no length of time"):
        overwritten.vacuum()
    retain("INTERVAL 8 DAYS 12 HOURS")
    assert overwritten.vacuum() == []
    wait(hours=7)
    assert len(overwritten.vacuum()) == 1


def test_a_table_with_an_unknown_writer_feature_is_not_vacuumed(overwritten):
    (protocol,) = actions(overwritten, "protocol", 0)
    protocol["writerFeatures"].append("sidecarIndexes")
    commit_by_hand(overwritten, {"protocol": protocol})
    with pytest.raises(lh.LakehouseError, match="sidecarIndexes"):
        overwritten.vacuum(**NOW)
    assert len(on_disk(overwritten)) == 2
