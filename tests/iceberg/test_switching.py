"""Turning Iceberg on and off, and what it excludes."""

import sys
from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.iceberg.reading import ON, assert_same, by_iceberg, folder, published
from tests.tables import actions, bag, by_delta_rs, files_under, land

ROWS = pl.DataFrame({"id": [1, 2, 3], "n": [1, 1, 1]})
VECTORS = {"delta.enableDeletionVectors": "true"}
RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "n": pl.Int64}))


def declared(**options):
    latest = lh.silver(RAW, name="latest", write=lh.Upsert("id"), **options)
    return latest(lambda raw: raw.select("id", "n"))


def test_the_table_stays_plain_delta(lake):
    plain, table = lake.create("plain", ROWS), lake.create("t", ROWS, properties=ON)
    assert actions(table, "protocol") == actions(plain, "protocol")
    assert bag(pl.scan_delta(table.uri)) == bag(ROWS)
    assert not folder(plain).exists()


def test_a_dataset_with_deletion_vectors_is_switched_on_and_off_and_wakes_nobody(lake, tmp_path):
    def refresh(**options):
        copy = lh.gold(declared(**options), name="copy")(lambda latest: latest)
        return lake.refresh(copy)

    for number, text in enumerate(["1,1\n2,1\n3,1", "2,5"]):
        land(tmp_path, f"{number}.csv", f"id,n\n{text}\n")
        refresh()
    table = lake.table("silver.latest")
    assert any("deletionVector" in add for add in actions(table, "add"))

    assert {report.mode for report in refresh(iceberg=True).values()} == {"skip"}
    assert_same(table)
    assert bag(by_iceberg(table)) == bag([(1, 1), (2, 5), (3, 1)])
    version = table.version
    refresh(iceberg=True)
    assert table.version == version

    table.restore(1)
    assert_same(table)
    assert by_iceberg(table).height == 3

    refresh()
    assert not folder(table).parent.exists()
    land(tmp_path, "2.csv", "id,n\n3,7\n")
    assert refresh(properties=ON)["silver.latest"].mode == "incremental"
    assert_same(table)


@pytest.mark.parametrize(
    "off",
    ["SET TBLPROPERTIES ('lakehouse.iceberg' = false)", "UNSET TBLPROPERTIES (lakehouse.iceberg)"],
)
def test_sql_switches_it_by_a_property(lake, off):
    table = lake.create("t", ROWS, properties=VECTORS)
    table.delete(pl.col("id") == 2)
    with pytest.raises(lh.LakehouseError, match=r"default\.t: .* excludes deletion vectors"):
        lake.sql("ALTER TABLE t SET TBLPROPERTIES ('lakehouse.iceberg' = true)")
    lake.sql(
        "ALTER TABLE t SET TBLPROPERTIES "
        "('lakehouse.iceberg' = true, 'delta.enableDeletionVectors' = false)"
    )
    assert_same(table)
    lake.sql(f"ALTER TABLE t {off}")
    assert not folder(table).parent.exists()
    assert by_delta_rs(table).height == 2


def test_vacuum_removes_what_a_switch_off_left(lake, monkeypatch):
    table = lake.create("t", ROWS, properties=ON)
    with monkeypatch.context() as patch:
        patch.setattr("lakehouse_assets.delta.iceberg.publishing.publish", lambda _: None)
        lake.sql("ALTER TABLE t UNSET TBLPROPERTIES (lakehouse.iceberg)")
    assert published(table) == [0]
    table.vacuum(timedelta(days=7))
    assert not folder(table).parent.exists()


@pytest.mark.parametrize("options", [{"deletion_vectors": True}, {"properties": VECTORS}])
def test_asking_for_deletion_vectors_too_is_refused_when_declared(options):
    with pytest.raises(lh.LakehouseError, match=r"silver\.latest: iceberg excludes deletion"):
        declared(iceberg=True, **options)


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        (ON | VECTORS, "excludes deletion vectors"),
        (ON | {"delta.columnMapping.mode": "name"}, "excludes column mapping"),
        ({"lakehouse.iceberg": "yes"}, '"true" or "false"'),
        ({"delta.universalFormat.enabledFormats": "iceberg"}, r"set lakehouse\.iceberg to true"),
    ],
)
def test_what_it_excludes_is_refused_with_nothing_written(lake, tmp_path, properties, message):
    with pytest.raises(lh.LakehouseError, match=message):
        lake.create("t", ROWS, properties=properties)
    assert files_under(tmp_path) == []


@pytest.mark.parametrize(("nested", "name"), [({"b": 1}, "a.b"), ([{"b": 1}], "a.element.b")])
def test_a_column_that_is_named_like_a_nested_field_is_refused(lake, nested, name):
    table = lake.create("t", pl.DataFrame({"a": [nested]}), properties=ON)
    with pytest.raises(lh.LakehouseError, match=f'two fields "{name}"'):
        table.append(pl.DataFrame({name: [2]}), merge_schema=True)
    assert table.version == 0


def test_a_missing_extra_is_an_error_before_anything_is_committed(lake, tmp_path, monkeypatch):
    table = lake.create("t", ROWS, properties=ON)
    land(tmp_path, "0.csv", "id,n\n1,1\n")
    lake.refresh(RAW)
    before = files_under(tmp_path)
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    for write in (lambda: table.append(ROWS), lambda: lake.refresh(declared(iceberg=True))):
        with pytest.raises(lh.LakehouseError, match=r"lakehouse-assets\[iceberg\]"):
            write()
    assert files_under(tmp_path) == before
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('lakehouse.iceberg' = false)")
    assert table.append(ROWS) == 2
