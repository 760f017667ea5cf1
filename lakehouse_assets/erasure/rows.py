"""Deleting the rows from a bronze or accumulating table, and from its helper state."""

from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from lakehouse_assets.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.changes import DELETE, Changes
from lakehouse_assets.delta.edits import delete_where
from lakehouse_assets.delta.keyed import KeyedRows
from lakehouse_assets.delta.merging import IS_DELETE
from lakehouse_assets.delta.scanning import skipping_scan
from lakehouse_assets.delta.schema import CHANGE_TYPE
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.state import StateDraft
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.model.writes import VALID_FROM, ByKey, Scd2
from lakehouse_assets.refresh import scd2
from lakehouse_assets.refresh.outbox import Outbox
from lakehouse_assets.refresh.quarantine import Quarantine
from lakehouse_assets.refresh.target import Target

ERASE = "ERASE"


def erase_rows(target: Target, where: pl.Expr | None) -> None:
    """One commit, whose helper state names no file or sample that has the rows."""
    assert target.snapshot is not None
    found, write = target.standing, target.dataset.write
    content = dict(found.content)
    with Transaction(target.log, target.snapshot, target.snapshot.metadata) as transaction:
        if where is not None and isinstance(write, Scd2):
            content["events"] = _without_events(transaction, write, content["events"], where)
        elif where is not None:
            if isinstance(write, ByKey) and content["marks"]:
                content["marks"] = _without_marks(transaction, write, content["marks"], where)
            delete_where(transaction, target.snapshot, where)
        if "checks" in content and write is not None:
            content["checks"] = {k: v | {"sample": []} for k, v in content["checks"].items()}
        if "quarantine" in content and (held := Quarantine.of(target).table.snapshot):
            outbox = Outbox(target, replaces=False)
            outbox.add(pl.DataFrame(schema=held.metadata.schema))
            content |= outbox.stage(transaction)
        # What a restore set aside of bronze is only the names of files, and is still needed.
        undone = found.undone.id if found.undone and write is None else None
        transaction.state = StateDraft(content, undone=undone)
        transaction.commit(ERASE)


def _without_marks(
    transaction: Transaction, write: ByKey, parts: list[Json], where: pl.Expr
) -> object:
    assert transaction.snapshot is not None
    marks = KeyedRows(transaction.log, write.keys, parts).scan().collect()
    rows, keys = skipping_scan(transaction.snapshot), list(write.keys)
    theirs = pl.concat(
        each.filter(where).select(keys) for each in (rows, *_deleted(transaction.snapshot))
    )
    marks = lacking_keys(
        marks, lacking_keys(theirs, rows.remove(where).select(keys).collect()).collect()
    )
    if set(where.meta.root_names()) <= set(marks.columns):
        marks = marks.remove(where)
    return KeyedRows(transaction.log, write.keys).replacing(transaction, marks).parts


def _deleted(snapshot: Snapshot) -> Iterator[pl.LazyFrame]:
    """The deletes that the feed still has. Among them are those that the erasure has caused."""
    for version in range(snapshot.log.listing().oldest_commit, snapshot.version + 1):
        changes = Changes(snapshot, version, version)
        with suppress(HistoryError):
            if not changes.only_adds:
                changes.check()
                yield changes.scan().filter(pl.col(CHANGE_TYPE) == DELETE)


def _without_events(
    transaction: Transaction, write: Scd2, parts: list[Json], where: pl.Expr
) -> object:
    """An erased event becomes a delete, or the row before it would seem to have lasted longer."""
    keys, schema = list(write.keys), scd2.event_schema(transaction)
    events = KeyedRows(transaction.log, keys, parts, schema).scan().collect()
    erased = events.filter(where).select(*keys, VALID_FROM, pl.lit(True).alias(IS_DELETE))
    kept, touched = events.remove(where), erased.select(keys).unique()
    alive = kept.filter(~pl.col(IS_DELETE)).select(keys)
    events = pl.concat([kept, erased], how="diagonal")
    events = lacking_keys(events, lacking_keys(touched, alive))
    scd2.rewrite(transaction, write, touched, having_keys(events, touched))
    return KeyedRows(transaction.log, keys).replacing(transaction, events).parts
