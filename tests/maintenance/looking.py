"""What the maintenance tests share: a table's files as delta-rs and the disk have them."""

import json
from datetime import timedelta
from pathlib import Path

import polars as pl
from deltalake import DeltaTable

from lakehouse_assets.storage.store import LocalStore
from tests.tables import files_under

FEED = {"delta.enableChangeDataFeed": "true"}
VECTORS = {**FEED, "delta.enableDeletionVectors": "true"}
NOW = {"retain": timedelta(0), "force": True}


def numbered(ids, value=0):
    return pl.DataFrame({"id": list(ids)}, {"id": pl.Int64}).with_columns(n=pl.lit(value, pl.Int64))


def live(table):
    """One row for each live file, with its statistics."""
    return pl.DataFrame(DeltaTable(table.uri).get_add_actions(flatten=True))


def on_disk(table):
    """Data, vector and change files, and anything else outside the log and the state."""
    paths = (path.relative_to(table.uri).as_posix() for path in files_under(table.uri))
    return {path for path in paths if not path.startswith(("_delta_log", "_lakehouse"))}


def commit_by_hand(table, *actions):
    info = {"operation": "WRITE", "inCommitTimestamp": _last_time(table) + 1}
    path = Path(table.uri, "_delta_log", f"{table.version + 1:020}.json")
    path.write_text("\n".join(map(json.dumps, [{"commitInfo": info}, *actions])))


def _last_time(table):
    return table.history()["timestamp"].dt.epoch("ms")[0]


def before_first(monkeypatch, method, wanted, interfere):
    """Run `interfere` once, just before the storage's `method` is given a path with `wanted`."""
    original, pending = getattr(LocalStore, method), [interfere]

    def patched(store, path, *arguments):
        if wanted in store.url(path) and pending:
            pending.pop()()
        return original(store, path, *arguments)

    monkeypatch.setattr(LocalStore, method, patched)
    return pending


def modes(reports):
    return {report.mode for report in reports.values()}


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in files_under(folder)}


def oldest_commit(table):
    return table.history()["version"].min()
