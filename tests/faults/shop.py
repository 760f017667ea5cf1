"""A tiny shop: the states that it starts from, the jobs that are disturbed, and what they leave."""

import json
import os
import shutil
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import polars as pl
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.shop import gold, silver
from lakehouse_assets.shop.delivery import deliver
from lakehouse_assets.storage import clock
from tests import tiny_limits

CUSTOMER = 7
"""Moves every day, has an order in quarantine every day, and asks to be erased."""
_EMAIL = f"ustomer{CUSTOMER}@"
_DAYS = 10
_LONG_AGO = 60 * 24 * 3600
BRANCHES = {
    "orders": [silver.orders],
    "customers": [silver.customers, silver.customer_history],
    "products": [silver.products],
    "all": [silver, gold],
}
"""A step is disturbed in the first of these that takes it, since a smaller one runs sooner."""
JOBS = {
    "refresh": lambda lake, tables: lake.refresh(tables, strategy="incremental"),
    "maintain": lambda lake, tables: lake.maintain(tables),
    "erase": lambda lake, tables: lake.erase(tables, where=pl.col("customer_id") == CUSTOMER),
}


class _FrequentCheckpoints:
    def properties(self, name, layer=None):
        return {"delta.checkpointInterval": "4"}


@dataclass(frozen=True)
class Scene:
    name: str
    start: int
    """The days that are in the tables before."""
    day: int
    """The days that have landed when the job runs. One more lands afterwards."""
    jobs: tuple[str, ...]
    """Several run at once. The first is the one that recovers."""
    branch: str = "all"
    is_tiny: bool = False
    """Whether the size thresholds are so low that the shop spills, slices and indexes."""

    def limits(self):
        return tiny_limits.forced() if self.is_tiny else nullcontext()

    def landing(self, stage, later=0):
        return stage / "landing" / str(self.day + later)

    def open_lake(self, stage, root, later=0):
        return lh.Lakehouse(root, self.landing(stage, later), retention=_FrequentCheckpoints())

    def run(self, lake, job=None):
        return JOBS[job or self.jobs[0]](lake, BRANCHES[self.branch])

    def copy_start(self, stage, root):
        start = stage / "start" / str(self.start)
        names = {each.name for each in gather(BRANCHES[self.branch])}
        root.mkdir()
        for name in _tables(start):
            if name.removesuffix("_quarantine") in names:
                _copy(start.joinpath(*name.split(".")), root.joinpath(*name.split(".")))
        for record in root.glob("*/*/_lakehouse/consumers/*"):
            if json.loads(record.read_text())["consumer"] not in names:
                record.unlink()


_WHOLE = [
    Scene("build", 0, 3, ("refresh",)),
    # Day 5 makes version 4, and the compaction version 8: each gets a checkpoint.
    Scene("refresh", 4, 5, ("refresh",)),
    Scene("maintain", 8, 8, ("maintain",)),
    Scene("erase", 2, 2, ("erase",)),
    Scene("race", 8, 9, ("refresh", "refresh", "maintain")),
]
SCENES = [
    replace(scene, branch=branch)
    for scene in _WHOLE
    for branch in BRANCHES
    if branch != "products" or scene.name not in ("erase", "race")
]
TINY_SCENES = [replace(scene, is_tiny=True) for scene in SCENES]


def prepare(stage, scenes):
    """The days are refreshed long ago, so that maintenance has things to delete."""
    _land_days(stage)
    root, starts = stage / "growing", {scene.start for scene in scenes}
    last = max(starts)
    for day in range(1, last + 1):
        with clock.using(lambda day=day: time.time() - _LONG_AGO + day * 24 * 3600):
            lake = Scene("", day - 1, day, ()).open_lake(stage, root)
            if day == last - 1:  # A few dead files make the same steps as many.
                for name in _tables(root):
                    lake.table(name).vacuum(timedelta(0), force=True)
            # In the end gold stays behind, so that a vacuum must spare its input.
            JOBS["refresh"](lake, [silver] if day == last else [silver, gold])
        if day in starts:
            _copy(root, stage / "start" / str(day))


def _land_days(stage):
    """Each day's folder links to the same files, which so keep their stamps."""
    files = stage / "files"
    for day in range(1, _DAYS + 1):
        deliver(files, scale=0.02)
        moment = f"2026-01-{day:02}T12:00:00Z"
        _add_row(
            files / "orders" / f"day-{day:05}.csv",
            f"{9000 + day},{CUSTOMER},1,0,1.99,{moment},placed,{moment},i\n"
            f"{9100 + day},{CUSTOMER + 1},1,0,1.99,{moment},placed,{moment},i\n"
            f"{9200 + day},{CUSTOMER},1,1,1.99,{moment},placed,{moment},i",
        )
        moved = {"customer_id": CUSTOMER, "name": "Zoe", "email": f"zz.c{_EMAIL}example.com"}
        moved |= {"region": ("north", "south")[day % 2], "updated_at": moment}
        _add_row(files / "customers" / f"day-{day:05}.jsonl", json.dumps(moved))
        prices = pl.read_parquet(files / "products" / "day-00001.parquet").slice(day, 2)
        renamed = prices.with_columns(pl.col("name") + f" {day}")
        renamed.write_parquet(files / "products" / f"new-{day:05}.parquet")
        shutil.copytree(files, stage / "landing" / str(day), copy_function=os.symlink)
        # One that is loaded already is copied in again, which must not load it again.
        (touched := stage / "landing" / str(day) / "products" / "day-00001.parquet").unlink()
        shutil.copy2(files / "products" / touched.name, touched)


def _add_row(path, text):
    with path.open("a") as file:
        file.write(f"{text}\n")


def _copy(source, target):
    def link(old, new):
        # Hints alone are written in place.
        (shutil.copy2 if old.endswith("hints.json") else os.link)(old, new)

    shutil.copytree(source, target, copy_function=link)


def _tables(root):
    return sorted(f"{log.parts[-3]}.{log.parts[-2]}" for log in root.glob("*/*/_delta_log"))


def versions(root):
    logs = {name: root.joinpath(*name.split("."), "_delta_log") for name in _tables(root)}
    return {name: int(max(log.glob("0*.json")).name[:20]) for name, log in logs.items()}


def unreadable(root):
    """What keeps delta-rs from a table's latest version. Our own reader passes over more."""
    for log in root.glob("*/*/_delta_log"):
        if commits := sorted(log.glob("0*.json")):
            name = log.parent.relative_to(root)
            try:
                table = DeltaTable(log.parent)
            except Exception as error:
                yield f"delta-rs cannot open {name}: {error}"
                continue
            if table.version() != int(commits[-1].stem):
                yield f"delta-rs stops at version {table.version()} of {name}."
            if not all(Path(it.removeprefix("file://")).exists() for it in table.file_uris()):
                yield f"delta-rs misses a file of {name}."


def contents(root, since=None):
    """Each table's rows and, after the versions `since`, what its change feed nets to."""
    # Under a name that this process has never read, so that no cache can answer for the disk.
    moved = root.rename(root.with_name(f"{root.name}-{time.monotonic_ns()}"))
    try:
        lake, queries = lh.Lakehouse(moved), {}
        for name, version in versions(moved).items():
            table = lake.table(name)
            queries[name] = _counted(table.scan(), pl.lit(1))
            if since is not None and version > since.get(name, -1):
                adds = pl.col("_change_type").is_in(["insert", "update_postimage"])
                feed = table.changes(since.get(name, -1) + 1)
                queries[f"the feed of {name}"] = _counted(feed, adds.cast(pl.Int32) * 2 - 1)
        found = {name: _netted(query.collect()) for name, query in queries.items()}
        return {name: rows for name, rows in found.items() if rows[1]}
    finally:
        moved.rename(root)


def _counted(rows, count):
    varying = ["_ingested_at", "_change_type", "_commit_version", "_commit_timestamp"]
    return rows.select(pl.exclude(varying), count.alias("count"))


def _netted(rows):
    counts = {}
    for *values, count in rows.iter_rows():
        key = tuple(tuple(each) if isinstance(each, list) else each for each in values)
        counts[key] = counts.get(key, 0) + count
    return str(rows.schema), {row: count for row, count in counts.items() if count}


def traces(root):
    """The files, whole or torn, that still show the customer."""
    files = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return [str(path.relative_to(root)) for path in files if _shows_customer(path)]


def _shows_customer(path):
    content = path.read_bytes()
    if not content.startswith(b"PAR1"):
        return _EMAIL.encode() in content
    if not content.endswith(b"PAR1"):
        return True  # There is no telling.
    rows = pl.read_parquet(content)
    if "customer_id" in rows.columns and CUSTOMER in rows["customer_id"]:
        return True
    return _EMAIL in rows.write_ndjson()
