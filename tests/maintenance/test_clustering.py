import json

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.maintenance.looking import NOW, VECTORS, commit_by_hand, live, numbered, on_disk
from tests.maintenance.test_optimize import scattered
from tests.tables import actions, bag, by_delta_rs, expire_log


def keys(table, version=None):
    (domain,) = actions(table, "domainMetadata", version)
    assert domain["domain"] == "delta.clustering"
    return json.loads(domain["configuration"])["clusteringColumns"]


def test_lookups_read_a_quarter_at_most_and_only_new_rows_are_clustered_again(lake):
    rows, more = scattered(100_000), scattered(1000, start=100_000)
    table = lake.create("t", rows, (), ["x", "y"], properties={"delta.targetFileSize": "9000"})
    assert keys(table) == [["x"], ["y"]]
    assert {"clustering", "domainMetadata"} <= set(DeltaTable(table.uri).protocol().writer_features)

    table.optimize()

    files = live(table)
    assert files.height >= 64
    assert all(it["clusteringProvider"] for it in actions(table, "add"))
    for name in "xy":
        low, high = files[f"min.{name}"], files[f"max.{name}"]
        assert max(((low <= at) & (high >= at)).sum() for at in range(1000)) <= files.height / 4

    table.append(more)
    appended = {it["path"] for it in actions(table, "add")}
    assert table.optimize() == table.optimize() == 3
    assert {it["path"] for it in actions(table, "remove")} == appended
    assert by_delta_rs(table).sort("id").equals(pl.concat([rows, more]))


def test_keys_change_with_no_rewrite_and_every_file_gets_their_statistics(lake):
    one_column = {**VECTORS, "delta.dataSkippingNumIndexedCols": "1"}
    table = lake.create("t", scattered(50), cluster_by="x", properties=one_column)
    table.optimize()
    table.delete(pl.col("id") == 3)
    files, rows = on_disk(table), bag(table.scan())

    assert table.cluster_by("y") == table.cluster_by(["y"]) == 3

    assert (keys(table), on_disk(table), bag(by_delta_rs(table))) == ([["y"]], files, rows)
    assert table.changes(3).collect().is_empty()
    table.append(scattered(5, start=50))
    for version in (3, 4):
        assert "y" in json.loads(actions(table, "add", version)[0]["stats"])["minValues"]
    table.optimize(full=True)
    assert table.scan().collect()["y"].is_sorted()
    table.restore(1)
    assert keys(table) == [["x"]]
    table.cluster_by([])
    assert keys(table) == []


def test_keys_and_what_is_clustered_outlast_the_log(lake):
    table = lake.create("t", scattered(50), cluster_by="x")
    table.optimize()
    table.append(scattered(5, start=50))
    expire_log(table)

    table.optimize()

    assert [json.loads(it["stats"])["numRecords"] for it in actions(table, "add")] == [5]
    table.vacuum(**NOW)
    assert len(on_disk(table)) == 2


def test_small_clustered_files_are_merged_once_there_are_many(lake):
    table = lake.create("t", numbered([]), cluster_by="id")
    for number in range(9):
        table.append(numbered([number]))
        table.optimize()
    assert live(table)["num_records"].to_list() == [9]


def test_another_implementations_files_and_the_protocols_spelling_are_honoured(lake):
    table = lake.create("t", numbered([2, 1], 1), cluster_by="n")
    (theirs,) = actions(table, "add")
    domain = {"domain": "delta.clustering", "configuration": '{"clusteringColumns":["id"]}'}
    commit_by_hand(
        table,
        {"add": {**theirs, "clusteringProvider": "liquid", "dataChange": False}},
        {"domainMetadata": {**domain, "removed": False}},
    )
    table.append(numbered([4, 3]))

    table.optimize()

    assert table.scan().collect()["id"].to_list() == [2, 1, 3, 4]


def test_a_dataset_is_clustered_as_it_is_declared(lake):
    source = lake.create("source", scattered(20))

    def view(**options):
        return lh.silver(lh.external("source"), name="copy", **options)(lambda rows: rows)

    lake.refresh(view(cluster_by="x"))
    table = lake.table("silver.copy")
    assert keys(table) == [["x"]]
    assert lake.refresh(view(cluster_by="y"))["silver.copy"].mode == "skip"
    assert keys(table) == [["y"]]
    source.delete(pl.col("id") < 2)
    lake.refresh(view(cluster_by="y"), strategy="incremental")
    assert bag(by_delta_rs(table)) == bag(source.scan())
    with pytest.raises(lh.RefreshError, match="cannot be partitioned"):
        lake.refresh(view(partition_by="y"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster_by": "nope"}, '"nope", which is not among the columns'),
        ({"cluster_by": "flag"}, "cannot be skipped by a Boolean"),
        ({"cluster_by": "id", "partition_by": "n"}, "excludes partition_by"),
    ],
)
def test_wrong_keys_are_refused_before_anything_is_written(lake, tmp_path, options, message):
    rows = numbered([1]).with_columns(flag=True)
    with pytest.raises(lh.LakehouseError, match=f"default.t: .*{message}"):
        lake.create("t", rows, **options)
    assert not (tmp_path / "lake").exists()

    table = lake.create("t", rows, options.get("partition_by", ()))
    with pytest.raises(lh.LakehouseError, match=message):
        table.cluster_by(options["cluster_by"])
    assert table.version == 0


def test_a_clustered_table_refuses_zorder(lake):
    with pytest.raises(lh.LakehouseError, match="clustered by id, which excludes zorder_by"):
        lake.create("t", numbered([1]), cluster_by="id").optimize(zorder_by="n")
