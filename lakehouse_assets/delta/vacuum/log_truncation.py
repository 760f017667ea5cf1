"""Truncating a log for erasure, since old commits' statistics and predicates quote row values."""

import io
import json
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_assets.delta.failures import explained, summary
from lakehouse_assets.delta.log.files import FOLDER, LAST_CHECKPOINT, Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.state import claims
from lakehouse_assets.delta.state.consumers import consumer_holds
from lakehouse_assets.delta.state.files import carried_over
from lakehouse_assets.delta.transaction.committing import write_checkpoint
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.delta.vacuum.lending import log_holds
from lakehouse_assets.delta.vacuum.log_cleaning import Cleaning, remove_before
from lakehouse_assets.errors import ConflictError, StorageError
from lakehouse_assets.state.kinds import ViewState
from lakehouse_assets.storage.backoff import attempts

_APP = "lakehouse.truncation"


def truncate_log(
    log: Log, *, consumers: Collection[str] = (), max_lag: timedelta | None = None
) -> Cleaning:
    """Leave one empty commit and its checkpoint. Vacuum first: no commit names dead files later.

    While a consumer has changes to read, nothing is removed, and the result has its hold.
    """
    with explained(log.name):
        for is_last in attempts():
            restores, snapshot = claims.restore_holds(log), load_snapshot(log)
            holds = [*restores, *consumer_holds(snapshot, consumers, max_lag), *log_holds(log)]
            if any(not hold.is_lapsed for hold in holds):
                return Cleaning(log.listing().oldest_snapshot, (), holds)
            try:
                kept = _empty_commit(snapshot)
                break
            except ConflictError:
                if is_last:
                    raise
        _checkpoint(kept)
        return Cleaning(kept.version, remove_before(log, kept.version), holds)


def _empty_commit(snapshot: Snapshot) -> Snapshot:
    """Make an empty commit, since the commit of the oldest checkpoint has to stay in the log."""
    with Transaction(snapshot.log, snapshot, snapshot.metadata) as transaction:
        transaction.read_predicate = list
        if state := carried_over(snapshot):
            # A streaming table may still have rows that came of a former input.
            transaction.state = replace(state, has_no_past=isinstance(state.content, ViewState))
        transaction.applications[_APP] = snapshot.version + 1
        return transaction.commit("TRUNCATE LOG")


def _checkpoint(snapshot: Snapshot) -> None:
    """Write a checkpoint without the `remove` actions of vacuumed files, which hold statistics."""
    store, path = snapshot.log.store, f"{FOLDER}/{snapshot.version:020}.checkpoint.parquet"
    try:
        write_checkpoint(snapshot)
    except Exception as error:
        raise StorageError(
            f"{snapshot.name}: no checkpoint could be written at version {snapshot.version} "
            f"({summary(error)}), so the log was left as it is. Try again."
        ) from None
    present = {file.path for file in store.walk()}
    actions = pq.ParquetFile(io.BytesIO(store.read(path))).read(use_threads=False)
    removes = actions["remove"].to_pylist()
    kept = actions.filter(pa.array([it is None or DataFile(it).path in present for it in removes]))
    if kept.num_rows < actions.num_rows:
        pq.write_table(kept, buffer := io.BytesIO())
        # The pointer may state the old size in bytes, and readers cope without it.
        store.delete(LAST_CHECKPOINT)
        store.replace(path, buffer.getvalue())
        pointer = {"version": snapshot.version, "size": kept.num_rows}
        store.replace(LAST_CHECKPOINT, json.dumps(pointer).encode())
