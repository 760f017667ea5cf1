"""Upserts and histories over Debezium's events."""

import base64

import polars as pl
import pytest

import lakehouse_assets as lh

LEFT_OUT = "__debezium_unavailable_value"


ENCODED = base64.b64encode(LEFT_OUT.encode()).decode()


OP, V = pl.col("_op"), pl.col("v")


slow = pytest.mark.slow


def mirror(function=lambda it: it, *, mode=lh.Upsert, types=(), expect=(), **options):
    files = lh.Files("*.jsonl", format="debezium", schema={"id": pl.Int64, **dict(types)})
    options = {"delete_when": OP == "d", **options}
    write = mode("id", sequence_by="at", exclude=["_op", "at"], **options)
    at = pl.col("_event").str.json_path_match("$.source.lsn").cast(pl.Int64)

    @lh.silver(lh.bronze("raw", files), write=write, expect=expect)
    def t(raw):
        return function(raw.select(pl.exclude("^_.*$"), "_op", at=at))

    return t


def row(v, n="1", key=1):
    return {"id": key, "v": v, "n": n}
