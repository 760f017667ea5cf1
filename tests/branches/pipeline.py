"""A small pipeline with every kind of state, and its variants on a branch."""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from tests.tables import bag, files_under, land

COLUMNS = ["id", "at", "email", "region", "amount"]
TYPES = dict.fromkeys(("id", "at", "amount"), pl.Int64)
BRIEF = {"delta.logRetentionDuration": "interval 0 seconds"}


@dataclass(frozen=True)
class Pipeline:
    raw: lh.Dataset
    orders: lh.Dataset
    history: lh.Dataset
    log: lh.Dataset
    latest: lh.Dataset
    totals: lh.Dataset

    @property
    def all(self):
        return list(vars(self).values())


def pipeline(*, factor=1, least=0):
    """`factor` changes one gold function, and `least` one silver function."""
    raw = lh.bronze("raw", lh.Files("orders/*.csv", schema=TYPES), properties=BRIEF)
    rule = lh.quarantine("positive", pl.col("amount") > 0)

    @lh.silver(raw, write=lh.Upsert("id", sequence_by="at"), expect=[rule], properties=BRIEF)
    def orders(raw):
        return raw.filter(pl.col("amount").abs() >= least).select(COLUMNS)

    @lh.silver(raw, write=lh.Scd2("id", sequence_by="at"), properties=BRIEF)
    def history(raw):
        return raw.select(COLUMNS)

    @lh.silver(raw, write=lh.Append(), partition_by="region", properties=BRIEF)
    def log(raw):
        return raw.select(COLUMNS)

    @lh.silver(log, write=lh.Upsert("id", sequence_by="at"), properties=BRIEF)
    def latest(log):
        return log

    @lh.gold(orders, strategy="incremental", properties=BRIEF)
    def totals(orders):
        amount = pl.col("amount") * factor
        return orders.group_by("region").agg(total=amount.sum(), top=amount.max())

    return Pipeline(raw, orders, history, log, latest, totals)


def row(key, at, amount=10):
    return key, at, f"user{key}@example.com", ("north", "so uth")[key % 2], amount


def deliver(folder, name, rows):
    lines = (",".join(map(str, it)) for it in [COLUMNS, *rows])
    return land(folder, f"orders/{name}.csv", "\n".join(lines) + "\n")


def contents(lake, declared):
    """The rows of each table below bronze, and bronze's without the columns that loading adds."""
    found = {it.name: bag(lake.table(it).scan()) for it in declared.all[1:]}
    return found | {"bronze.raw": bag(lake.table(declared.raw).scan().select(COLUMNS))}


def modes(reports):
    return {name: it.mode for name, it in reports.items() if it.mode != "skip"}


def outside_branches(root):
    """The content of every file of the original."""
    files = (it for it in files_under(root) if "_branches" not in it.relative_to(root).parts)
    return {it: hashlib.sha256(it.read_bytes()).digest() for it in files}


def squeeze(lake, declared):
    """Compact, and delete every file and commit that nothing holds."""
    for dataset in declared.all:
        lake.table(dataset).optimize()
    return lake.maintain(declared.all, retain=timedelta(0), force=True)


def holding(folder, text):
    """The files that have the text, in their bytes or in a Parquet column."""

    def has(path: Path):
        data = path.read_bytes()
        if data[:4] == b"PAR1":
            data += repr(pl.read_parquet(data).rows()).encode()
        return text.encode() in data

    return [it for it in files_under(folder) if has(it)]
