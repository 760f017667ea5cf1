"""Change feeds that delta-rs wrote, held to the difference between the table's versions."""

import os
import random
from collections import Counter

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh

c = pl.col
ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "6"))
FEED = {"delta.enableChangeDataFeed": "true"}
SCHEMA = {
    "n": pl.Int64,
    "part": pl.String,
    "x": pl.Float64,
    "tags": pl.List(pl.Int64),
    "point": pl.Struct({"a": pl.Int64}),
}
VALUES = {
    "n": [1, 1, 2, 2, 3, None],
    "part": ["a", "a", "b", None],
    "x": [0.0, -0.0, float("nan"), 1.5, None],
    "tags": [[1], [1, None], [], None],
    "point": [{"a": 1}, {"a": None}, None],
}
CONDITIONS = ["n = 1", "n < 3", "n IS NULL", "part = 'a'", "part = 'a' AND n > 1", "n <> 2"]
ASSIGNMENTS = [
    {"n": "n + 1"},
    {"n": "3 - n"},
    {"n": "n"},
    {"n": "NULL"},
    {"x": "-x"},
    {"x": "1.5"},
    {"part": "'b'"},
]


def drawn(rng, count):
    """Few of the columns vary, so that many rows are equal."""
    varied = {"n", *rng.sample(list(VALUES), 2)}
    choices = {name: it if name in varied else [rng.choice(it)] for name, it in VALUES.items()}
    return pl.DataFrame({name: rng.choices(it, k=count) for name, it in choices.items()}, SCHEMA)


def counted(rows):
    return Counter(map(repr, rows.select(*SCHEMA).rows()))


def write_at_random(rng, path):
    table = DeltaTable(path)
    match rng.choice(["append", "update", "update", "delete", "replace", "merge", "restore"]):
        case "append":
            write_deltalake(path, drawn(rng, 5), mode="append")
        case "update":
            table.update(rng.choice(ASSIGNMENTS), predicate=rng.choice([None, *CONDITIONS]))
        case "delete":
            table.delete(rng.choice(CONDITIONS))
        case "replace":
            column, value = rng.choice([("n", 1), ("part", "a")])
            rows = drawn(rng, 3).with_columns(pl.lit(value, SCHEMA[column]).alias(column))
            write_deltalake(path, rows, mode="overwrite", predicate=f"{column} = {value!r}")
        case "merge":
            source = drawn(rng, 4).unique("n", maintain_order=True)
            merge = table.merge(source, "t.n = s.n", source_alias="s", target_alias="t")
            if rng.random() < 0.4:
                merge = merge.when_matched_delete("t.part = 'b'")
            merge = merge.when_matched_update_all(rng.choice([None, "t.x > 0"]))
            if rng.random() < 0.7:
                merge = merge.when_not_matched_insert_all(rng.choice([None, "s.n > 1"]))
            if rng.random() < 0.4:
                merge = merge.when_not_matched_by_source_update({"n": "t.n + 1"}, "t.n < 3")
            if rng.random() < 0.4:
                merge = merge.when_not_matched_by_source_delete(rng.choice([None, "t.n = 3"]))
            merge.execute()
        case "restore" if table.version():
            table.restore(rng.randrange(table.version()))


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_each_commits_changes_lead_from_one_version_to_the_next(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "s" / "a"
    partition_by = ["part"] if seed % 2 else None
    write_deltalake(path, drawn(rng, 12), configuration=FEED, partition_by=partition_by)
    for _ in range(8):
        write_at_random(rng, path)
    table = lh.Lakehouse(tmp_path).table("s.a")
    versions = [counted(table.scan(at).collect()) for at in range(table.version + 1)]
    feed = table.changes(1).collect()
    for at, operation in table.history().head(-1).select("version", "operation").rows():
        changes = feed.filter(_commit_version=at)
        is_added = c("_change_type").is_in(["insert", "update_postimage"])
        added, removed = counted(changes.filter(is_added)), counted(changes.remove(is_added))
        assert removed <= versions[at - 1], (at, operation)
        assert versions[at - 1] - removed + added == versions[at], (at, operation)
        if operation == "UPDATE":
            assert changes["_change_type"].str.starts_with("update").all(), (at, operation)


SOURCE = lh.external("s.a")


@pytest.fixture
def lake(tmp_path):
    write_deltalake(tmp_path / "s" / "a", pl.DataFrame({"qty": [1, 2, 2, 3]}), configuration=FEED)
    return lh.Lakehouse(tmp_path)


def theirs(lake):
    return DeltaTable(lake.table("s.a").uri)


def rows_of(lake, name):
    return sorted(lake.table(name).scan().collect().rows())


def test_every_reader_gets_the_rows_that_an_update_left_out_of_its_change_files(lake):
    total = lh.gold(SOURCE, name="total")(lambda a: a.select(c("qty").sum()))
    count = lh.gold(SOURCE, name="count")(lambda a: a.select(pl.len()))
    audit = lh.gold(lh.changes(SOURCE), name="audit", write=lh.Append())(
        lambda feed: feed.select("qty", kind="_change_type").remove(kind="insert")
    )
    lake.refresh(total, count, audit)
    theirs(lake).update({"qty": "qty + 1"})
    report = lake.refresh(total, count, audit, strategy="incremental")

    pre, post = "update_preimage", "update_postimage"
    expected = [(1, pre), (2, pre), (3, post), (4, post)]
    assert report["gold.total"].mode == "incremental"
    assert (rows_of(lake, "gold.total"), rows_of(lake, "gold.count")) == ([(12,)], [(4,)])
    assert rows_of(lake, "gold.audit") == expected
    query = "SELECT qty, _change_type FROM table_changes('s.a', 1) ORDER BY qty"
    assert lake.sql(query).rows() == expected


def test_update_with_no_change_file_is_still_an_update_to_a_streaming_table(lake):
    seen = lh.silver(SOURCE, name="seen", write=lh.Append())(lambda a: a)
    lake.refresh(seen)
    theirs(lake).update({"qty": "3 - qty"}, predicate="qty < 3")
    assert not lake.refresh(seen)["silver.seen"].warnings
    assert rows_of(lake, "silver.seen") == [(1,), (1,), (2,), (2,), (3,)]


def test_short_change_files_are_lost_history_once_the_data_files_are_vacuumed(lake):
    total = lh.gold(SOURCE, name="total")(lambda a: a.select(c("qty").sum()))
    lake.refresh(total)
    theirs(lake).update({"qty": "qty + 1"})
    theirs(lake).update({"qty": "qty + 10"}, predicate="qty = 3")
    theirs(lake).vacuum(0, dry_run=False, enforce_retention_duration=False)

    with pytest.raises(lh.LakehouseError, match=r"vacuumed.*from version 2 on"):
        lake.table("s.a").changes(1)
    assert sorted(lake.table("s.a").changes(2).collect()["qty"]) == [3, 3, 13, 13]
    assert lake.refresh(total, strategy="incremental")["gold.total"].mode == "rebuild"
    assert rows_of(lake, "gold.total") == [(32,)]


def test_changes_are_the_same_when_worked_out_in_slices(lake, monkeypatch):
    theirs(lake).update({"qty": "qty + 1"})
    monkeypatch.setattr("lakehouse_assets.memory.budget.SLICE_BYTES", 72)
    assert lake.table("s.a").changes(1).collect()["qty"].to_list() == [1, 2, 3, 4]
