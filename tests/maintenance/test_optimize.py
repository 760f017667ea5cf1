import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.memory import budget
from tests.maintenance.looking import FEED, NOW, VECTORS, before_first, live, numbered, on_disk
from tests.tables import actions, bag, by_delta_rs


def scattered(count, start=0):
    ids = pl.int_range(start, start + count, eager=True).alias("id").to_frame()
    return ids.with_columns(x=pl.col("id").hash(1) % 1000, y=pl.col("id").hash(2) % 1000).cast(
        pl.Int64
    )


def test_small_files_become_one_for_each_partition_with_no_change_of_data(lake):
    table = lake.create("t", {"id": pl.Int64, "city": pl.String}, "city", properties=FEED)
    for number in range(4):
        table.append(pl.DataFrame({"id": [number] * 3, "city": ["New York", "a/b", None]}))
    before = bag(table.scan())

    assert table.optimize(where=pl.col("city") == "New York") == 5
    assert live(table).height == 9
    assert table.optimize() == table.optimize() == 6

    assert live(table).height == 3
    assert bag(by_delta_rs(table).select("id", "city")) == bag(table.scan()) == before
    assert not any(it["dataChange"] for it in actions(table, "add") + actions(table, "remove"))
    assert table.changes(5).collect().is_empty()
    assert DeltaTable(table.uri).load_cdf(5).read_all().num_rows == 0


@pytest.mark.parametrize("memory", [1 << 30, 200_000], ids=["at once", "spilled"])
def test_files_are_filled_to_the_target_in_key_order(lake, monkeypatch, memory):
    monkeypatch.setattr(budget, "REARRANGED_BYTES", memory)
    monkeypatch.setattr(budget, "SLICE_BYTES", memory)
    rows = scattered(24_000)
    table = lake.create("t", rows.schema, properties={**VECTORS, "delta.targetFileSize": "50000"})
    for rest in range(12):
        table.upsert(rows.filter(pl.col("id") % 12 == rest), keys="id")
    table.delete(pl.col("x") == 7)

    version = table.optimize()

    files = live(table).sort("min.id")
    assert 2 < files.height < 12
    assert files["size_bytes"].is_between(25_000, 62_500).all()
    assert (files["min.id"] > files["max.id"].shift()).all()
    assert by_delta_rs(table).sort("id").equals(rows.filter(pl.col("x") != 7))
    assert table.optimize() == version


def test_later_files_with_wider_rows_are_cut_by_their_size_in_memory(lake, monkeypatch):
    monkeypatch.setattr(budget, "FILE_BYTES", 12 << 20)
    table = lake.create("t", numbered(range(40_000)).with_columns(text=pl.lit("")))
    table.append(numbered(range(40_000)).with_columns(text=pl.lit("x" * 1000)))

    table.optimize()

    assert live(table).height == 4


def test_a_purge_rewrites_just_the_files_with_vectors_and_optimize_folds_a_lone_one(lake):
    table = lake.create("t", numbered(range(5)), properties=VECTORS)
    table.append(numbered(range(5, 10)))
    table.delete(pl.col("id") == 1)

    assert table.purge() == table.purge() == 3
    assert (len(actions(table, "remove")), live(table)["num_records"].sort().to_list()) == (
        1,
        [4, 5],
    )

    table.optimize()
    table.delete(pl.col("id") == 2)
    table.optimize()
    assert live(table)["num_records"].to_list() == [8]
    assert sorted(by_delta_rs(table)["id"]) == [0, *range(3, 10)]


def test_zorder_lets_a_lookup_on_either_column_skip_files(lake):
    rows = scattered(20_000).rename({"y": "a.b"})
    table = lake.create("t", rows, properties={"delta.targetFileSize": "8000"})

    assert table.optimize(zorder_by=["x", "a.b"]) == table.optimize(["x", "a.b"]) == 1

    stats = [pl.Series([it["stats"]]).str.json_decode(_BOUNDS)[0] for it in actions(table, "add")]
    for name in ("x", "a.b"):
        read = sum(it["minValues"][name] <= 500 <= it["maxValues"][name] for it in stats)
        assert 0 < read <= len(stats) / 3
    assert table.scan().sort("id").collect().equals(rows)


_BOUNDS = pl.Struct(
    dict.fromkeys(("minValues", "maxValues"), pl.Struct({"x": pl.Int64, "a.b": pl.Int64}))
)


def test_it_keeps_a_mapped_table_readable(lake, tmp_path):
    rows = numbered(range(6)).with_columns(nested=pl.struct("id"))
    rows.head(3).write_delta(
        tmp_path / "mapped",
        delta_write_options={"configuration": {"delta.columnMapping.mode": "name"}},
    )
    table = lake.table(tmp_path / "mapped")
    table.append(rows.tail(3))

    table.cluster_by("id")
    table.optimize()
    table.vacuum(**NOW)

    assert len(on_disk(table)) == 1
    assert "col-" in actions(table, "domainMetadata", 2)[0]["configuration"]
    assert by_delta_rs(table).sort("id").equals(rows)


def test_rows_that_another_writer_deletes_meanwhile_stay_deleted(lake, monkeypatch):
    table = lake.create("t", numbered([0, 1], 0), "n", properties=VECTORS)
    for ids, part in (([2, 3], 0), ([4], 1), ([5], 1)):
        table.append(numbered(ids, part))

    def interfere():
        table.delete(pl.col("id") == 2)
        table.append(numbered([6], 2))

    pending = before_first(monkeypatch, "create", "_delta_log", interfere)
    table.optimize()

    assert not pending
    assert sorted(by_delta_rs(table)["id"]) == [0, 1, 3, 4, 5, 6]
    table.vacuum(**NOW)
    assert len(on_disk(table)) == live(table).height == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zorder_by": "nope"}, '"nope", which is not among the columns'),
        ({"zorder_by": "n"}, 'the partition column "n"'),
        ({"where": pl.col("id") > 0}, "partition columns alone"),
        ({"where": "n = 0"}, "partition columns alone"),
        ({"full": True}, "no clustering columns"),
    ],
)
def test_a_wrong_request_changes_nothing(lake, options, message):
    table = lake.create("t", numbered([1]), "n")
    table.append(numbered([2]))
    with pytest.raises(lh.LakehouseError, match=f"default.t: .*{message}"):
        table.optimize(**options)
    assert (table.version, len(on_disk(table))) == (1, 2)
