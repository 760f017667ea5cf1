import re
from datetime import timedelta
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.tables import actions, bag, by_delta_rs, files_under, rows_of, vacuum_all

FEED = {"delta.enableChangeDataFeed": "true"}
VECTORS = FEED | {"delta.enableDeletionVectors": "true"}


def numbers(*ids, value=0):
    return pl.DataFrame(
        {"id": ids, "value": [value] * len(ids)}, {"id": pl.Int64, "value": pl.Int64}
    )


def test_vectors_merge_and_leave_the_data_file_alone(lake):
    table = lake.create("t", numbers(*range(10)), properties=VECTORS)
    (first,) = actions(table, "add")
    table.delete(pl.col("id") == 1)
    table.upsert(numbers(2, 20, value=5), keys=["id"])
    marked = next(add for add in actions(table, "add") if add["path"] == first["path"])
    assert marked["deletionVector"]["cardinality"] == 2
    assert '"tightBounds":false' in marked["stats"]
    assert '"numRecords":10' in marked["stats"]
    assert actions(table, "remove")[0]["deletionVector"]["cardinality"] == 1
    assert bag(table.changes(2).select("id", "value", "_change_type")) == bag(
        [(2, 0, "update_preimage"), (2, 5, "update_postimage"), (20, 5, "insert")]
    )


def test_file_whose_rows_are_all_dead_is_dropped(lake):
    table = lake.create("t", numbers(1, 2), properties=VECTORS)
    table.delete(pl.col("id") == 1)
    table.delete(pl.col("id") == 2)
    assert DeltaTable(table.uri).file_uris() == []


def test_created_table_has_neither_feed_nor_vectors_unless_asked(lake):
    table = lake.create("t", numbers(1, 2))
    table.delete(pl.col("id") == 1)
    assert DeltaTable(table.uri).protocol()[:3] == (1, 7, ["inCommitTimestamp"])
    assert pl.read_delta(table.uri).rows() == [(2, 0)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (numbers(2, 2), "the key id=\u20392\u203a occurs more than once"),
        (numbers(3, None), 'key column "id" is null'),
        (numbers(3).drop("id"), 'key column "id" is not in the rows'),
        (numbers(3).drop("value"), 'column "value" is not in the rows'),
        (numbers(3).rename({"value": "Value"}), 'Rename it to "value"'),
        (
            numbers(3).with_columns(coupon=1),
            'column "coupon" is not in the table. Pass merge_schema',
        ),
    ],
)
def test_bad_upsert_names_its_cause_and_writes_nothing(lake, rows, message):
    table = lake.create("sales.t", numbers(1))
    before = files_under(table.uri)
    with pytest.raises(lh.LakehouseError, match=rf"^sales\.t: .*{re.escape(message)}"):
        table.upsert(rows, keys=["id"])
    assert files_under(table.uri) == before


def test_write_that_fails_halfway_leaves_no_file(lake):
    table = lake.create("t", {"id": pl.Int32}, properties={"delta.targetFileSize": "1000"})
    before = files_under(table.uri)
    parts = [pl.LazyFrame({"id": range(5000)}), pl.LazyFrame({"id": [2**40]})]
    with pytest.raises(lh.LakehouseError, match=r'column "id" holds .1099511627776'):
        table.append(pl.concat(parts))
    assert files_under(table.uri) == before


def test_writes_that_change_nothing_make_no_commit(lake):
    table = lake.create("t", numbers(1), properties=VECTORS)
    assert table.upsert(numbers(1), keys=["id"]) == 0
    assert table.update(pl.col("id") == 1, set={"value": 0}) == 0
    assert table.delete(pl.col("id") == 9) == 0
    assert table.append(numbers()) == 0
    assert table.overwrite(numbers(1)) == 0
    assert table.overwrite(numbers(1), where=pl.col("id") == 1) == 0
    next(Path(table.uri).glob("*.parquet")).unlink()
    assert table.upsert(numbers(), keys=["id"]) == 0


@pytest.mark.parametrize("where", [None, pl.col("id") > 0])
def test_overwrite_shows_only_the_rows_that_differ_in_the_feed(lake, where):
    table = lake.create("t", numbers(1, 2), properties=VECTORS)
    table.overwrite(numbers(2, 3), where=where)
    assert bag(table.changes(1).select("id", "_change_type")) == bag([(1, "delete"), (3, "insert")])
    assert rows_of(lake, "t") == [(2, 0), (3, 0)]


def test_sign_of_zero_is_a_change(lake):
    table = lake.create("t", pl.DataFrame({"id": [1], "x": [0.0]}))
    table.upsert(pl.DataFrame({"id": [1], "x": [-0.0]}), keys=["id"])
    assert str(table.scan().collect()["x"][0]) == "-0.0"


def test_idempotency_key_makes_a_repeat_do_nothing_even_after_a_checkpoint(lake):
    table = lake.create("t", numbers())
    assert table.delete(pl.col("id") == 1, idempotency_key=("job", 5)) == 1
    for number in range(10):
        table.append(numbers(number))
    assert Path(table.uri, "_delta_log", f"{10:020}.checkpoint.parquet").exists()
    assert table.delete(pl.col("id") == 1, idempotency_key=("job", 5)) == 11
    assert table.append(numbers(99), idempotency_key=("job", 4)) == 11
    assert table.append(numbers(99), idempotency_key=("other", 4)) == 12


def test_overwrite_refuses_rows_outside_its_condition(lake):
    table = lake.create("t", numbers(1, 2))
    with pytest.raises(lh.LakehouseError, match="outside where"):
        table.overwrite(numbers(2), where=pl.col("id") == 1)
    assert table.version == 0


def test_condition_with_an_aggregate_sees_the_whole_table(lake):
    table = lake.create("t", numbers(1, 2), partition_by=["id"])
    table.append(numbers(3))
    table.update(pl.col("id") < 3, set={"value": pl.col("id").sum()})
    table.delete(pl.col("id") == pl.col("id").max())
    assert rows_of(lake, "t") == [(1, 6), (2, 6)]


def test_update_computes_values_only_for_the_rows_that_it_picks(lake):
    table = lake.create("t", pl.DataFrame({"text": ["7", "x"], "number": [0, 0]}))
    table.update(pl.col("text") == "7", set={"number": pl.col("text").cast(pl.Int64)})
    assert rows_of(lake, "t") == [("7", 7), ("x", 0)]


def test_upsert_and_scan_open_only_the_partition_that_they_need(lake):
    rows = pl.DataFrame({"part": range(10), "id": 1, "value": 0})
    table = lake.create("t", rows, partition_by=["part"], properties=VECTORS)
    for path in Path(table.uri).glob("part=[!3]/*"):
        path.unlink()
    table.upsert(pl.DataFrame({"part": [3], "id": [1], "value": [9]}), keys=["part", "id"])
    assert table.scan().filter(pl.col("part") * 2 == 6).collect().rows() == [(3, 1, 9)]


def test_upsert_reads_only_the_row_groups_that_can_hold_its_keys(lake):
    rows = pl.select(id=pl.int_range(300_000), value=pl.int_range(300_000) * 7)
    table = lake.create("t", rows, properties=VECTORS)
    (path,) = Path(table.uri).glob("*.parquet")
    footer = pq.read_metadata(path)
    with path.open("r+b") as file:
        for group in range(1, footer.num_row_groups - 1):
            for column in (0, 1):
                chunk = footer.row_group(group).column(column)
                file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
                file.write(b"\xff" * chunk.total_compressed_size)
    table.upsert(numbers(5, 299_999), keys=["id"])
    images = table.changes(1).filter(_change_type="update_preimage").select("id", "value")
    assert bag(images) == bag([(5, 35), (299_999, 2_099_993)])


def test_large_write_is_cut_into_files_of_about_the_target_size(lake):
    rows = (
        pl.LazyFrame().select(id=pl.int_range(400_000)).with_columns(noise=pl.col("id").hash() // 2)
    )
    table = lake.create("t", rows, properties={"delta.targetFileSize": "500000"})
    sizes = [add["size"] for add in actions(table, "add")]
    assert len(sizes) > 4
    assert max(sizes) < 750_000
    assert by_delta_rs(table)["id"].sort().equals(rows.collect()["id"])


def test_partition_value_with_a_space_leaves_no_file_after_a_vacuum(lake):
    def rows(value):
        return pl.DataFrame({"city": ["New York"], "id": [1], "value": [value]})

    table = lake.create("t", rows(0), partition_by=["city"])
    table.upsert(rows(1), keys=["city", "id"])
    table.upsert(rows(2), keys=["city", "id"])
    table.overwrite(rows(3))
    vacuum_all(table)
    assert by_delta_rs(table).select("city", "id", "value").rows() == [("New York", 1, 3)]
    assert len(list(Path(table.uri).glob("city=*/*.parquet"))) == 1


def test_empty_partition_value_is_refused_since_it_would_come_back_null(lake):
    with pytest.raises(lh.LakehouseError, match='partition column "city" holds an empty string'):
        lake.create("t", pl.DataFrame({"city": [""], "id": [1]}), partition_by=["city"])


def test_history_and_time_travel_survive_a_copy_of_the_folder(lake, tmp_path):
    table = lake.create("t", numbers(1))
    table.append(numbers(2))
    table.delete(pl.col("id") == 1)
    history = table.history()
    assert history["operation"].to_list() == ["DELETE", "WRITE", "CREATE TABLE"]
    for path in files_under(table.uri):
        path.touch()
    first, second = history["timestamp"][2], history["timestamp"][1]
    assert table.scan(timestamp=second).collect().height == 2
    assert table.scan(timestamp=second - timedelta(microseconds=1)).collect().height == 1
    assert table.restore(timestamp=first.isoformat()) == 3
    assert rows_of(lake, "t") == [(1, 0)]
    with pytest.raises(lh.LakehouseError, match=r"before the first commit.*versions 0 to 3"):
        table.scan(timestamp=first - timedelta(seconds=1))


def test_scan_is_pinned_when_it_is_called(lake):
    table = lake.create("t", numbers(1), properties=FEED)
    rows, changes = table.scan(), table.changes(0)
    table.append(numbers(2))
    assert (rows.collect().height, changes.collect().height) == (1, 1)


def test_scan_with_a_limit_and_a_filter_keeps_their_order(lake):
    table = lake.create("t", numbers(*range(10)))
    assert table.scan().filter(pl.col("id") > 4).head(2).collect()["id"].to_list() == [5, 6]
    assert table.scan().head(6).filter(pl.col("id") > 4).collect()["id"].to_list() == [5]
    assert table.scan().select(pl.len()).collect().item() == 10


def test_missing_or_vacuumed_version_gives_the_range_available(lake):
    table = lake.create("t", numbers(1), properties=FEED)
    table.overwrite(numbers(2))
    for ask in (lambda: table.scan(5), lambda: table.changes(0, 5), lambda: table.changes(7)):
        with pytest.raises(lh.LakehouseError, match="versions 0 to 1"):
            ask()
    vacuum_all(table)
    for ask in (lambda: table.scan(0), lambda: table.restore(0)):
        with pytest.raises(lh.LakehouseError, match=r"version 0 was vacuumed.*Versions 1 to \d"):
            ask()
    with pytest.raises(lh.LakehouseError, match="vacuumed"):
        table.changes(0)


def test_restore_brings_the_schema_back_and_leaves_the_feed_on(lake):
    table = lake.create("t", numbers(1))
    DeltaTable(table.uri).alter.set_table_properties(FEED)
    table.append(numbers(2).with_columns(coupon=pl.lit("x")), merge_schema=True)
    table.restore(0)
    assert table.scan().collect().equals(numbers(1))
    assert FEED.items() <= DeltaTable(table.uri).metadata().configuration.items()


def test_names_cannot_reach_outside_the_root_and_tables_are_not_created_twice(lake):
    lake.create("t", numbers(1))
    with pytest.raises(lh.LakehouseError, match="exists already"):
        lake.create("default.t", numbers(1))
    with pytest.raises(lh.LakehouseError, match="not a table name"):
        lake.table("..")
    with pytest.raises(lh.LakehouseError, match="no Delta table"):
        lake.table("sales.nothing")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t: t.delete(pl.col("id")), "(?i)boolean"),
        (lambda t: t.delete(pl.col("ID") == 1), '"ID"'),
        (lambda t: t.update(pl.col("ID").is_in([1]), set={"value": 1}), '"ID"'),
        (lambda t: t.overwrite(numbers(1), where=pl.col("ID") == 1), '"ID"'),
        (lambda t: t.delete("id = 1"), "Polars expression"),
        (lambda t: t.update({"value": 1}, pl.col("id") == 1), "set takes"),
        (lambda t: t.update(pl.lit(True), set={"nothing": 1}), '"nothing"'),
        (lambda t: t.upsert(numbers(1).with_columns(z=1), ["z"], merge_schema=True), '"z"'),
        (lambda t: t.append({"id": [1]}), "Pass a Polars"),
        (lambda t: t.append(numbers(1), idempotency_key="job"), "idempotency_key"),
        (lambda t: t.scan("0"), "whole number"),
        (lambda t: t.changes("0"), "whole number"),
        (lambda t: t.restore(), "needs a version"),
    ],
)
def test_ordinary_mistake_is_one_of_our_errors(lake, mistake, message):
    table = lake.create("t", numbers(1, 2), partition_by=["id"])
    with pytest.raises(lh.LakehouseError, match=r"default\.t: ") as failure:
        mistake(table)
    assert re.search(message, str(failure.value))
    assert table.version == 0


def test_key_is_not_confused_with_a_struct_field_of_the_same_path(lake):
    rows = pl.DataFrame({"a.b": [1], "a": [{"b": 50, "c": 0}]})
    table = lake.create("t", rows)
    assert table.upsert(rows, keys=["a.b"]) == 0
    with pytest.raises(lh.LakehouseError, match=r'"a\.c" is not in the rows'):
        table.upsert(pl.DataFrame({"a.b": [1], "a": [{"b": 5}]}), keys=["a.b"])


def test_restore_does_not_get_past_append_only(lake):
    table = lake.create("t", numbers(1))
    table.append(numbers(2))
    DeltaTable(table.uri).alter.set_table_properties({"delta.appendOnly": "true"})
    with pytest.raises(lh.LakehouseError, match="append-only"):
        table.restore(0)
