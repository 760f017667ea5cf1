"""A keyed table that Spark loads goes on exactly as one that was loaded on one machine."""

import random
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import actions, bag, land, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "at": pl.Int64, "n": pl.Int64}))
NAMES, EVENTS = lh.external("source.names"), lh.external("source.events")
IS_DELETE = pl.col("op") == "d"


def deliver(folder, chance, number, count):
    def line():
        values = chance.randrange(60), chance.randrange(4), chance.randrange(-1, 9)
        return ",".join([*map(str, values), chance.choice("uuud")])

    land(folder, f"{number}.csv", "\n".join(["id,at,n,op", *(line() for _ in range(count))]))


def named(raw, names):
    return raw.select("id", "at", "n", "op").join(names, on="n", how="left")


@pytest.mark.slow
@pytest.mark.parametrize(
    "write",
    [
        lh.Upsert(["id"], sequence_by="at", delete_when=IS_DELETE, exclude=["op"]),
        lh.Upsert(["id"], sequence_by="at", exclude=["at"]),
        lh.Upsert(["id"], delete_when=IS_DELETE),
        lh.Scd2(["id"], sequence_by="at", delete_when=IS_DELETE, exclude=["op"]),
    ],
)
def test_a_first_load_and_what_follows_equal_the_local_ones(spread, scheduler, tmp_path, write):
    chance, rules = random.Random(1), [lh.quarantine("not_negative", pl.col("n") >= 0)]
    spread.create(NAMES.name, pl.DataFrame({"n": [1, 2, 2], "name": ["one", "two", "two"]}))
    tables = [
        lh.silver(RAW, NAMES, name=engine, write=write, expect=rules, engine=engine)(named)
        for engine in ("polars", "spark")
    ]
    deliver(tmp_path, chance, 0, 150)
    for number, (count, reset) in enumerate([(150, ()), (40, ()), (20, tables), (20, ())], 1):
        deliver(tmp_path, chance, number, count)
        jobs, reports = scheduler.jobs, spread.refresh(tables, reset=reset)
        local, report = reports["silver.polars"], reports["silver.spark"]
        assert (scheduler.jobs > jobs) == ("on Spark" in report.reason) == (number in (1, 3))
        assert report.checks["not_negative"].failed == local.checks["not_negative"].failed
        for suffix in ("", "_quarantine"):
            one, other = (spread.table(it.name + suffix) for it in tables)
            assert bag(one.scan()) == bag(other.scan())
            feeds = [it.changes(0).drop("_commit_timestamp") for it in (one, other)]
            assert bag(feeds[0]) == bag(feeds[1])
    assert len(actions(spread.table(tables[1]), "add", 0)) > 1


@pytest.mark.slow
@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
@pytest.mark.parametrize("has_truncate", [False, True])
def test_partial_events_load_on_spark_unless_one_is_a_truncate(
    spread, tmp_path, mode, has_truncate
):
    write = mode(
        "id", sequence_by="at", truncate_when=pl.col("op") == "t", ignore_nulls=True, exclude="op"
    )
    table = lh.silver(RAW, name="t", write=write, engine="spark")(
        lambda raw: raw.select("id", "at", "n", "op")
    )
    lines = [f"{key},{at},{n},u" for key in range(20) for at, n in ((1, 1), (5, ""))]
    land(tmp_path, "1.csv", "\n".join(["id,at,n,op", *lines, *[",2,,t"] * has_truncate]))
    report = spread.refresh(table)["silver.t"]
    assert ("on Spark" in report.reason) != has_truncate
    assert any("has a truncate" in it for it in report.warnings) == has_truncate
    land(tmp_path, "2.csv", "id,at,n,op\n0,3,3,u")
    spread.refresh(table)
    latest = [it[:3] for it in rows_of(spread, "silver.t") if it[1] == 5]
    assert sorted(latest) == [
        (0, 5, 3),
        *((k, 5, None if has_truncate else 1) for k in range(1, 20)),
    ]


@pytest.mark.parametrize("keys", [["id"], ["shop", "day", "id"]])
def test_each_file_holds_a_range_of_the_keys(spread, keys):
    rows = pl.select(id=pl.int_range(500).shuffle(0)).with_columns(
        shop=(pl.col("id") % 2).cast(pl.String), day=(pl.col("id") % 3).cast(pl.Date)
    )
    spread.create(EVENTS.name, pl.concat([rows, rows]))
    latest = lh.silver(EVENTS, name="latest", write=lh.Upsert(keys), engine="spark")(lambda r: r)
    spread.refresh(latest)
    paths = Path(spread.table(latest).uri).glob("*.parquet")
    files = [pl.read_parquet(path).sort(keys) for path in paths]
    files.sort(key=lambda file: file.select(keys).row(0))
    assert pl.concat(files).equals(rows.sort(keys))
    assert max(map(len, files)) < 300


def test_a_null_key_is_refused(spread, tmp_path):
    land(tmp_path, "1.csv", "id,at,n\n1,1,1\n,2,2\n")
    latest = lh.silver(RAW, name="latest", write=lh.Upsert(["id"]), engine="spark")
    with pytest.raises(lh.RefreshError, match=r'silver.latest: the key column "id" is null'):
        spread.refresh(latest(lambda raw: raw.select("id", "n")))


def test_ties_that_only_the_change_feed_settles_are_loaded_locally(spread):
    events = spread.create(EVENTS.name, pl.DataFrame({"id": [1, 2], "n": [9, 9]}))
    latest = lh.silver(EVENTS, name="latest", write=lh.Upsert(["id"]), engine="spark")(lambda r: r)
    assert "on Spark" in spread.refresh(latest)[latest.name].reason

    events.append(pl.DataFrame({"id": [1], "n": [3]}))
    report = spread.refresh(latest, reset=latest)[latest.name]
    assert report.reason == "It was reset. It also takes in what is new."
    assert "loaded without Spark" in report.warnings[0]
    assert rows_of(spread, latest) == [(1, 3), (2, 9)]
