"""Vacuum, log clean-up and DROP wait for the tables that read another, wherever those are."""

import json
import shutil
import time
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from deltalake import write_deltalake

import lakehouse_assets as lh
from lakehouse_assets.delta.vacuum.log_cleaning import clean_log
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store import LocalStore
from tests.guards.pipeline import items, raw, table
from tests.tables import files_under, land, rows_of

NOW = {"retain": timedelta(0), "force": True}
ROWS = pl.DataFrame({"id": [1], "n": [1]})


@pytest.fixture
def far(tmp_path):
    return lh.Lakehouse(tmp_path / "far", project="far")


@pytest.mark.parametrize("where", ["by name", "by uri", "another root"])
def test_vacuum_and_drop_wait_for_another_pipeline(lake, far, deliver, refused, where):
    deliver([(1, 1)], items)
    by_uri = lh.external("theirs", lake.table(items).uri)
    source = lh.external("silver.items") if where == "by name" else by_uri
    # Under another root, it may have the very name of the table that it reads.
    other, name = (far, "items") if where == "another root" else (lake, "audit")
    audit = table(name, lh.changes(source), "append")
    other.refresh(audit)
    deliver([(1, 2)], items)
    who = other.table(audit).uri if other is far else audit.name

    assert lake.maintain(items, **NOW)["silver.items"].held_by == (who,)
    assert f"{who} reads it" in refused(lake.sql, "DROP TABLE silver.items")
    other.refresh(audit)
    assert rows_of(other, audit) == [(1, 1), (1, 1), (1, 2)]

    deliver([(1, 3)], items)
    other.sql(f"DROP TABLE {audit.name}")
    assert lake.maintain(items, **NOW)["silver.items"].held_by == ()
    lake.sql("DROP TABLE silver.items")


@pytest.mark.slow
def test_the_log_of_a_created_table_is_kept_for_each_copy_of_a_consumer(lake, far, tmp_path):
    source = lake.create("s.a", ROWS)
    log = table("log", lh.external("s.a", source.uri), "append")
    far.refresh(log)
    shutil.copytree(tmp_path / "far", tmp_path / "copy")
    copy = lh.Lakehouse(tmp_path / "copy", project="far")
    copy.refresh(log)
    for _ in range(12):
        source.append(ROWS)
    far.refresh(log)

    with clock.using(lambda: time.time() + 40 * 86400):
        assert not clean_log(source._log).files
        assert copy.refresh(log)["silver.log"].rows == 13
        assert clean_log(source._log).files


def test_another_engines_table_is_not_written_to_and_not_dropped(lake, tmp_path, refused):
    write_deltalake(folder := tmp_path / "lake/s/a", ROWS)
    before = files_under(folder)

    report = lake.refresh(table("t", lh.external("s.a")))["silver.t"]

    assert (files_under(folder), report.warnings) == (before, ())
    assert "silver.t reads it" in refused(lake.sql, "DROP TABLE s.a")
    assert "silver.t reads it" in refused(lake.sql, f"DROP TABLE delta.`{folder}`")


def test_a_read_only_input_does_not_fail_a_refresh(lake, far, monkeypatch):
    source, create = lake.create("s.a", ROWS), LocalStore.create

    def read_only(store, path, data):
        if store.uri == source.uri:
            raise PermissionError("read-only file system")
        return create(store, path, data)

    monkeypatch.setattr(LocalStore, "create", read_only)
    report = far.refresh(table("t", lh.external("s.a", source.uri)))["silver.t"]

    assert report.rows == 1
    assert "not recorded on s.a" in report.warnings[0]


@pytest.mark.parametrize("is_far", [False, True])
def test_a_lookup_is_not_dropped_until_it_is_no_longer_read(lake, far, refused, is_far):
    other = far if is_far else lake
    names, first = lake.create("s.names", ROWS), other.create("s.a", ROWS)
    joined = lh.silver(
        lh.external("s.a"), lh.external("s.names", names.uri), name="t", write=lh.Append()
    )(lambda rows, names: rows.join(names.select("id"), on="id"))
    other.refresh(joined)
    names.overwrite(ROWS.with_columns(n=pl.lit(2, pl.Int64)))

    assert "reads it" in refused(lake.sql, "DROP TABLE s.names")
    assert len(names.vacuum(**NOW)) == 1
    first.append(ROWS)
    other.refresh(table("t", lh.external("s.a"), "append"))
    lake.sql("DROP TABLE s.names")


def test_a_schema_is_dropped_with_its_own_readers_but_not_under_others(lake, deliver, refused):
    deliver([(1, 1)], table("below", items))

    message = refused(lake.sql, "DROP SCHEMA bronze CASCADE")

    assert message.endswith("DROP SCHEMA bronze CASCADE FORCE.")
    lake.sql("DROP SCHEMA silver CASCADE")
    lake.refresh(items)
    lake.sql("DROP SCHEMA bronze CASCADE FORCE")
    with pytest.raises(lh.LakehouseError, match="no Delta table"):
        lake.table(raw)


def clone(source, tmp_path, prefix="{}/"):
    first = Path(source.uri, f"_delta_log/{0:020}.json")
    actions = [json.loads(line) for line in first.read_text().splitlines()]
    for add in filter(None, (action.get("add") for action in actions)):
        add["path"] = prefix.format(source.uri) + add["path"]
    (log := tmp_path / "lake/s/clone/_delta_log").mkdir(parents=True)
    (log / first.name).write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("prefix", ["file://{}/", "file:{}/", "{}/", "../a/"])
def test_a_shallow_clone_holds_back_a_drop(lake, tmp_path, refused, prefix):
    source = lake.create("s.a", ROWS)
    lake.create("s.ab", ROWS)
    clone(source, tmp_path, prefix)

    assert "s.clone shares its files" in refused(lake.sql, "DROP TABLE s.a")
    lake.sql("DROP TABLE s.ab; DROP TABLE s.a FORCE")


def test_a_vacuum_spares_only_the_files_of_a_shallow_clone(lake, tmp_path, caplog):
    source = lake.create("s.a", ROWS)
    clone(source, tmp_path)
    for n in (2, 3):
        source.overwrite(ROWS.with_columns(n=pl.lit(n, pl.Int64)))
    assert len(source.vacuum(**NOW)) == 1
    assert "s.clone is a shallow clone" in caplog.text
    assert rows_of(lake, "s.clone") == [(1, 1)]
    lake.sql("DROP TABLE s.clone")
    assert len(source.vacuum(**NOW)) == 1


def test_an_erasure_waits_for_a_shallow_clone_unless_forced(lake, tmp_path):
    land(tmp_path, "1.csv", "id,n\n1,1\n2,2")
    rows = lh.bronze("rows", lh.Files("*.csv"))
    lake.refresh(rows)
    clone(lake.table(rows), tmp_path)
    with pytest.raises(lh.LakehouseError, match=r"s\.clone is a shallow clone"):
        lake.erase(rows, where=pl.col("id") == "1")
    assert len(rows_of(lake, "s.clone")) == 2
    lake.erase(rows, where=pl.col("id") == "1", force=True)
    files = Path(lake.table(rows).uri).glob("*.parquet")
    assert [pl.read_parquet(file)["id"].to_list() for file in files] == [["2"]]
