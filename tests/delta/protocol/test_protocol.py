"""Corners of the Delta protocol, on logs as other writers leave them."""

import json
import os
from datetime import date, datetime, timedelta
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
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


def test_recorded_change_between_kinds_of_text_is_read(lake):
    table = lake.create("t", pl.DataFrame({"n": ["a"]}))
    widened(table, "varchar(5)", "string")
    assert rows_of(lake, "t") == [("a",)]


def test_table_that_began_with_no_schema_is_read_once_it_has_one(lake):
    table = lake.create("t", {"id": pl.Int64})
    later, first = redefined(table), Path(table.uri, "_delta_log", f"{0:020}.json")
    entries = [json.loads(line) for line in first.read_text().splitlines()]
    next(it["metaData"] for it in entries if "metaData" in it).pop("schemaString")
    first.write_text("\n".join(map(json.dumps, entries)))
    with pytest.raises(lh.LakehouseError, match="has no schema"):
        table.scan()
    commit(table, later)
    table.append(pl.DataFrame({"id": [1]}))
    assert rows_of(lake, "t") == [(1,)]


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
        pl.Series([-62_135_596_800_000_000]).cast(pl.Datetime("us", "America/New_York")),
        pl.Series([253_402_300_799_000_000]).cast(pl.Datetime("us", "Asia/Tokyo")),
        pl.Series([2**63 - 1]).cast(pl.Datetime("us", "Asia/Tokyo")),
    ],
)
def test_partition_value_beyond_four_digit_years_is_refused(lake, values):
    with pytest.raises(lh.LakehouseError, match='"p" holds a value outside the years'):
        lake.create("t", pl.DataFrame({"id": [1], "p": values}), partition_by=["p"])


def test_changes_are_read_across_a_widened_column(lake):
    table = lake.create("t", pl.DataFrame({"n": [2**53 + 1]}))
    widened(table, "long", "decimal(22,2)")
    assert table.changes(0).collect()["n"].to_list() == [2**53 + 1]


def test_changes_are_not_read_across_the_end_of_column_mapping(lake):
    mode = "delta.columnMapping.mode"
    table = lake.create("t", pl.DataFrame({"id": [1]}), properties={mode: "name"})
    unmapped = redefined(table, fields=[field("id", "long")], properties={mode: "none"})
    commit(table, unmapped, {"remove": actions(table, "add")[0]})
    with pytest.raises(lh.LakehouseError, match="column mapping was turned off"):
        table.changes(1)


def test_void_column_is_in_no_data_file(lake):
    table = lake.create("t", pl.DataFrame({"id": [1]}))
    commit(table, redefined(table, fields=[field("id", "long"), field("v", "void")]))
    table.append(pl.DataFrame({"id": [2]}))
    assert pl.read_parquet(Path(table.uri, actions(table, "add")[0]["path"])).columns == ["id"]
    table.optimize()
    assert rows_of(lake, "t") == [(1, None), (2, None)]


def test_no_checksum_of_hadoop_outlives_the_file_that_it_describes(lake):
    table = lake.create("t", pl.DataFrame({"id": [1]}), properties={"delta.checkpointInterval": 1})
    names = "_delta_log/._last_checkpoint.crc", f".{actions(table, 'add')[0]['path']}.crc"
    for name in names:
        Path(table.uri, name).write_bytes(b"crc")
    table.overwrite(pl.DataFrame({"id": [2]}))
    table.vacuum(timedelta(0), force=True)
    assert not list(Path(table.uri).rglob(".*.crc"))


def test_copy_travels_by_time_from_when_commits_had_timestamps(lake):
    switch = "delta.enableInCommitTimestamps"
    table = lake.create("t", pl.DataFrame({"id": [0]}), properties={switch: "false"})
    for number in (1, 2, 3):
        table.append(pl.DataFrame({"id": [number]}))
    lake.sql(f"ALTER TABLE t SET TBLPROPERTIES ('{switch}' = 'true')")
    enabled = table.history()["timestamp"][0]
    for path in Path(table.uri, "_delta_log").glob("*.json"):
        os.utime(path, (enabled.timestamp() + 60,) * 2)
    assert table.scan(timestamp=enabled).collect().height == 4


@pytest.mark.parametrize("rows", [0, 2, 9])
def test_head_of_a_file_that_polars_cannot_read_alone_has_that_many_rows(lake, rows):
    frame = pl.DataFrame({"id": range(5), "list": [[1]] * 5})
    table = lake.create("t", frame, properties={"delta.columnMapping.mode": "name"})
    assert table.scan().head(rows).collect().equals(frame.head(rows))
    odd = pl.col("id") % 2 == 1
    assert table.scan().head(rows).filter(odd).collect().equals(frame.head(rows).filter(odd))
    assert table.scan().filter(odd).head(rows).collect().equals(frame.filter(odd).head(rows))


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_parquet_states_no_bounds_that_leave_nan_out(lake, mapping):
    rows = pl.DataFrame({"id": [1, 2], "x": [1.0, float("nan")]}).with_columns(s=pl.struct("x"))
    table = lake.create("t", rows, properties={"delta.columnMapping.mode": mapping})
    group = pq.read_metadata(Path(table.uri, actions(table, "add")[0]["path"])).row_group(0)
    assert [group.column(number).is_stats_set for number in range(3)] == [True, False, False]
    assert table.scan().filter(pl.col("x") > 5).collect()["id"].to_list() == [2]


def test_restored_file_with_a_vector_states_its_rows_though_the_checkpoint_did_not(lake):
    properties = {"delta.enableDeletionVectors": "true", "delta.checkpointInterval": "1"}
    table = lake.create("t", pl.DataFrame({"id": [1, 2, 3]}), properties=properties)
    table.delete(pl.col("id") == 1)
    path = Path(table.uri, "_delta_log", f"{1:020}.checkpoint.parquet")
    stored = pq.read_table(path)
    entries = stored.to_pylist()
    for entry in (it for it in entries if it["add"]):
        entry["add"]["stats"] = None
    pq.write_table(stored.from_pylist(entries, stored.schema), path)
    table.delete(pl.col("id") == 2)

    table.restore(1)

    (added,) = actions(table, "add", 3)
    assert added["deletionVector"]["cardinality"] == 1
    assert json.loads(added["stats"])["numRecords"] == 3
    assert rows_of(lake, "t") == [(2,), (3,)]
