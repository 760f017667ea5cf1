"""Truncates and events that lack values give what a plain model gives, however they are split."""

import json
import random
from itertools import groupby

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.memory import budget
from tests.tables import land, rows_of

LEFT_OUT = "__debezium_unavailable_value"
TYPES = {"id": pl.Int64, "at": pl.Int64, "op": pl.String, "a": pl.String, "b": pl.String}
RAW = lh.bronze("raw", lh.Files("*.jsonl", schema=TYPES))
OP = pl.col("op")
KINDS = ["arrival", "sequence", "hidden", "pair", "history"]


def declared(kind, *, ignore_nulls):
    options = {"delete_when": OP == "d", "truncate_when": OP == "t", "ignore_nulls": ignore_nulls}
    write = {
        "arrival": lh.Upsert("id", exclude=["op", "at"], **options),
        "sequence": lh.Upsert("id", sequence_by="at", exclude="op", **options),
        "hidden": lh.Upsert("id", sequence_by="at", exclude=["op", "at"], **options),
        "pair": lh.Upsert("id", sequence_by=["day", "at"], exclude=["op", "day"], **options),
        "history": lh.Scd2("id", sequence_by="at", exclude=["op", "at"], **options),
    }[kind]
    day = {"day": pl.col("at") // 3} if kind == "pair" else {}
    return lh.silver(RAW, name="t", write=write)(
        lambda raw: raw.select("id", "at", "op", "a", pl.col("b").str.to_uppercase(), **day)
    )


def drawn(draw, *, ignore_nulls):
    op = draw.choices("udt", [12, 2, 1])[0]
    values = ["x", "y", "z", "w", None, *([None] * 3 if ignore_nulls else [LEFT_OUT] * 2)]
    row = {"id": draw.randrange(3), "a": draw.choice(values), "b": draw.choice(values)}
    return {"op": op, "at": draw.randrange(9), **({} if op == "t" else row)}


def states(events, kind, *, ignore_nulls):
    """The source table after each moment."""
    table = {}
    if kind != "arrival":
        events = sorted(events, key=lambda it: it["at"])
    for at, together in groupby(events, lambda it: it["at"]):
        for event in together:
            if event["op"] == "t":
                table.clear()
            elif event["op"] == "d":
                table.pop(event["id"], None)
            else:
                row = dict(table.get(event["id"], {}), at=at)
                for name, value in ("a", event["a"]), ("b", event["b"]):
                    if value == LEFT_OUT or (value is None and ignore_nulls):
                        row.setdefault(name, value)
                    else:
                        row[name] = value.upper() if value and name == "b" else value
                table[event["id"]] = row
        yield at, dict(table)


def expected(events, kind, *, ignore_nulls):
    moments = list(states(events, kind, ignore_nulls=ignore_nulls))
    if kind != "history":
        shown = ["at", "a", "b"] if kind in ("sequence", "pair") else ["a", "b"]
        return [(key, *map(row.get, shown)) for key, row in moments[-1][1].items()]
    rows = []
    for key in range(3):
        seen = [(at, key in it and (it[key]["a"], it[key]["b"])) for at, it in moments]
        starts = [next(run) for _, run in groupby(seen, lambda it: it[1])]
        ends = [at for at, _ in starts[1:]] + [None]
        rows += [(key, *it, at, end) for (at, it), end in zip(starts, ends, strict=True) if it]
    return rows


def play(lake, folder, seed, kind, ignore_nulls):
    draw, table, events = random.Random(seed), declared(kind, ignore_nulls=ignore_nulls), []
    first = [{"op": "u", "id": key, "at": 0, "a": "x", "b": "x"} for key in range(3)]
    for number in range(5):
        new = first * (number == 0)
        new += [drawn(draw, ignore_nulls=ignore_nulls) for _ in range(draw.randint(1, 6))]
        events += new
        lines = (json.dumps({**it, "file": number}) for it in new)
        land(folder, f"{number}.jsonl", "".join(f"{it}\n" for it in lines))
        rows = expected(events, kind, ignore_nulls=ignore_nulls)
        if any(LEFT_OUT in row for row in rows):
            with pytest.raises(lh.RefreshError, match="no earlier event gives its value"):
                lake.refresh(table)
            continue
        lake.refresh(table)
        assert rows_of(lake, "silver.t") == sorted(rows, key=repr), events
    if any(LEFT_OUT in row for row in rows):
        return
    lake.verify(table)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "SLICE_BYTES", 1500)
        lake.refresh(table, reset=[table])
        assert rows_of(lake, "silver.t") == sorted(rows, key=repr), events
        lake.verify(table)


@pytest.mark.parametrize("ignore_nulls", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *((kind, 0) for kind in ("sequence", "history")),
        *(pytest.param(kind, 1, marks=pytest.mark.slow) for kind in KINDS),
    ],
)
def test_late_and_partial_events_give_the_rows_of_the_source(
    lake, tmp_path, seed, kind, ignore_nulls
):
    play(lake, tmp_path, f"{seed}{kind}", kind, ignore_nulls)
