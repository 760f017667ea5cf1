"""Leaving a table nothing but its live rows."""

from collections.abc import Collection
from datetime import timedelta

from lakehouse_assets.delta.consumers import Hold
from lakehouse_assets.delta.log import FOLDER, Log
from lakehouse_assets.delta.log_truncation import truncate_log
from lakehouse_assets.delta.optimizing import purge
from lakehouse_assets.delta.snapshot import load_snapshot
from lakehouse_assets.delta.state import HELPER_FOLDER, STATE_APP, named_paths, standing, state_path
from lakehouse_assets.delta.vacuuming import vacuum


def drop_past(log: Log, consumers: Collection[str], *, force: bool) -> list[Hold]:
    """Gives those who still need the past, if it had to be kept for them."""
    max_lag = timedelta(0) if force else None
    purge(log)
    holds = vacuum(log, timedelta(0), force=True, consumers=consumers, max_lag=max_lag).holds
    if all(hold.is_lapsed for hold in holds):
        # Statistics and predicates in the log quote values too, and hints quote bad files.
        holds = truncate_log(log, consumers=consumers, max_lag=max_lag).holds
        vacuum(log, timedelta(0), force=True, consumers=consumers, max_lag=max_lag)
        log.store.delete(f"{HELPER_FOLDER}/hints.json")
    return [hold for hold in holds if not hold.is_lapsed]


def strays(log: Log) -> list[str]:
    """Files that are no part of the table, and that a vacuum left."""
    snapshot = load_snapshot(log)
    live = {file.path for file in snapshot.files} | set(named_paths(standing(snapshot).content))
    if STATE_APP in snapshot.transactions:
        live.add(state_path(snapshot.transactions[STATE_APP]))
    kinds = (f"{HELPER_FOLDER}/state/", f"{HELPER_FOLDER}/parts/")
    return [
        file.path
        for file in log.store.walk()
        if file.path not in live
        and not file.path.startswith(FOLDER)
        and (".parquet" in file.path or file.path.startswith(kinds))
    ]
