"""The tables that the tests of `verify` build, and the harms that it must find."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import expire_log, vacuum_all

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))


SOURCE, NAMES = lh.external("source.events"), lh.external("source.names")


ID, GONE, T = pl.col("id"), pl.col("value") == "gone", "silver.t"


WRITES = {
    "append": lh.Append(),
    "upsert": lh.Upsert("id", delete_when=GONE),
    "sequence": lh.Upsert("id", sequence_by="seq", delete_when=GONE),
    "excluded": lh.Upsert("id", sequence_by="seq", delete_when=GONE, exclude="seq"),
    "snapshot": lh.Upsert("id", sequence_by="seq", snapshot=True),
    "history": lh.Scd2("id", sequence_by="seq", delete_when=GONE),
    "history by two": lh.Scd2("id", sequence_by=["seq", "value"], track="value"),
}


FILES = [
    [(1, 5, "a"), (2, 5, "a"), (3, 5, "a"), (4, 5, "a")],
    [(1, 3, "b"), (2, 6, "gone"), (3, 5, "b"), (5, 1, "a")],
    [(1, 7, "c"), (2, 4, "late"), (3, 2, "c"), (6, 1, "a")],
]


HARMS = {
    "edited": lambda it: it.update(ID == 6, set={"value": pl.lit("x")}),
    "doubled": lambda it: it.append(it.scan().filter(ID == 6).collect()),
    "lost": lambda it: it.delete(ID == 6),
}


slow = pytest.mark.slow


def events(rows):
    return rows.select("id", "seq", "value")


def shouted(rows):
    return rows.select("id", "seq", pl.col("value").replace({"a": "A"}))


def frame(rows):
    return pl.DataFrame(rows, {"id": pl.Int64, "seq": pl.Int64, "value": pl.String}, orient="row")


def table(mode, function=events, inputs=(RAW,), **options):
    return lh.silver(*inputs, name="t", write=WRITES[mode], **options)(function)


def differences(lake, dataset, name=T):
    with pytest.raises(lh.VerifyError) as raised:
        lake.verify(dataset)
    return raised.value.differences[name]


def assert_each_harm_is_found(lake, dataset):
    stored = lake.table(T)
    for harm, marks in zip(HARMS.values(), [None, ["unexpected"], ["missing"]], strict=True):
        before = stored.scan().collect()
        harm(stored)
        found = differences(lake, dataset)
        assert set(found["id"]) == {6}
        assert marks is None or found["_difference"].to_list() == marks
        stored.overwrite(before)


def forget_history(stored):
    stored.optimize()
    vacuum_all(stored)
    expire_log(stored)
