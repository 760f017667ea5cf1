"""A refresh that spills gives the rows, the change feed and the state of one that does not."""

import random
from collections import Counter

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sizes import bytes_of
from lakehouse_assets.memory.spill import Spill

ID, OP = pl.col("id"), pl.col("op")
FEED = {"delta.enableChangeDataFeed": "true"}
SLICE_BYTES = 6000
RAW = lh.bronze("raw", lh.Files("*.parquet", order="name"))
EVENTS = {"sequence_by": "seq", "delete_when": OP == "d", "truncate_when": OP == "t"}
WRITES = {
    "upsert": lh.Upsert("id", **EVENTS),
    "upsert of partial events": lh.Upsert("id", **EVENTS, ignore_nulls=True, exclude=["seq"]),
    "upsert by arrival": lh.Upsert("id", delete_when=OP == "d", truncate_when=OP == "t"),
    "history": lh.Scd2("id", **EVENTS),
    "snapshot": lh.Upsert("id", snapshot=True),
    "snapshot with a sequence": lh.Upsert("id", sequence_by="seq", exclude=["seq"], snapshot=True),
    "history of snapshots": lh.Scd2("id", sequence_by="seq", snapshot=True),
    "append": lh.Append(),
}


QUICK = ("upsert", "history of snapshots")


def little_memory(patch):
    patch.setattr(budget, "SLICE_BYTES", SLICE_BYTES)
    patch.setattr("lakehouse_assets.ivm.streaming.pieces._FIRST_ROWS", 8)


def bag(rows):
    return Counter(map(repr, rows.drop("_commit_timestamp", strict=False).collect().rows()))


def delivery(dice, day, *, is_snapshot):
    """Low keys come late, so that the first slices only insert."""
    keys = range(max(60 - 30 * day, 0), 120)
    if is_snapshot:
        ids = dice.sample(keys, dice.choice([3, 50, 60]))
        ops, seqs = ["u"] * len(ids), [day] * len(ids)
    else:
        ids = dice.choices(keys, k=70)
        ops = dice.choices("udt", [50, 8, day == 2], k=70)
        seqs = [day * 40 + it for it in dice.sample(range(100), 70)]
    texts = [dice.choice([None, "bad", "a" * 20, "b" * 90]) for _ in ids]
    return pl.DataFrame({"id": ids, "seq": seqs, "op": ops, "text": texts})


def history(folder, write, seed):
    """The table, its quarantine and its feed after each refresh. The third file comes late."""
    dice, seen = random.Random(seed), []
    (folder / "landing").mkdir(parents=True)
    lake = lh.Lakehouse(folder / "lake", folder / "landing")
    rule = lh.quarantine("good", pl.col("text").ne_missing("bad"))
    key = ID.cast(pl.String).cast(pl.Categorical) if seed % 2 else ID.cast(pl.Int16)
    table = lh.silver(RAW, name="table", write=write, expect=[rule])(
        lambda raw: raw.select(key, "seq", "op", "text")
    )
    for days in ([0], [1, 3], [2], [4, 5]):
        for day in days:
            rows = delivery(dice, day, is_snapshot=getattr(write, "snapshot", False))
            rows.write_parquet(folder / f"landing/2026-03-0{day + 1}.parquet")
        version = lake.refresh(table)[table.name].version
        held = lake.table(table)
        seen += [bag(held.scan()), bag(lake.table(table.quarantine).scan())]
        seen.append(bag(held.changes(version)))
    return seen


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "mode"),
    [
        pytest.param(seed, mode, marks=() if mode in QUICK else pytest.mark.slow)
        for seed, mode in enumerate(WRITES)
    ],
)
def test_slices_change_nothing(tmp_path, monkeypatch, mode, seed):
    whole = history(tmp_path / "whole", WRITES[mode], seed)
    little_memory(monkeypatch)
    assert history(tmp_path / "sliced", WRITES[mode], seed) == whole


@pytest.fixture
def largest(monkeypatch):
    """The bytes of each frame that reaches a spill or a transaction."""
    sizes = []

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(self, rows, *others):
            sizes.append(bytes_of(rows) if isinstance(rows, pl.DataFrame) else 0)
            return original(self, rows, *others)

        monkeypatch.setattr(owner, name, watched)

    for owner, name in [(Spill, "add"), (Transaction, "insert"), (Transaction, "record")]:
        watch(owner, name)
    return sizes


@pytest.mark.parametrize("write", [lh.Upsert("id"), lh.Append()], ids=["upsert", "append"])
def test_a_function_that_widens_rows_is_bounded_by_what_it_gives(lake, monkeypatch, largest, write):
    source = lake.create("a.source", pl.DataFrame({"id": [0]}), properties=FEED)
    wide = lh.silver(lh.external("a.source"), name="wide", write=write)(
        lambda rows: rows.with_columns(text=ID.cast(pl.String).str.zfill(300))
    )
    lake.refresh(wide)
    source.append(pl.select(id=pl.int_range(1, 200)))
    little_memory(monkeypatch)
    largest.clear()
    report = lake.refresh(wide)[wide.name]
    assert max(largest) < 2 * SLICE_BYTES
    assert (report.version, report.rows_added) == (1, 199)
    assert lake.table(wide).scan().collect()["id"].sort().to_list() == list(range(200))


def test_narrow_deletes_of_wide_rows_are_sliced_by_the_rows(lake, monkeypatch, largest):
    rows = pl.select(id=pl.int_range(100), gone=False)
    source = lake.create("a.source", rows, properties=FEED)
    write = lh.Upsert("id", delete_when=pl.col("gone"))
    wide = lh.silver(lh.external("a.source"), name="wide", write=write)(
        lambda it: it.with_columns(text=pl.when(~pl.col("gone")).then(ID.cast(str).str.zfill(400)))
    )
    lake.refresh(wide)
    source.append(rows[1:].with_columns(gone=True))
    little_memory(monkeypatch)
    lake.refresh(wide)
    assert max(largest[-10:]) < 2 * SLICE_BYTES
    assert lake.table(wide).scan().collect()["id"].to_list() == [0]


def test_a_backlog_of_updates_is_consolidated_in_slices(lake, monkeypatch):
    rows = pl.select(id=pl.int_range(60), seq=pl.lit(0, pl.Int64), text=pl.lit("a" * 50))
    source, declared = lake.create("a.source", rows, properties=FEED), lh.external("a.source")
    now = lh.silver(declared, name="now", write=lh.Upsert("id", sequence_by="seq"))(lambda it: it)
    past = lh.silver(declared, name="past", write=lh.Scd2("id", sequence_by="seq"))(lambda it: it)
    lake.refresh(now, past)
    little_memory(monkeypatch)
    source.update(ID % 2 == 0, set={"seq": pl.lit(1), "text": pl.lit("b" * 50)})
    source.update(ID % 4 == 0, set={"seq": pl.lit(2), "text": pl.lit("c" * 50)})
    lake.refresh(now, past)
    assert bag(lake.table(now).scan()) == bag(source.scan())
    spans = lake.table(past).scan().collect()["valid_from"]
    assert Counter(spans) == {0: 60, 1: 30, 2: 15}
    source.update(ID >= 0, set={"seq": pl.when(ID == 59).then(-1).otherwise(3)})
    with pytest.raises(lh.RefreshError, match="old images would stay"):
        lake.refresh(now)
    assert lake.table(now).version == 1
