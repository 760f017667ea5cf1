import random

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import bag, expire_log, rows_of

SOURCE = lh.external("source.rows")
FEED = {"delta.enableChangeDataFeed": "true"}
MARKS = ["_change_type", "_commit_version", "_commit_timestamp"]
IS_REMOVED = pl.col("_change_type").is_in(["delete", "update_preimage"])


def frame(*rows):
    return pl.DataFrame(rows, {"id": pl.Int64, "value": pl.String}, orient="row")


@lh.silver(lh.changes(SOURCE), write=lh.Append())
def audit(feed):
    return feed.select("id", "value", kind="_change_type", version="_commit_version")


@lh.silver(lh.changes(SOURCE), write=lh.Upsert(["id"], delete_when=IS_REMOVED, exclude=MARKS))
def copy(feed):
    return feed


@pytest.mark.slow
@pytest.mark.parametrize("partition_by", [[], ["value"]])
@pytest.mark.parametrize("properties", [FEED, {}], ids=["feed", "no feed"])
def test_the_function_gets_each_change_once_and_in_order(lake, properties, partition_by):
    chance = random.Random(1)
    source = lake.create(SOURCE.name, frame((0, "a")), partition_by, properties=properties)
    for _ in range(14):
        rows = frame(*((key, chance.choice("abc")) for key in chance.sample(range(5), 2)))
        match chance.randrange(5):
            case 0:
                source.delete(pl.col("id") == chance.randrange(5))
            case 1:
                source.overwrite(rows)
            case _:
                source.upsert(rows, "id")
        if chance.random() < 0.5:
            lake.refresh(audit, copy)
            assert bag(lake.table(audit).scan()) == bag(audit(source.changes(0)))
            assert rows_of(lake, copy) == rows_of(lake, SOURCE)


def test_changes_that_cancel_out_are_still_given(lake):
    source = lake.create(SOURCE.name, frame((1, "a")), properties=FEED)
    lake.refresh(audit)
    source.append(frame((2, "b")))
    source.delete(pl.col("id") == 2)
    lake.refresh(audit)
    assert rows_of(lake, audit) == [
        (1, "a", "insert", 0),
        (2, "b", "delete", 2),
        (2, "b", "insert", 1),
    ]


def test_history_of_another_table_by_its_versions(lake):
    write = lh.Scd2(["id"], sequence_by="_commit_version", delete_when=IS_REMOVED, exclude=MARKS)
    history = lh.silver(lh.changes(SOURCE), name="history", write=write)(lambda feed: feed)
    source = lake.create(SOURCE.name, frame((1, "a")), properties=FEED)
    source.upsert(frame((1, "b")), "id")
    source.delete(pl.lit(True))
    lake.refresh(history)
    assert rows_of(lake, history) == [(1, "a", 0, 1), (1, "b", 1, 2)]


def test_a_lost_start_counts_as_inserts_but_a_later_gap_is_an_error(lake):
    source = lake.create(SOURCE.name, frame((1, "a")), properties=FEED)
    source.upsert(frame((1, "b")), "id")
    expire_log(source)
    assert "count as inserts" in lake.refresh(audit)["silver.audit"].reason
    assert rows_of(lake, audit) == [(1, "b", "insert", 1)]
    for value in "cd":
        source.upsert(frame((1, value)), "id")
    expire_log(source)
    with pytest.raises(lh.RefreshError, match=r"History is lost.*reset"):
        lake.refresh(audit)


def test_a_quarantine_holds_change_rows_under_other_names(lake):
    rule = lh.quarantine("good", pl.col("value") != "bad")
    write = lh.Upsert(["id"], delete_when=IS_REMOVED, exclude=MARKS)
    lake.create(SOURCE.name, frame((1, "bad")), properties=FEED)
    lake.refresh(lh.silver(lh.changes(SOURCE), name="t", write=write, expect=rule)(lambda f: f))
    held = lake.table("silver.t_quarantine").scan().select("id", "_input_change_type")
    assert held.collect().rows() == [(1, "insert")]


def test_the_feeds_own_columns_cannot_be_stored(lake):
    lake.create(SOURCE.name, frame((1, "a")), properties=FEED)
    with pytest.raises(lh.RefreshError, match='"_change_type" is reserved'):
        lake.refresh(lh.silver(lh.changes(SOURCE), name="t", write=lh.Append())(lambda f: f))


def test_a_delete_in_a_plain_input_points_to_the_feed(lake):
    source = lake.create(SOURCE.name, frame((1, "a")), properties=FEED)
    log = lh.silver(SOURCE, name="t", write=lh.Append())(lambda rows: rows)
    lake.refresh(log)
    source.delete(pl.lit(True))
    with pytest.raises(lh.RefreshError, match=r"lh\.changes"):
        lake.refresh(log)


def test_only_a_streaming_tables_first_input_can_be_a_feed():
    with pytest.raises(lh.LakehouseError, match="first input of a table with write="):
        lh.gold(lh.changes(SOURCE), name="t")(lambda feed: feed)
    with pytest.raises(lh.LakehouseError, match="first input of a table with write="):
        lh.gold(SOURCE, lh.changes(SOURCE), name="t", write=lh.Append())(lambda a, b: a)


def test_the_commit_version_can_be_an_excluded_sequence(lake):
    write = lh.Upsert("id", sequence_by="_commit_version", delete_when=IS_REMOVED, exclude=MARKS)
    mirror = lh.silver(lh.changes(SOURCE), name="t", write=write)(lambda feed: feed)
    source = lake.create(SOURCE.name, frame((1, "a")), properties=FEED)
    for value in "bc":
        source.upsert(frame((1, value)), "id")
        lake.refresh(mirror)
    assert rows_of(lake, mirror) == [(1, "c")]
