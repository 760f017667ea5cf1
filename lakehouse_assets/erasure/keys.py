"""What an upsert or a history keeps of keys that it does not show: tombstones and events."""

from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows, put_part
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE, stored_schema
from lakehouse_assets.delta.scan.changes import DELETE, Changes
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.erasure.search.copies import Search
from lakehouse_assets.erasure.search.tracing import Traced
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH
from lakehouse_assets.model.writes import VALID_FROM, Scd2, Upsert
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.erased_events import ERASED, ErasedEvents
from lakehouse_assets.refresh.streaming.modes import scd2
from lakehouse_assets.refresh.streaming.modes.origins import ORIGINS, without_origins


def with_keys_settled(transaction: Transaction, target: Target, traced: Traced) -> Json:
    """The state's content, without their own keys, and with their place in those of others."""
    content, known = dict(target.standing.content), ErasedEvents.of(target)
    keys, sequence = list(known.keys), list(known.sequence)
    erased = traced.erased.select(known.columns)
    if known.parts:
        earlier = _like(known.read(), erased)
        if not sequence:  # Those that are counted have been counted again.
            is_counted = pl.col(BATCH).is_null()
            counted = lacking_keys(earlier.filter(is_counted), traced.keys)
            earlier = pl.concat([earlier.remove(is_counted), counted])
        erased = pl.concat([lacking_keys(earlier, traced.own_keys), erased]).unique()
    content |= _erased_part(transaction, erased, content)
    content |= without_origins(transaction, content, traced.own_keys.lazy())
    if "marks" not in content or not sequence:
        return content
    # A late event that is older than the erased one must not take its place either.
    marks = traced.erased.select(*keys, *sequence)
    if content["marks"]:
        stored = KeyedRows(transaction.log, keys, content["marks"]).scan().collect()
        stored = lacking_keys(stored, _like(traced.own_keys, stored))
        marks = pl.concat([stored, _like(marks, stored)])
    elif marks.is_empty():
        return content
    else:
        types = stored_schema(target.name, marks.schema) | transaction.metadata.schema
        marks = _like(marks, pl.DataFrame(schema=types))
    marks = marks.sort(sequence).unique(keys, keep="last")
    return content | {"marks": KeyedRows(transaction.log, keys).replacing(transaction, marks).parts}


def without_keys(transaction: Transaction, target: Target, where: pl.Expr) -> Json:
    """The parts of the state that change once the matching rows are gone."""
    content, known = target.standing.content, ErasedEvents.of(target)
    changed: Json = {}
    shared = None
    if known.parts:
        erased = _unmatched(known.read(), where)
        changed, shared = _erased_part(transaction, erased, content), erased.select(known.keys)
    if content.get(ORIGINS):
        assert target.snapshot is not None
        gone = skipping_scan(target.snapshot).filter(where).select(known.keys)
        changed |= without_origins(transaction, content, gone)
    if isinstance(target.dataset.write, Upsert) and content["marks"]:
        assert target.snapshot is not None
        keys, rows = list(known.keys), skipping_scan(target.snapshot)
        marks = KeyedRows(transaction.log, keys, content["marks"]).scan().collect()
        theirs = pl.concat(
            each.filter(where).select(keys) for each in (rows, *_deleted(target.snapshot))
        )
        own = lacking_keys(theirs, rows.remove(where).select(keys).collect()).collect()
        own = own if shared is None else lacking_keys(own, _like(shared, own))
        marks = _unmatched(lacking_keys(marks, own), where)
        changed["marks"] = KeyedRows(transaction.log, keys).replacing(transaction, marks).parts
    return changed


def without_events(
    transaction: Transaction, write: Scd2, parts: list[Json], search: Search
) -> Json:
    """An erased event becomes a delete, or the row before it would seem to have lasted longer."""
    keys, schema = list(write.keys), scd2.event_schema(transaction)
    stored = KeyedRows(transaction.log, keys, parts, schema).scan().collect()
    # An event that inherits their value is theirs too. One that stays must not need theirs.
    events = scd2.whole(write, stored)
    where = search.theirs(events.lazy())
    where = pl.lit(False) if where is None else where
    erased = events.filter(where).select(*keys, VALID_FROM, pl.lit(True).alias(IS_DELETE))
    kept, touched = events.remove(where), erased.select(keys).unique()
    emptied = lacking_keys(touched, kept.filter(~pl.col(IS_DELETE)).select(keys))
    if redaction := search.redaction(kept.lazy()):
        touched = pl.concat([touched, kept.filter(redaction.where).select(keys)]).unique()
        kept = kept.with_columns(**redaction.values)
    events = pl.concat([having_keys(kept, touched), erased], how="diagonal")
    events = lacking_keys(events, emptied)
    scd2.rewrite(transaction, write, touched, events)
    events = pl.concat([lacking_keys(stored, touched), events])
    return {"events": KeyedRows(transaction.log, keys).replacing(transaction, events).parts}


def _erased_part(transaction: Transaction, erased: pl.DataFrame, content: Json) -> Json:
    if erased.is_empty():
        return {ERASED: []} if ERASED in content else {}
    return {ERASED: [put_part(transaction, erased)]}


def _unmatched(rows: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    return rows.remove(where) if set(where.meta.root_names()) <= set(rows.columns) else rows


def _like(rows: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """In the other's types, and in its order, which a renamed column or reordered keys change."""
    types = {name: dtype for name, dtype in other.schema.items() if name in rows.columns}
    return rows.select(pl.col(name).cast(dtype, strict=False) for name, dtype in types.items())


def _deleted(snapshot: Snapshot) -> Iterator[pl.LazyFrame]:
    """The deletes that the feed still has. Among them are those that the erasure has caused."""
    for version in range(snapshot.log.listing().oldest_commit, snapshot.version + 1):
        changes = Changes(snapshot, version, version)
        with suppress(HistoryError):
            if not changes.only_adds:
                changes.check()
                yield changes.scan().filter(pl.col(CHANGE_TYPE) == DELETE)
