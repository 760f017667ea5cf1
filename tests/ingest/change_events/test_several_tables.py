"""One bronze table with the events of several source tables."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.ingest.change_events.feeds import Mirror, postgres

TABLE = pl.col("_event").str.json_path_match("$.source.table")
slow = pytest.mark.slow


def changes(*events):
    """Each is its op, its table and its key. The value is its place in the log."""
    return [
        postgres(op, key, str(at), at, 100 + at, db="shop", schema="public", table=table)
        | ({"after": None} if op == "t" else {})
        for at, (op, table, key) in enumerate(events)
    ]


def silver(mirror, function=lambda it: it, keys=("id",)):
    op = pl.col("_op")
    write = lh.Upsert(keys, delete_when=op == "d", truncate_when=op == "t", exclude=["_op"])
    return lh.silver(mirror.raw, name="t", write=write)(
        lambda it: function(it).select(*keys, "v", "_op")
    )


@pytest.mark.parametrize(
    "events",
    [
        changes(("c", "a", 1), ("c", "b", 1)),
        pytest.param(changes(("u", "a", 1), ("u", "b", 1), ("u", "a", 1)), marks=slow),
        pytest.param(changes(("c", "a", 1), ("t", "b", None)), marks=slow),
    ],
)
@pytest.mark.parametrize("is_split", [True, pytest.param(False, marks=slow)])
def test_one_table_s_event_does_not_change_another_s_row(tmp_path, events, is_split):
    mirror = Mirror(tmp_path)
    mirror.table = silver(mirror)
    if is_split:
        mirror.after(*events[:-1])
    with pytest.raises(lh.RefreshError, match=r"several tables.*shop\.public\.b"):
        mirror.after(*events[-1 if is_split else 0 :])
    table = silver(mirror, lambda it: it.filter(TABLE == "a"))
    mirror.lake.refresh(table, reset=[table])
    last = [it for it in events if it["source"]["table"] == "a"][-1]
    assert mirror.read("silver").rows() == [(1, last["after"]["v"])]


@slow
def test_table_that_is_part_of_the_key_keeps_rows_apart(tmp_path):
    mirror = Mirror(tmp_path)
    mirror.land(*changes(("c", "a", 1), ("c", "b", 1)))
    mirror.lake.refresh(silver(mirror, lambda it: it.with_columns(of=TABLE), ["of", "id"]))
    assert sorted(mirror.read("silver").rows()) == [("a", 1, "0"), ("b", 1, "1")]


@slow
@pytest.mark.parametrize(
    ("events", "rows"),
    [
        (changes(("c", "shard1", 1), ("c", "shard2", 2), ("u", "shard1", 1)), {1: "2", 2: "1"}),
        (changes(("c", "march", 1), ("d", "march", 1), ("c", "april", 1)), {1: "2"}),
        (changes(("c", "old", 1), ("u", "renamed", 1), ("u", "renamed", 1)), {1: "2"}),
    ],
)
def test_shards_partitions_and_a_renamed_table_make_one_table(tmp_path, events, rows):
    mirror = Mirror(tmp_path)
    for each in events:
        found = mirror.after(each)
    assert found == rows
    assert mirror.after(*events) == rows
