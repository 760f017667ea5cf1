import random

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import bag, land, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))
GOOD = lh.quarantine("good", pl.col("value") != "bad")


def table(source=RAW, expect=(GOOD,), **options):
    write = lh.Upsert(["id"], snapshot=True, **options)
    declare = lh.silver(source, name="t", write=write, expect=expect)
    return declare(lambda raw: raw.select("id", "seq", "value"))


def deliver(folder, *rows):
    lines = ["id,seq,value", *(",".join(map(str, row)) for row in rows)]
    land(folder, f"{len(list(folder.glob('landing/*'))):03}.csv", "\n".join(lines))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sequence", ["kept", "excluded", None])
def test_snapshots_equal_a_replay_however_they_are_split(lake, tmp_path, seed, sequence):
    chance, latest, bad = random.Random(seed), {}, 0
    exclude = ["seq"] if sequence == "excluded" else []
    current = table(
        sequence_by=sequence and "seq", exclude=exclude, delete_when=pl.col("value") == "gone"
    )
    for _ in range(12):
        values = ["a", "b", "c", "bad", "gone"]
        rows = [(chance.randrange(6), chance.randrange(9), chance.choice(values)) for _ in range(9)]
        deliver(tmp_path, *rows)
        latest = {key: latest[key] for key, _, _ in rows if key in latest}
        for row in rows:
            bad += row[2] == "bad"
            if row[2] != "bad" and (not sequence or row[1] >= latest.get(row[0], row)[1]):
                latest[row[0]] = row
        if chance.random() < 0.5:
            lake.refresh(current)
            live = [row[::2] if exclude else row for row in latest.values() if row[2] != "gone"]
            assert bag(lake.table(current).scan()) == bag(live)
            assert len(rows_of(lake, "silver.t_quarantine")) == bad


def test_only_what_differs_from_the_last_snapshot_changes(lake, tmp_path):
    deliver(tmp_path, (1, 0, "a"), (2, 0, "a"), (3, 0, "a"))
    lake.refresh(table())
    deliver(tmp_path, (1, 0, "a"), (2, 0, "bad"), (4, 0, "a"))
    lake.refresh(table())
    changes = lake.table("silver.t").changes(1).select("id", "_change_type")
    assert bag(changes) == bag([(3, "delete"), (4, "insert")])


@pytest.mark.parametrize("before", [[], [(2, 0, "b")]], ids=["alone", "after a good one"])
@pytest.mark.parametrize("empty", ["", "id,seq,value\n", "id,seq,value\n,0,bad\n"])
def test_an_empty_snapshot_is_an_error_until_a_full_one_comes(lake, tmp_path, empty, before):
    deliver(tmp_path, (1, 0, "a"))
    lake.refresh(table())
    for row in before:
        deliver(tmp_path, row)
    land(tmp_path, "001_empty.csv", empty)
    with pytest.raises(lh.RefreshError, match=r"silver.t: the newest snapshot, 001_empty.csv"):
        lake.refresh(table())
    assert rows_of(lake, "silver.t") == [(1, 0, "a")]
    deliver(tmp_path, (3, 0, "c"))
    lake.refresh(table())
    assert rows_of(lake, "silver.t") == [(3, 0, "c")]


def test_snapshots_need_files(lake):
    lake.create("source.rows", pl.DataFrame({"id": [1], "seq": [1], "value": ["a"]}))
    with pytest.raises(lh.RefreshError, match="must be a bronze table of files"):
        lake.refresh(table(lh.external("source.rows")))
