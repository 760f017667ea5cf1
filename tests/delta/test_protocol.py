"""Corners of the Delta protocol, on logs as other writers leave them."""

import json
from datetime import date, datetime
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import actions, rows_of


def commit(table, *entries):
    path = Path(table.uri, "_delta_log", f"{table.version + 1:020}.json")
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def redefined(table, *, fields=None, properties=None):
    (metadata,) = actions(table, "metaData", 0)
    metadata["configuration"] |= properties or {}
    if fields:
        metadata["schemaString"] = json.dumps({"type": "struct", "fields": fields})
    return {"metaData": metadata}


def field(name, kind, **marks):
    return {"name": name, "type": kind, "nullable": True, "metadata": marks}


def needing(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def widened(table, old, new):
    marks = {"delta.typeChanges": [{"fromType": old, "toType": new}]}
    commit(table, needing("typeWidening"), redefined(table, fields=[field("n", new, **marks)]))


def test_mapping_property_without_its_feature_hides_no_stored_column(lake):
    table = lake.create("t", pl.DataFrame({"id": [1]}))
    commit(table, redefined(table, properties={"delta.columnMapping.mode": "name"}))
    table.append(pl.DataFrame({"id": [2], "n": [3]}), merge_schema=True)
    assert rows_of(lake, "t") == [(1, None), (2, 3)]
    with pytest.raises(lh.LakehouseError, match="without column mapping"):
        lake.sql("ALTER TABLE t RENAME COLUMN id TO key")
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    lake.sql("ALTER TABLE t RENAME COLUMN id TO key")
    assert rows_of(lake, "t") == [(1, None), (2, 3)]


@pytest.mark.parametrize("new", ["string", "double", "integer", "decimal(19,0)", "decimal(20,1)"])
def test_type_change_that_the_protocol_does_not_list_is_refused(lake, new):
    table = lake.create("t", pl.DataFrame({"n": [2**53 + 1]}))
    widened(table, "long", new)
    with pytest.raises(lh.LakehouseError, match='"n" was changed from long to'):
        table.scan()


@pytest.mark.parametrize(("updated", "changes"), [("0", 0), ("1", 2), (None, 2)])
def test_merge_by_spark_that_only_copies_a_file_is_no_change(lake, updated, changes):
    table = lake.create("t", pl.DataFrame({"id": [1]}))
    (added,) = actions(table, "add")
    Path(table.uri, "copy.parquet").write_bytes(Path(table.uri, added["path"]).read_bytes())
    metrics = {"numTargetRowsInserted": "0", "numTargetRowsDeleted": "0"}
    metrics |= {"numTargetRowsUpdated": updated} if updated else {}
    info = {"commitInfo": {"operation": "MERGE", "operationMetrics": metrics}}
    commit(table, info, {"remove": added}, {"add": added | {"path": "copy.parquet"}})
    assert table.changes(1).collect().height == changes
    assert rows_of(lake, "t") == [(1,)]


def test_void_inside_a_column_is_read_but_not_written(lake):
    table = lake.create("t", pl.DataFrame({"id": [1]}))
    voids = {"type": "array", "elementType": "void", "containsNull": True}
    commit(table, redefined(table, fields=[field("id", "long"), field("v", voids)]))
    with pytest.raises(lh.LakehouseError, match='"v" has the type void'):
        table.append(pl.DataFrame({"id": [2]}))
    assert rows_of(lake, "t") == [(1, None)]


def test_variant_features_stop_nothing_where_no_column_is_a_variant(lake):
    table = lake.create("t", pl.DataFrame({"id": [1]}))
    commit(table, needing("variantType", "variantShredding"))
    table.append(pl.DataFrame({"id": [2]}))
    assert rows_of(lake, "t") == [(1,), (2,)]


def test_binary_partition_value_must_be_text(lake):
    table = lake.create("t", {"id": pl.Int64, "p": pl.String}, partition_by=["p"])
    commit(table, redefined(table, fields=[field("id", "long"), field("p", "binary")]))
    table.append(pl.DataFrame({"id": [1], "p": [b"\x01a"]}))
    with pytest.raises(lh.LakehouseError, match='"p" holds bytes that are not UTF-8'):
        table.append(pl.DataFrame({"id": [2], "p": [b"\xff"]}))
    assert rows_of(lake, "t") == [(1, b"\x01a")]


@pytest.mark.parametrize("value", [True, date(2026, 1, 1), datetime(2026, 1, 1), 7])
def test_partition_value_that_is_not_of_its_type_is_an_error(lake, value):
    table = lake.create("t", pl.DataFrame({"id": [1], "p": [value]}), partition_by=["p"])
    commit(table, {"add": actions(table, "add")[0] | {"partitionValues": {"p": "yes"}}})
    with pytest.raises(lh.LakehouseError, match="partition value that cannot be read"):
        table.scan().collect()


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([3_000_000]).cast(pl.Date),
        pl.Series([2**31 - 1]).cast(pl.Date),
        pl.Series([-62_135_596_800_000_001]).cast(pl.Datetime("us", "Asia/Karachi")),
    ],
)
def test_partition_value_beyond_four_digit_years_is_refused(lake, values):
    with pytest.raises(lh.LakehouseError, match='"p" holds a value outside the years'):
        lake.create("t", pl.DataFrame({"id": [1], "p": values}), partition_by=["p"])
