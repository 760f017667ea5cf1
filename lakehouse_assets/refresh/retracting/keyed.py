"""Working out again the keys of an upsert or a history that retracted events were about."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import polars as pl

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import put_in_place
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.scanning import PLACE, collect_keys, find_keys, scan
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import consolidate, having_keys, take_matching
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW, ParsedFunction
from lakehouse_assets.model.writes import VALID_FROM, ByKey
from lakehouse_assets.refresh.retracting.appended import Change
from lakehouse_assets.refresh.retracting.taken import Taken, bounded, held_at_once
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.slices import passed_on
from lakehouse_assets.refresh.streaming.events.flags import IS_TRUNCATE
from lakehouse_assets.refresh.streaming.events.function import EventFunction
from lakehouse_assets.refresh.streaming.events.recovery import Recovery
from lakehouse_assets.refresh.streaming.files.delivery_order import DeliveryOrder
from lakehouse_assets.refresh.streaming.files.file_input import FileInput, Sequencing
from lakehouse_assets.refresh.streaming.inputs.new_rows import NewRows, is_unseen
from lakehouse_assets.refresh.streaming.intake import Inflow, Intake
from lakehouse_assets.refresh.streaming.modes.mode import Fields
from lakehouse_assets.refresh.streaming.modes.scd2 import event_schema
from lakehouse_assets.state.records import Parts

_BY_KEY = ("tombstones", "origins", "events")


def replaying_keys(taken: Taken, write: ByKey) -> Change:
    """A first load of those keys alone, from the remaining events, replaces all it has of them."""
    taken.check_repeatable(since=0)
    if not isinstance(function := taken.function, ParsedFunction):
        raise Unprovable("its plan cannot be read")
    taken.check_nothing_erased()
    table, given = taken.target.snapshot, write.table_schema(function.schema)
    assert table is not None
    if dict(stored_schema(table.name, given)) != dict(table.metadata.schema):
        raise Unprovable("its function no longer gives exactly its columns")
    if IS_TRUNCATE in taken.flagged.columns and taken.flagged[IS_TRUNCATE].any():
        raise Unprovable("one of the events is a truncate, which is about every key")
    _check_order_holds(taken, write)
    keys = taken.flagged.select(write.keys).drop_nulls().unique()
    events = _events(taken, write, function, keys)
    if events[BATCH].has_nulls():
        raise Unprovable(f"{taken.bronze.name} has rows of those keys that no delivery brought")
    _check_values_stay_with_keys(taken, write, events)
    return partial(_stage, taken, write, keys, events)


def _check_order_holds(taken: Taken, write: ByKey) -> None:
    """A file can be all that put two others in their order, and so bear on any key."""
    files = FileInput.of(taken.target.dataset, taken.bronze, None)
    assert files is not None
    gone, before = {*taken.numbers}, files.log.with_retracted(taken.numbers)
    was, now = (
        [it.delivery for it in DeliveryOrder(each, files.log.order, files.format).ranked()]
        for each in (before, [it for it in before if it.delivery not in gone])
    )
    # A history that is sequenced by load deals the numbers out again among the files.
    is_renumbered = was != sorted(was) and Sequencing.of(write, taken.function).arrival
    if is_renumbered or [it for it in was if it not in gone] != now:
        raise Unprovable("the other files may be in another order without them")


def _events(
    taken: Taken, write: ByKey, function: ParsedFunction, keys: pl.DataFrame
) -> pl.DataFrame:
    """The remaining rows of bronze that are about these keys, or are truncates."""
    bronze, is_new = taken.bronze, is_unseen(taken.remaining)
    passed = passed_on(function.root)
    origins = {key: passed[key][1] for key in write.keys if passed.get(key, (1,))[0] == 0}
    if write.truncate_when is None and len({*origins.values()}) == len(write.keys):
        found = bounded(find_keys(bronze, keys.rename(origins), taken.schema))
        nothing = pl.DataFrame(schema=taken.schema)
        rows = pl.concat([nothing, *(it.select(*taken.schema) for it in found)]).lazy()
        return taken.as_input(rows.remove(is_new)).collect()
    rows = taken.as_input(scan(bronze).remove(is_new))
    given = EventFunction(taken.rules, write, function, rows).flagged()
    wanted = [having_keys(given, keys)]
    if write.truncate_when is not None:
        wanted.append(given.filter(IS_TRUNCATE))
    places = held_at_once(pl.concat(it.select(BATCH, ROW) for it in wanted))
    return held_at_once(having_keys(rows, places))


def _check_values_stay_with_keys(taken: Taken, write: ByKey, events: pl.DataFrame) -> None:
    """A left-out value can come from a row's former key, and can go into the quarantine."""
    if (asks := Recovery(taken.rules, write, taken.function, taken.schema).asks) is None:
        return
    rows = pl.concat([taken.rows, events]).lazy()
    if not taken.stored.quarantine:
        rows = rows.clear()
    if {"_op", "_position"} <= {*taken.schema}:
        creates = taken.as_input(scan(taken.bronze)).filter(pl.col("_op") == "c")
        rows = pl.concat([rows, creates])
    if rows.filter(asks).select(pl.len()).collect().item():
        raise Unprovable("some events leave out values that the retracted ones may have given")


def _stage(
    taken: Taken, write: ByKey, keys: pl.DataFrame, events: pl.DataFrame, transaction: Transaction
) -> Fields:
    table, schema = transaction.snapshot, transaction.metadata.schema
    assert table is not None
    if keys.is_empty():
        return {}
    keys = fit(table.name, keys, {name: schema[name] for name in write.keys})
    # The load is staged as for a new table, is read back, and is never committed.
    blank = replace(taken.target, snapshot=None)
    new = NewRows(events.lazy(), deliveries=taken.remaining, are_few=True)
    feed = Inflow(blank.dataset, None, taken.bronze, new, taken.function)
    with Intake(blank, None, [feed], Alteration((), ())).staged(None) as (scratch, state):
        written = scratch.written_rows()
        scratch.staging.make_durable()
        rows = having_keys(written.select(*schema).collect(), keys)
        fields = {
            name: _replaced(transaction, name, getattr(taken.stored, name), state.get(name), keys)
            for name in _BY_KEY
        }
    found = collect_keys(table, keys)
    change = consolidate(rows, found.drop(PLACE))
    identity = [*write.keys, VALID_FROM] if write.keeps_history else write.keys
    put_in_place(transaction, take_matching(found, change.removed), change.added, identity)
    return fields


def _replaced(
    transaction: Transaction, name: str, stored: Parts, loaded: Parts | None, keys: pl.DataFrame
) -> Parts:
    """The state's parts, with what was `loaded` in place of these keys' rows."""
    if not (stored or loaded):
        return ()
    schema = event_schema(transaction) if name == "events" else None
    known, new = (
        KeyedRows(transaction.log, keys.columns, it or (), schema) for it in (stored, loaded)
    )
    types = (known if stored else new).scan().collect_schema()
    rows = having_keys(new.scan().collect(), keys) if loaded else pl.DataFrame(schema=types)
    rows = rows.select(*types) if schema else fit(transaction.log.name, rows, types)
    return known.replacing(transaction, rows, keys).parts
