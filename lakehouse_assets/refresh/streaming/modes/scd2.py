"""`lh.Scd2`: merge change events into each key's history.

Every event is kept as state, since one that opened no row matters once a late event falls
before it. A touched key's history is worked out again from all of its events.
"""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import IS_DELETE, put_in_place
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.scanning import PLACE, collect_keys
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ingest.change_events.debezium import EVENT_COLUMNS
from lakehouse_assets.ivm.algebra.multisets import (
    changes_key,
    consolidate,
    differs,
    having_keys,
    lacking_keys,
    take_matching,
)
from lakehouse_assets.model.sources.kafka import MESSAGE_COLUMNS
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO, ByKey, Write
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.events.flags import LEFT_OUT
from lakehouse_assets.refresh.streaming.events.partial_updates import (
    IS_FRESH,
    PARTIAL,
    check_known,
    filled,
    is_partial,
    later_names,
    padded,
)
from lakehouse_assets.refresh.streaming.events.text_order import check_sorted, has_text
from lakehouse_assets.refresh.streaming.events.truncates import Truncates, check_comparable, closing
from lakehouse_assets.refresh.streaming.modes.mode import Fields, KeyedMode, renamed_rows
from lakehouse_assets.state.records import Parts
from lakehouse_assets.state.streaming import StreamingState, WriteSignature

# Not tracked by default: they describe the delivery, and differ between any two events.
_ABOUT_DELIVERY = {"_file", "_delivery", "_row", "_ingested_at", *EVENT_COLUMNS, *MESSAGE_COLUMNS}


class History(KeyedMode):
    def __init__(self, events: Events) -> None:
        super().__init__(events)
        if taken := [name for name in events.schema if name.lower() in (VALID_FROM, VALID_TO)]:
            raise DeclarationError(
                f'{events.table}: the function gives a column "{taken[0]}", which lh.Scd2 adds '
                "itself. Rename it, or name it in exclude."
            )
        given = events.rows.select(*dict.fromkeys([*events.schema, *self._sequence])).schema
        self.schema = self._write.table_schema(given)
        self.unique_columns = [*self._keys, VALID_FROM]

    @classmethod
    def signature(cls, write: Write) -> WriteSignature:
        track = None if write.track is None else tuple(sorted(write.track))
        return structs.replace(super().signature(write), track=track)

    def load(self, transaction: Transaction) -> Fields:
        new, truncates = self._new_events(transaction, (), Alteration((), ()))
        state = self._load(transaction, self._joined(new.clear(), new, truncates))
        return state | {"truncates": truncates.parts}

    def state_schema(self, transaction: Transaction) -> Mapping[str, pl.DataType]:
        return event_schema(transaction)

    def _load(self, transaction: Transaction, events: pl.DataFrame) -> Fields:
        transaction.insert(_spans(self._write, self._checked(events)))
        known = KeyedRows(transaction.log, self._keys).replacing(transaction, events)
        return {"events": known.parts}

    def merge(
        self, transaction: Transaction, stored: StreamingState, altered: Alteration
    ) -> Fields:
        new, truncates = self._new_events(transaction, stored.truncates, altered)
        known = KeyedRows(transaction.log, self._keys, stored.events, new.schema)
        touched = new.select(self._keys).unique()
        if not altered.only_adds:
            events = self._joined(self._altered(known, altered), new, truncates)
            # Rows that differed only in a dropped column become one.
            if altered.drops or truncates.new.height:
                touched = events.select(self._keys).unique()
            rewrite(transaction, self._write, touched, self._checked(having_keys(events, touched)))
            known = replace(known, parts=()).replacing(transaction, events)
            return {"events": known.parts, "truncates": truncates.parts}
        if truncates.new.height:
            touched = pl.concat(
                [touched, self._cut(self._within(known.scan()), truncates)]
            ).unique()
        if touched.height:
            events = self._joined(known.scan(touched).collect(), new, truncates)
            rewrite(transaction, self._write, touched, self._checked(events))
            known = known.replacing(transaction, events)
        return {"events": known.parts, "truncates": truncates.parts}

    def _altered(self, known: KeyedRows, altered: Alteration) -> pl.DataFrame:
        """Read all stored events, under the table's new column names."""
        assert known.schema is not None
        old = replace(known, schema=_of_events(altered.schema_before))
        earlier = fit(self._table, renamed_rows(old, altered), known.schema)
        renamed = pl.element().replace_strict(later_names(altered), default=None).drop_nulls()
        return earlier.with_columns(pl.col(LEFT_OUT).list.eval(renamed))

    def _joined(
        self, earlier: pl.DataFrame, new: pl.DataFrame, truncates: Truncates
    ) -> pl.DataFrame:
        """One event for each key and moment. A truncate becomes a delete of each row it ends."""
        place = [*self._keys, VALID_FROM]
        if truncates.new.height:
            tied = having_keys(earlier, truncates.new).select(place)
            earlier = _with_deletes(lacking_keys(earlier, truncates.new), tied)
        if self._events.is_partial:
            events = pl.concat([earlier, new]).sort(place, maintain_order=True)
            events, _ = filled(self._write, events, place)
            events = events.filter(changes_key(events[place], -1))
        else:
            events = pl.concat([lacking_keys(earlier, new[place]), new]) if earlier.height else new
        if truncates.all.is_empty():
            return events
        self._check_comparable(events, truncates.all)
        fresh = having_keys(events, truncates.all).with_columns(pl.lit(True).alias(IS_FRESH))
        events = pl.concat([lacking_keys(events, truncates.all), fresh])
        return _with_deletes(events, closing(events, self._keys, truncates.all))

    def _cut(self, events: pl.DataFrame, truncates: Truncates) -> pl.DataFrame:
        """The keys whose history a new truncate changes."""
        self._check_comparable(events, truncates.new)
        places = having_keys(events, truncates.new), closing(events, self._keys, truncates.new)
        return pl.concat(it[self._keys] for it in places)

    def _check_comparable(self, events: pl.DataFrame, truncates: pl.DataFrame) -> None:
        moments, cuts = (it.select(self._write.sequence_of_moment) for it in (events, truncates))
        check_comparable(self._table, moments, cuts, self._sequence)

    def _checked(self, events: pl.DataFrame) -> pl.DataFrame:
        """Fill in left-out values. Raises if one is unknown, or a text sequence sorts wrongly."""
        table, sequence = self._table, self._write.sequence_of_moment
        if has_text(events.select(sequence)):
            ordered = events.select(*self._keys, VALID_FROM).sort(*self._keys, VALID_FROM)
            check_sorted(table, ordered.select(self._keys), ordered.select(sequence))
        check_known(table, self._write, events := whole(self._write, events))
        return events

    def _new_events(
        self, transaction: Transaction, truncates: Parts, altered: Alteration
    ) -> tuple[pl.DataFrame, Truncates]:
        """The new events in the stored form. Partial updates that tie are all kept, in order."""
        events, write, table = self._events, self._write, self._table
        if events.truncates.height:
            places = events.rows.select(*write.keys, *write.sequence_by).unique()
            events = events.with_deletes(places.join(events.truncates, write.sequence_by))
        schema = event_schema(transaction)
        types = {k: v for k, v in schema.items() if k not in (IS_DELETE, *PARTIAL)}
        values = fit(table, events.rows.select(*events.schema, write.moment), types)
        if events.is_partial:
            new = events.in_order(values, [VALID_FROM])
        else:
            new = events.last_of_each(values, [*self._keys, VALID_FROM])
        cuts = fit(table, events.truncates.select(write.moment), {VALID_FROM: types[VALID_FROM]})
        return padded(new).select(*schema), Truncates(transaction, truncates, altered, cuts)


def whole(write: ByKey, events: pl.DataFrame) -> pl.DataFrame:
    """Fill in the values that stored events leave out, from each key's earlier events."""
    if not is_partial(write, events):
        return events
    return filled(write, events.sort(*write.keys, VALID_FROM), write.keys)[0]


def _with_deletes(events: pl.DataFrame, places: pl.DataFrame) -> pl.DataFrame:
    deletes = places.with_columns(pl.lit(True).alias(IS_DELETE))
    return pl.concat([events, deletes], how="diagonal")


def event_schema(transaction: Transaction) -> dict[str, pl.DataType]:
    return _of_events(transaction.metadata.schema)


def _of_events(table: pl.Schema) -> dict[str, pl.DataType]:
    """The columns of the stored events, which have their sequence in `valid_from`."""
    return {k: v for k, v in table.items() if k != VALID_TO} | {IS_DELETE: pl.Boolean(), **PARTIAL}


def rewrite(
    transaction: Transaction, write: ByKey, touched: pl.DataFrame, events: pl.DataFrame
) -> None:
    """Replace the touched keys' rows. `events` are all of theirs, and have been made `whole`."""
    assert transaction.snapshot is not None
    found = collect_keys(transaction.snapshot, touched)
    located = transaction.fit(found.drop(PLACE)).hstack(found.select(PLACE))
    change = consolidate(transaction.fit(_spans(write, events)), located.drop(PLACE))
    outdated = take_matching(located, change.removed)
    put_in_place(transaction, outdated, change.added, [*write.keys, VALID_FROM])


def _spans(write: ByKey, events: pl.DataFrame) -> pl.DataFrame:
    """One row for each run of a key's events that agree on what is tracked: the last of them."""
    keys, tracked, events = write.keys, write.track, events.drop(*PARTIAL)
    if tracked is None:
        untracked = {*write.sequence_by, *_ABOUT_DELIVERY, VALID_FROM}
        tracked = tuple(name for name in events.columns if name not in untracked)
    events = events.sort(*keys, VALID_FROM)
    watched = events.select(*dict.fromkeys([*keys, *tracked, IS_DELETE]))
    opens = differs(watched, watched.shift(1), keys)
    first, last = events.filter(opens), events.filter(opens.shift(-1, fill_value=True))
    is_current = changes_key(first.select(keys), -1)
    ends = pl.when(~is_current).then(first[VALID_FROM].shift(-1))
    rows = last.with_columns(first[VALID_FROM], ends.alias(VALID_TO))
    return rows.filter(~pl.col(IS_DELETE)).drop(IS_DELETE)
