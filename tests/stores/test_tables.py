import io
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import quote

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.delta.log.files import Log, commit_path
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.transaction.committing import write_checkpoint
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store import open_store
from tests.refresh.sinks.conftest import Target
from tests.refresh.sinks.test_sinks import fails, latest
from tests.tables import bag, land, rows_of

pytestmark = pytest.mark.server

VECTORS = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}


def ids(*numbers):
    return pl.DataFrame({"id": numbers})


def opened(server, name="lake"):
    place = server.new_place()
    return place, lh.Lakehouse(f"{place}/{name}", f"{place}/in", server.options)


def test_a_bucket_is_maintained_like_a_folder(server):
    place, lake = opened(server)
    raw = lh.bronze("raw", lh.Files("*.csv", header_row=1))
    shops = lh.silver(raw, name="shops", write=lh.Upsert("shop"), partition_by="city")(
        lambda rows: rows.select("shop", "city", "_delivery")
    )
    count = lh.gold(shops, name="count")(lambda rows: rows.select(pl.col("_delivery").sum()))
    for number in range(12):
        body = f"shop,city\na,x/y=%20é\n{number},New York\n".encode()
        server.client(place).put(f"in/{number:02}.csv", body)
        lake.refresh(count if number in (0, 10) else shops)
    before = rows_of(lake, shops)

    for days in (32, 40):
        with clock.using(lambda days=days: time.time() + days * 86400):
            report = lake.maintain(shops)["silver.shops"]

    assert (report.held_by, report.files_after) == (("gold.count",), 2)
    assert lake.table(shops).history()["version"].min() == 10
    assert lake.refresh(count, strategy="incremental")["gold.count"].mode == "incremental"
    lake.table(shops).vacuum(timedelta(0), force=True)
    assert sum(it.endswith(".snappy.parquet") for it in server.keys(lake.table(shops).uri)) == 2
    assert rows_of(lake, shops) == before


def test_delta_rs_reads_a_table_from_our_checkpoints(server):
    place, lake = opened(server)
    table = lake.create("t", ids(0, 1), properties=VECTORS | {"delta.checkpointInterval": "2"})
    table.delete(pl.col("id") == 0)
    for number in range(2, 6):
        table.append(ids(number))
    server.client(table.uri).delete([f"_delta_log/{version:020}.json" for version in range(4)])
    theirs = DeltaTable(table.uri, storage_options=server.options).scan().read_all()
    assert bag(pl.DataFrame(theirs)) == bag(table.scan()) == bag(ids(1, 2, 3, 4, 5))
    assert not [key for key in server.keys(place) if "probe" in key]


def test_odd_characters_in_a_root_are_a_key_as_it_stands(server):
    name = "my lake/é+&=%20#[*]?"
    place, lake = opened(server, name)
    rows = ids(1, 2, 3).with_columns(part=pl.lit("a b/%2F?#+é"))
    table = lake.create("t", rows, "part", properties=VECTORS | {"delta.checkpointInterval": "1"})
    table.delete(pl.col("id") == 1)
    assert bag(table.scan()) == bag(rows[1:])
    assert table.changes(1).filter(id=1).select("_change_type").collect().item() == "delete"
    assert f"{name}/default/t/_delta_log/{1:020}.checkpoint.parquet" in server.keys(place)
    assert table.vacuum(timedelta(0), force=True, dry_run=True)[0].startswith("_change_data/")


def test_absolute_paths_in_a_log_are_read_and_outlive_a_vacuum(server):
    place, lake = opened(server)
    table = lake.create("t", ids(0), properties=VECTORS)
    ids(1, 2).write_parquet(content := io.BytesIO())

    def add(version, *urls):
        stated = {"size": len(content.getvalue()), "modificationTime": 1, "partitionValues": {}}
        actions = [
            {"add": {"path": quote(url, ":/"), "dataChange": True, **stated}} for url in urls
        ]
        text = "\n".join(map(json.dumps, actions))
        server.client(table.uri).put(f"_delta_log/{version:020}.json", text.encode())

    keys = ["else where/a%.parquet", "lake/default/t/b.parquet"]
    for key in keys:
        server.client(place).put(key, content.getvalue())
    add(1, *(f"{place}/{key}" for key in keys))
    table.delete(pl.col("id") == 1)
    table.vacuum(timedelta(0), force=True)
    assert bag(table.scan()) == bag(ids(0, 2, 2))

    add(3, "file:///some/local.parquet")
    with pytest.raises(lh.LakehouseError, match="not on the table's kind of store"):
        table.delete(pl.col("id") == 2)


def test_external_table_in_a_bucket_is_followed_from_a_local_root(s3, tmp_path):
    url = f"{s3.new_place()}/theirs"
    source = lh.external("crm.ids", url)
    total = lh.gold(source, name="total")(lambda rows: rows.select(pl.col("id").sum()))
    lake = lh.Lakehouse(tmp_path, storage_options=s3.options)
    for number in (1, 2):
        ids(number).write_delta(url, mode="append", storage_options=s3.options)
        report = lake.refresh(total, strategy="incremental")["gold.total"]
    assert (report.mode, rows_of(lake, total)) == ("incremental", [(3,)])
    assert not [key for key in s3.keys(url) if key.startswith("_lakehouse")]


def test_erased_value_is_left_in_no_object(server):
    place, lake = opened(server)
    raw = lh.bronze("raw", lh.Files("*.csv"))
    people = lh.silver(raw, name="people", write=lh.Upsert("name"))(lambda it: it.select("name"))
    server.client(place).put("in/1.csv", b"name\nann\nzz-secret\n")
    lake.refresh(people)
    assert lake.table(people).changes(0).collect().height == 2

    assert lake.erase(people, where=pl.col("name") == "zz-secret").files == ["1.csv"]

    for key in server.keys(f"{place}/lake"):
        data = bytes(server.client(place).get(f"lake/{key}").bytes())
        held = pl.read_parquet(data).rows() if key.endswith(".parquet") else data
        assert "zz-secret" not in str(held), key
    assert rows_of(lake, people) == [("ann",)]
    with pytest.raises(lh.LakehouseError, match="no longer reaches back"):
        lake.table(people).changes(0)


def test_recreated_table_is_not_taken_for_the_one_that_is_remembered(server):
    _, lake = opened(server)
    table, other = lake.create("t", ids(1)), lake.create("other", ids(2))
    assert rows_of(lake, "t") == [(1,)]
    for key in server.keys(other.uri):
        server.client(table.uri).put(key, bytes(server.client(other.uri).get(key).bytes()))
    assert bag(table.scan()) == bag(ids(2))


def test_each_race_for_a_name_has_one_winner(server):
    store = open_store(server.new_place(), server.options)

    def wins(name, writer):
        try:
            store.create(name, bytes([writer]))
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(3) as pool:
        for name in "abc":
            won = list(pool.map(wins, [name] * 3, range(3)))
            assert [writer for writer in range(3) if won[writer]] == list(store.read(name))


def test_racing_replacements_never_go_backwards(server, tmp_path):
    for store in (open_store(server.new_place(), server.options), open_store(str(tmp_path))):

        def advance(number, store=store):
            store.replace_if("hint", bytes([number]), lambda held: held[0] < number)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(advance, [3, 7, 1, 8, 2]))
        assert store.read("hint") == bytes([8])


def test_racing_writers_lose_nothing(server):
    _, lake = opened(server)
    lake.create("t", ids(0))
    with ThreadPoolExecutor(3) as pool:
        versions = sorted(pool.map(lambda it: lake.table("t").append(ids(it)), range(1, 7)))
    assert versions == list(range(1, 7))
    assert rows_of(lake, "t") == sorted(ids(*range(7)).rows(), key=repr)


def test_no_checkpoint_is_made_of_a_log_that_has_lost_its_start(s3):
    _, lake = opened(s3)
    table = lake.create("t", ids(0))
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = true)")
    snapshot = load_snapshot(Log("t", open_store(table.uri, s3.options)))
    s3.client(table.uri).delete(commit_path(0))
    with pytest.raises(FileNotFoundError):
        write_checkpoint(snapshot)
    assert not [key for key in s3.keys(table.uri) if "checkpoint" in key]


def test_a_sink_retries_erases_and_keeps_its_ids_in_a_bucket(s3, tmp_path):
    lake, target = lh.Lakehouse(s3.new_place(), tmp_path / "landing", s3.options), Target()
    sink, target.fails = target.sink(latest, batch_size=2), "after"
    land(tmp_path, "1.csv", "id,value\n1,a\n2,a\n3,a\n")
    fails(lake, sink)
    target.fails = None
    lake.erase(sink, where=pl.col("id") == 2)
    assert target.equals(lake.table(latest))
    lake.sql("DROP TABLE sink.out")
    target.rows.clear()
    lake.refresh(sink, reset=sink, force=True)
    assert target.equals(lake.table(latest))
    assert target.rows.total() == 2
