"""Random files, a table of each kind, and a fresh build as the answer."""

import os
import shutil
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from tests.tables import bag

TYPES = dict.fromkeys(("k", "seq", "v"), pl.Int64) | {"op": pl.String}
HEADER = "k,seq,v,w,op\n"
OF_THE_LOAD = ("_delivery", "_ingested_at")
IS_DELETE, IS_TRUNCATE = pl.col("op") == "d", pl.col("op") == "t"


def put(folder, name, *lines, header=HEADER):
    """Land a file. Each gets a later time than the one before."""
    landing = Path(folder, "landing")
    path = landing / name
    path.parent.mkdir(parents=True, exist_ok=True)
    latest = max((it.stat().st_mtime for it in landing.rglob("*.*")), default=1.7e9)
    path.write_text(header + "".join(f"{line}\n" for line in lines))
    os.utime(path, (latest + 100, latest + 100))
    return path


def source(name="raw", pattern="in/**/*", **options):
    return lh.bronze(name, lh.Files(pattern, schema=TYPES, order="name"), **options)


def table(name, inputs, function=None, **options):
    inputs = inputs if isinstance(inputs, list) else [inputs]
    function = function or (lambda rows: rows.select("k", "seq", "v", "w", "op"))
    return lh.silver(*inputs, name=name, **options)(function)


def live(rows):
    return rows.filter(pl.col("op") == "u")


def kinds(raw, other, dumps):
    """Each makes the tables of one kind. `raw` and `other` have events, and `dumps` snapshots."""
    rules = [lh.quarantine("small", pl.col("v").fill_null(0) < 4), lh.warn("odd", pl.col("v") != 1)]
    events = {"delete_when": IS_DELETE, "truncate_when": IS_TRUNCATE}

    def plain(rows):
        return rows.filter(~IS_TRUNCATE).select("k", "seq", "v", "w", "op")

    def upsert(name="upsert", **options):
        write = lh.Upsert("k", delete_when=IS_DELETE, **options)
        return table(name, raw, plain, write=write)

    def log(name):
        return table(name, raw, plain, write=lh.Append())

    def both(one, two):
        return pl.concat([plain(one), plain(two)])

    def computed(rows):
        return plain(rows).with_columns(k=pl.col("k") % 3)

    mirror = lh.Upsert(
        "k",
        sequence_by="seq",
        delete_when=pl.col("_change_type") == "delete",
        exclude=["_change_type", "_commit_version", "_commit_timestamp"],
    )
    return {
        "append": lambda: table("append", raw, write=lh.Append(), expect=rules),
        "narrow": lambda: table("narrow", raw, lambda it: it.select("v"), write=lh.Append()),
        "whole": lambda: table("whole", raw, lambda it: it, write=lh.Append(), expect=rules),
        "upsert": upsert,
        "sequenced": lambda: upsert("sequenced", sequence_by="seq"),
        "hidden": lambda: upsert("hidden", sequence_by="seq", exclude=["seq", "op"]),
        "partial": lambda: upsert("partial", sequence_by="seq", ignore_nulls=True),
        "computed": lambda: table("computed", raw, computed, write=lh.Upsert("k"), expect=rules),
        "truncated": lambda: table(
            "truncated", raw, write=lh.Upsert("k", sequence_by="seq", **events)
        ),
        "history": lambda: table(
            "history", raw, write=lh.Scd2("k", sequence_by="seq", track="v", **events), expect=rules
        ),
        "patched": lambda: table(
            "patched", raw, plain, write=lh.Scd2("k", sequence_by="seq", ignore_nulls=True)
        ),
        "dump": lambda: table("dump", dumps, write=lh.Upsert("k", snapshot=True), expect=rules),
        "dated_dump": lambda: table(
            "dated_dump",
            dumps,
            lambda it: it.select("k", "seq", "v"),
            write=lh.Upsert("k", sequence_by="seq", snapshot=True),
        ),
        "dump_history": lambda: table(
            "dump_history", dumps, write=lh.Scd2("k", sequence_by="seq", snapshot=True)
        ),
        "chained": lambda: table("chained", log("log_1"), write=lh.Upsert("k")),
        "chained_history": lambda: table(
            "chained_history", log("log_2"), write=lh.Scd2("k", sequence_by="seq")
        ),
        "chained_log": lambda: table("chained_log", log("log_3"), write=lh.Append()),
        "through_view": lambda: table(
            "through_view",
            table("view_1", raw, plain),
            lambda it: it.select("k"),
            write=lh.Append(),
        ),
        "totals": lambda: table(
            "totals",
            upsert("upsert_1", sequence_by="seq"),
            lambda it: it.group_by("v").agg(pl.len(), pl.sum("seq")),
        ),
        "mirror": lambda: table(
            "mirror",
            lh.changes(table("upsert_2", raw, live, write=lh.Upsert("k", sequence_by="seq"))),
            lambda it: it.filter(pl.col("_change_type") != "update_preimage").drop(OF_THE_LOAD),
            write=mirror,
        ),
        "stacked": lambda: table(
            "stacked",
            table("upsert_3", raw, live, write=lh.Upsert("k", sequence_by="seq")),
            write=lh.Upsert("k", sequence_by="seq"),
        ),
        "feed": lambda: table("feed", lh.changes(raw), write=lh.Append()),
        "merged_log": lambda: table("merged_log", [raw, lh.stream(other)], both, write=lh.Append()),
        "merged": lambda: table(
            "merged",
            [raw, lh.stream(other)],
            both,
            write=lh.Upsert("k", sequence_by=["seq", "op", "w"]),
        ),
    }


def contents(lake, datasets):
    """Each built table's columns and rows, but for what says when bronze loaded them."""
    found = {}
    for name in (name for it in datasets for name in (it.name, it.quarantine) if name):
        try:
            rows = lake.table(name).scan().drop(OF_THE_LOAD, strict=False).collect()
        except lh.LakehouseError:
            continue
        found[name] = sorted(rows.columns), bag(rows.select(sorted(rows.columns)))
    return found


def fresh(folder, datasets, without):
    """The tables that the other landed files give."""
    place = Path(folder, "fresh")
    shutil.rmtree(place, ignore_errors=True)
    shutil.copytree(Path(folder, "landing"), place / "landing")
    for name in without:
        (place / "landing" / name).unlink(missing_ok=True)
    lake = lh.Lakehouse(place / "lake", place / "landing")
    lake.refresh(datasets)
    return contents(lake, datasets)


def assert_as_fresh(lake, folder, datasets, without):
    found = contents(lake, datasets)
    for name, expected in fresh(folder, datasets, without).items():
        assert found[name] == expected, name
    for name, sentence in lake.verify(datasets).items():
        assert "not compared" not in sentence, name
