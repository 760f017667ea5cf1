"""Events into each key's history.

Every event is kept as helper state, since one that opened no row matters once a late event falls
before it. A touched key's history is worked out again from all of its events.
"""

import polars as pl

from lakehouse_assets.algebra.multisets import (
    differs,
    having_keys,
    lacking_keys,
    net,
    take_matching,
)
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.fitting import fit
from lakehouse_assets.delta.keyed import KeyedRows
from lakehouse_assets.delta.merging import IS_DELETE, put_in_place
from lakehouse_assets.delta.scanning import PLACE, collect_keys
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ingest.debezium import EVENT_COLUMNS
from lakehouse_assets.model.kafka import MESSAGE_COLUMNS
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO, Scd2
from lakehouse_assets.refresh.events import Events
from lakehouse_assets.refresh.renames import Alteration
from lakehouse_assets.refresh.text_order import check_text_order, has_text

# They say how an event came, and differ between any two.
_ABOUT_DELIVERY = {"_file", "_delivery", "_row", "_ingested_at", *EVENT_COLUMNS, *MESSAGE_COLUMNS}


class History:
    def __init__(self, events: Events, write: Scd2) -> None:
        self._events, self._write, self._keys = events, write, list(write.keys)
        if taken := [name for name in events.schema if name.lower() in (VALID_FROM, VALID_TO)]:
            raise DeclarationError(
                f'{events.table}: the function gives a column "{taken[0]}", which lh.Scd2 adds '
                "itself. Rename it, or name it in exclude."
            )
        self._values = events.rows.select(*events.schema, _moment(write))
        self.schema = history_schema(write, events.rows.schema, events.schema)
        self.unique_columns = [*self._keys, VALID_FROM]

    def load(self, transaction: Transaction) -> Json:
        """Insert into a table that starts over. Gives its part of the state, as `merge` does."""
        events = self._new_events(transaction)
        self._check_order(events)
        transaction.insert(_spans(self._write, events))
        return {
            "events": KeyedRows(transaction.log, self._keys).replacing(transaction, events).parts
        }

    def merge(self, transaction: Transaction, stored: Json, altered: Alteration) -> Json:
        new, keys = self._new_events(transaction), self._keys
        known = KeyedRows(transaction.log, keys, stored["events"], new.schema)
        touched = new.select(keys).unique()
        if not altered.only_adds:
            return self._merge_all(transaction, known, new, altered)
        if new.is_empty():
            return {"events": stored["events"]}
        earlier = lacking_keys(known.scan(touched).collect(), new.select(*keys, VALID_FROM))
        events = pl.concat([earlier, new])
        self._check_order(events)
        rewrite(transaction, self._write, touched, events)
        return {"events": known.replacing(transaction, events).parts}

    def _merge_all(
        self, transaction: Transaction, known: KeyedRows, new: pl.DataFrame, altered: Alteration
    ) -> Json:
        """Every event gets the table's new names. Rows that only a dropped column parted join."""
        keys, schema = self._keys, _of_events(altered.schema_before)
        old = KeyedRows(known.log, [*map(altered.undone.renamed, keys)], known.parts, schema)
        earlier = fit(self._events.table, altered.applied(old.scan().collect()), new.schema)
        events = pl.concat([lacking_keys(earlier, new.select(*keys, VALID_FROM)), new])
        touched = (events if altered.drops else new).select(keys).unique()
        self._check_order(having_keys(events, touched))
        rewrite(transaction, self._write, touched, having_keys(events, touched))
        return {"events": KeyedRows(known.log, keys).replacing(transaction, events).parts}

    def _check_order(self, events: pl.DataFrame) -> None:
        names, moment = self._write.sequence_by, pl.col(VALID_FROM)
        sequence = moment.alias(names[0]) if len(names) == 1 else moment.struct.unnest()
        if has_text(events.select(sequence)):
            ordered = events.select(*self._keys, moment).sort(*self._keys, moment)
            keys, values = ordered.select(self._keys), ordered.select(sequence)
            follows = ~differs(keys, keys.shift(1))
            later, earlier = values.filter(follows), values.shift(1).filter(follows)
            check_text_order(self._events.table, later, earlier, values.columns)

    def _new_events(self, transaction: Transaction) -> pl.DataFrame:
        types = {k: v for k, v in event_schema(transaction).items() if k != IS_DELETE}
        values = fit(self._events.table, self._values, types)
        return self._events.last_of_each(values, [*self._keys, VALID_FROM])


def _moment(write: Scd2) -> pl.Expr:
    sequence = write.sequence_by
    return (pl.col(sequence[0]) if len(sequence) == 1 else pl.struct(sequence)).alias(VALID_FROM)


def history_schema(write: Scd2, given: pl.Schema, stored: pl.Schema) -> pl.Schema:
    """The table's columns, where the function gives `given` and `stored` are not excluded."""
    moment = pl.LazyFrame(schema=given).select(_moment(write)).collect_schema()[VALID_FROM]
    return pl.Schema({**stored, VALID_FROM: moment, VALID_TO: moment})


def event_schema(transaction: Transaction) -> dict[str, pl.DataType]:
    return _of_events(transaction.metadata.schema)


def _of_events(table: pl.Schema) -> dict[str, pl.DataType]:
    """An event has its sequence in `valid_from`."""
    return {k: v for k, v in table.items() if k != VALID_TO} | {IS_DELETE: pl.Boolean()}


def rewrite(
    transaction: Transaction, write: Scd2, touched: pl.DataFrame, events: pl.DataFrame
) -> None:
    """Give the touched keys the history that follows from all of their events."""
    assert transaction.snapshot is not None
    found = collect_keys(transaction.snapshot, touched)
    located = transaction.fit(found.drop(PLACE)).hstack(found.select(PLACE))
    change = net(transaction.fit(_spans(write, events)), located.drop(PLACE))
    outdated = take_matching(located, change.removed)
    put_in_place(transaction, outdated, change.added, [*write.keys, VALID_FROM])


def _spans(write: Scd2, events: pl.DataFrame) -> pl.DataFrame:
    """One row for each run of a key's events that agree on what is tracked: the last of them."""
    keys, tracked = write.keys, write.track
    if tracked is None:
        untracked = {*write.sequence_by, *_ABOUT_DELIVERY, VALID_FROM}
        tracked = tuple(name for name in events.columns if name not in untracked)
    events = events.sort(*keys, VALID_FROM)
    watched = events.select(*dict.fromkeys([*keys, *tracked, IS_DELETE]))
    opens = differs(watched, watched.shift(1))
    first, last = events.filter(opens), events.filter(opens.shift(-1, fill_value=True))
    is_current = differs(first.select(keys), first.select(keys).shift(-1))
    ends = pl.when(~is_current).then(first[VALID_FROM].shift(-1))
    rows = last.with_columns(first[VALID_FROM], ends.alias(VALID_TO))
    return rows.filter(~pl.col(IS_DELETE)).drop(IS_DELETE)
