"""Erasing from the state of an upsert or a history: tombstones, origins and events."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.operations.state_parts import put_part
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE, stored_schema
from lakehouse_assets.delta.scan.changes import DELETE, Changes
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.erasure.search.copies import Search
from lakehouse_assets.erasure.search.tracing import Traced
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.ivm.streaming.arrival import BATCH
from lakehouse_assets.model.writes import VALID_FROM, ByKey
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.modes import scd2
from lakehouse_assets.state.records import Parts
from lakehouse_assets.state.streaming import StreamingState


def with_keys_settled(
    transaction: Transaction, target: Target, state: StreamingState, traced: Traced
) -> StreamingState:
    """Drop the keys that are erased whole, and record the erased events of keys that stay."""
    known = ErasedEvents.of(target)
    keys, sequence = list(known.keys), list(known.sequence)
    erased = traced.erased.select(known.columns)
    if known.parts:
        earlier = _like(known.read(), erased)
        if not sequence:  # Those that are counted have been counted again.
            is_counted = pl.col(BATCH).is_null()
            counted = lacking_keys(earlier.filter(is_counted), traced.keys)
            earlier = pl.concat([earlier.remove(is_counted), counted])
        erased = pl.concat([lacking_keys(earlier, traced.own_keys), erased]).unique()
    origins = _origins_without(transaction, state.origins, traced.own_keys.lazy())
    state = replace(state, erased=_put(transaction, erased), origins=origins)
    if state.write.kind.keeps_every_image or not sequence:
        return state
    # A late event that is older than the erased one must not take its place either.
    tombstones = traced.erased.select(*keys, *sequence)
    if state.tombstones:
        stored = KeyedRows(transaction.log, keys, state.tombstones).scan().collect()
        stored = lacking_keys(stored, _like(traced.own_keys, stored))
        tombstones = pl.concat([stored, _like(tombstones, stored)])
    elif tombstones.is_empty():
        return state
    else:
        types = stored_schema(target.name, tombstones.schema) | transaction.metadata.schema
        tombstones = _like(tombstones, pl.DataFrame(schema=types))
    tombstones = tombstones.sort(sequence).unique(keys, keep="last")
    return replace(state, tombstones=_rewritten(transaction, keys, tombstones))


def without_keys(
    transaction: Transaction, target: Target, state: StreamingState, where: pl.Expr
) -> StreamingState:
    """Take the matching rows' keys out of the erased events, the origins and the tombstones."""
    assert target.snapshot is not None
    known, rows, shared = ErasedEvents.of(target), skipping_scan(target.snapshot), None
    keys = list(known.keys)
    if known.parts:
        erased = _unmatched(known.read(), where)
        state, shared = replace(state, erased=_put(transaction, erased)), erased.select(keys)
    origins = _origins_without(transaction, state.origins, rows.filter(where).select(keys))
    state = replace(state, origins=origins)
    if not state.tombstones:
        return state
    tombstones = KeyedRows(transaction.log, keys, state.tombstones).scan().collect()
    theirs = pl.concat(it.filter(where).select(keys) for it in (rows, *_deleted(target.snapshot)))
    own = lacking_keys(theirs, rows.remove(where).select(keys).collect()).collect()
    own = own if shared is None else lacking_keys(own, _like(shared, own))
    tombstones = _unmatched(lacking_keys(tombstones, own), where)
    return replace(state, tombstones=_rewritten(transaction, keys, tombstones))


def without_events(
    transaction: Transaction, write: ByKey, state: StreamingState, search: Search
) -> StreamingState:
    """Erase from a history. An erased event becomes a delete, so the row before it still ends."""
    keys, schema = list(write.keys), scd2.event_schema(transaction)
    stored = KeyedRows(transaction.log, keys, state.events, schema).scan().collect()
    # An event that inherits their value is theirs too. One that stays must not need theirs.
    events = scd2.whole(write, stored)
    where = search.predicate(events.lazy())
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
    return replace(state, events=_rewritten(transaction, keys, events))


def _origins_without(transaction: Transaction, parts: Parts, gone: pl.LazyFrame) -> Parts:
    if not parts:
        return ()
    keys = gone.collect_schema().names()
    rows = KeyedRows(transaction.log, keys, parts).scan().collect()
    return _rewritten(transaction, keys, lacking_keys(rows, _like(gone.collect(), rows)))


def _rewritten(transaction: Transaction, keys: Sequence[str], rows: pl.DataFrame) -> Parts:
    """A new part in place of all earlier ones, which still hold the keys that were deleted."""
    return KeyedRows(transaction.log, keys).replacing(transaction, rows).parts


def _put(transaction: Transaction, rows: pl.DataFrame) -> Parts:
    return (put_part(transaction, rows),) if rows.height else ()


def _unmatched(rows: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    return rows.remove(where) if set(where.meta.root_names()) <= set(rows.columns) else rows


def _like(rows: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """Cast to the other's types and column order, which a rename or reordered keys change."""
    types = {name: dtype for name, dtype in other.schema.items() if name in rows.columns}
    return rows.select(pl.col(name).cast(dtype, strict=False) for name, dtype in types.items())


def _deleted(snapshot: Snapshot) -> Iterator[pl.LazyFrame]:
    """The deletes that the change feed still has, including those that the erasure caused."""
    for version in range(snapshot.log.listing().oldest_commit, snapshot.version + 1):
        changes = Changes(snapshot, version, version)
        with suppress(HistoryError):
            if not changes.only_adds:
                changes.check()
                yield changes.scan().filter(pl.col(CHANGE_TYPE) == DELETE)
