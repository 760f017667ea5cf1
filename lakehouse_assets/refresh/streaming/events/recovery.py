"""Recovering left-out values from bronze, where no event of their key gave them to the table.

Such a value was set by an event that a rule removed, or under the row's former primary key.
"""

from collections.abc import Callable

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.ivm.expectations import Rules, flag
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW, ParsedFunction, RowFunction
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.steps.slices import passed_on
from lakehouse_assets.refresh.streaming.events.function import ColumnUse, EventFunction
from lakehouse_assets.refresh.streaming.events.placeholders import (
    PLACEHOLDER,
    is_rescued_placeholder,
    placeholder_tests,
    unrescued,
)

_ID, _POSITION = ["_delivery", "_row"], "_position"
_OP = pl.col("_op")
_ASKS, _LACKS, _IS_KEPT, _VALUE = "__lh_asks", "__lh_lacks", "__lh_is_kept", "__lh_value"
_SEQUENCE = "__lh_sequence_"


class Recovery:
    """`schema` is the first input's, which is searched only if it has bronze's metadata columns."""

    def __init__(self, rules: Rules, write: ByKey, function: RowFunction, schema: pl.Schema):
        self._rules, self._write, self._function = rules, write, function
        self._lacks: dict[str, pl.Expr] = {}
        self.asks: pl.Expr | None = None
        """True for the rows that are worth a search. None if no row can be."""
        self._is_flat = not {"_op", _POSITION} <= {*schema}
        is_log = {"_rescued", *_ID} <= {*schema} and CHANGE_TYPE not in schema
        if not is_log or not isinstance(function, ParsedFunction) or write.snapshot:
            return
        reads = ColumnUse(function, schema)
        self._keys = sorted({it for key in write.keys for it in reads.origins[key]})
        self._removing = [flag(it) for it in rules.all if it.action in ("drop", "quarantine")]
        # A filter on what bronze says of an event, such as its topic, picks a source table.
        self._filters = any(not it.startswith("_") for it in reads.deciding - {*self._keys})
        removes = self._removing or self._filters
        stored = {it for k in function.schema if k not in write.exclude for it in reads.origins[k]}
        names = sorted(it for it in stored - {*self._keys} if not it.startswith("_"))
        if not (self._keys and names) or (self._is_flat and not removes):
            return
        sent = placeholder_tests(schema, names)
        self._lacks = {it: is_rescued_placeholder(it) | sent.get(it, False) for it in names}
        lacks, ops = pl.any_horizontal(self._lacks.values()), ["c", "u"] if removes else ["c"]
        self.asks = lacks if self._is_flat else _OP.is_in(ops) & lacks

    def applied(
        self, rows: pl.LazyFrame, held: Callable[[], pl.LazyFrame], *, checks: bool
    ) -> pl.LazyFrame:
        """Fill those values into `rows`. `held` gives all of the input. Both have `ARRIVAL`."""
        if self.asks is None:
            return rows
        lacks = {_LACKS + name: it for name, it in self._lacks.items()}
        places = [*self._keys, _POSITION, *_ID, "_op"]

        def placed(events: pl.LazyFrame) -> pl.DataFrame:
            if self._is_flat:  # Only the function says which are deletes, and in what order.
                events = events.with_columns(_op=pl.lit("u"), _position=pl.lit(None, pl.String))
            return events.select(*places, **lacks).collect()

        asking = placed(rows.filter(self.asks))
        if asking.is_empty():
            return rows
        asked, creates = asking.filter(_OP == "u"), asking.filter(_OP == "c")
        keys, searched = asking.select(self._keys), creates.clear()
        while True:  # The old key may itself have come of a change.
            moved, searched = self._under_old_keys(creates, held()), pl.concat([searched, creates])
            if (asked := pl.concat([asked, moved])).is_empty():
                return rows
            keys = pl.concat([keys, moved.select(self._keys)]).unique()
            related = having_keys(held(), keys)
            events = placed(related)
            creates = events.filter(_OP == "c", pl.any_horizontal(*lacks))
            if (creates := lacking_keys(creates, searched.select(_ID))).is_empty():
                break
        fates = self._fates(related)
        if self._is_flat:
            events = self._as_logged(events, fates, related)
            asked = events.join(asked, _ID, "semi").filter(_OP == "u")
        fates = fates.select(*_ID, _IS_KEPT)
        events = events.join(fates, _ID, "left" if self._filters else "inner")
        asked = asked.join(fates, _ID, "semi").with_columns(pl.lit(True).alias(_ASKS))
        timeline = pl.concat([events, asked], how="diagonal")
        # A key is changed before its delete, which has the same position.
        is_stated = pl.col(_ASKS).is_null()
        timeline = timeline.sort(*self._keys, _POSITION, is_stated | (_OP == "u"), *_ID, is_stated)
        for name in self._lacks:
            if asked[_LACKS + name].any():
                rows = self._given(rows, name, self._donors(timeline, name, checks), related)
        return rows

    def first_unstored(self, held: pl.LazyFrame) -> int | None:
        """The first delivery with a removed event that no later, whole one has superseded."""
        if self.asks is None or not (self._removing or self._filters):
            return None
        place = pl.lit(None, pl.String) if self._is_flat else pl.col(_POSITION)
        lacks = pl.any_horizontal(self._lacks.values()).alias(_LACKS)
        events = held.select(*self._keys, *_ID, place.alias(_POSITION), lacks)
        fates = self._fates(held).lazy().select(*_ID, _IS_KEPT)
        is_kept = pl.col(_IS_KEPT).fill_null(False)
        whole = pl.col(_POSITION).filter(is_kept & ~pl.col(_LACKS)).max().over(self._keys)
        is_open = ~is_kept & (pl.col(_POSITION) >= whole).fill_null(True)
        events = events.drop_nulls(self._keys).join(
            fates, _ID, "left" if self._filters else "inner"
        )
        first: int | None = events.filter(is_open).select(pl.min(_ID[0])).collect().item()
        return first

    def _as_logged(
        self, events: pl.DataFrame, fates: pl.DataFrame, related: pl.LazyFrame
    ) -> pl.DataFrame:
        """Flattened events, with the `_op` and `_position` that the write mode gives them."""
        assert isinstance(self._function, ParsedFunction)
        passed, names = passed_on(self._function.root), self._write.sequence_by
        own = {_SEQUENCE + it: passed[it][1] for it in names if passed.get(it, (1,))[0] == 0}
        known = related.select(*_ID, **own).collect()
        known = known.join(fates.drop(*own, _IS_KEPT), _ID, "left")
        # A filtered event whose sequence is computed is taken to follow the one before it.
        sequence = [pl.col(_SEQUENCE + it).forward_fill().over(self._keys) for it in names]
        ordered = events.join(known, _ID).sort(_ID).with_columns(sequence)
        ordered = ordered.sort(*(_SEQUENCE + it for it in names), *_ID)
        op = pl.when(IS_DELETE).then(pl.lit("d")).otherwise(_OP)
        return ordered.with_columns(_op=op, _position=pl.int_range(pl.len())).select(events.columns)

    def _under_old_keys(self, creates: pl.DataFrame, held: pl.LazyFrame) -> pl.DataFrame:
        """Debezium sends a changed primary key as a delete and a create at one position."""
        if (creates := creates.drop_nulls(_POSITION)).is_empty():
            return creates
        beside = having_keys(held, creates.select(_POSITION)).select(*self._keys, _POSITION, "_op")
        pairs = beside.unique().collect().filter(pl.len().over(_POSITION) == 2)
        deletes = pairs.filter(_OP == "d").drop("_op")
        return creates.drop(self._keys).join(deletes, _POSITION).select(creates.columns)

    def _fates(self, related: pl.LazyFrame) -> pl.DataFrame:
        """For each input row that the function hands on, whether the rules let it through."""
        marked = related.with_columns(pl.col(_ID[0]).alias(BATCH), pl.col(_ID[1]).alias(ROW))
        given = EventFunction(self._rules, self._write, self._function, marked).flagged()
        is_kept = ~pl.any_horizontal(False, *self._removing)
        said = {_SEQUENCE + it: pl.col(it).max() for it in self._write.sequence_by}
        fates = given.group_by(pl.col(BATCH).alias(_ID[0]), pl.col(ROW).alias(_ID[1]))
        return fates.agg(is_kept.all().alias(_IS_KEPT), pl.col(IS_DELETE).all(), **said).collect()

    def _donors(self, timeline: pl.DataFrame, name: str, checks: bool) -> pl.DataFrame:
        """Pair each asking row with the row that has its value, where the table lacks that."""
        gives = pl.col(_ASKS).is_null() & (~pl.col(_LACKS + name) | (_OP != "u"))
        latest = pl.when(gives).then(pl.col(_VALUE)).forward_fill().over(self._keys)
        asked = timeline.with_row_index(_VALUE).with_columns(latest)
        asked = asked.filter(pl.col(_ASKS) & pl.col(_LACKS + name)).drop_nulls(_VALUE)
        donors = timeline[asked[_VALUE]]
        is_needed = ~donors[_IS_KEPT].fill_null(False) | (asked["_op"] == "c")
        by_create = asked.filter(_OP == "c").select(*_ID, _VALUE).unique(_ID)
        while True:  # A create that lacks the value got it from an event of the old key.
            further = donors.join(by_create, _ID, "left", maintain_order="left")[_VALUE]
            if further.count() == 0:
                break
            asked = asked.with_columns(further.fill_null(asked[_VALUE]))
            donors = timeline[asked[_VALUE]]
        has_value = (donors["_op"] != "d") & ~donors[_LACKS + name]
        if checks and (lost := asked.filter(has_value & donors[_IS_KEPT].is_null())).height:
            key = quoted(lost.select(self._keys).row(0, named=True))
            raise DataError(
                f'{self._rules.table}: for the key {key}, an event leaves out "{name}" with '
                f"{PLACEHOLDER}, and its function filters out the event that last set it. If both "
                "are about one row, make the filter an lh.drop rule, whose events still give "
                "their values. If not, add the column that tells them apart to keys, and reset."
            )
        pairs = asked.select(_ID).hstack(donors.select(pl.col(_ID).name.prefix(_VALUE)))
        return pairs.filter(is_needed & has_value & donors[_IS_KEPT].is_not_null()).unique(_ID)

    def _given(
        self, rows: pl.LazyFrame, name: str, donors: pl.DataFrame, related: pl.LazyFrame
    ) -> pl.LazyFrame:
        if donors.is_empty():
            return rows
        values = related.select(pl.col(_ID).name.prefix(_VALUE), pl.col(name).alias(_VALUE))
        found = donors.lazy().join(values, [_VALUE + it for it in _ID]).collect()
        found = found.select(*_ID, _VALUE, pl.lit(True).alias(_ASKS)).unique(_ID)
        joined = rows.join(found.lazy(), _ID, "left", maintain_order="left")
        return joined.with_columns(
            pl.when(_ASKS).then(_VALUE).otherwise(name).alias(name),
            pl.when(_ASKS).then(unrescued(name)).otherwise("_rescued").alias("_rescued"),
        ).drop(_VALUE, _ASKS)
