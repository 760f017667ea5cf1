"""Events into one row for each key.

A mark is the sequence value of a key that the table itself does not show: that of its delete,
or of any event where `sequence_by` is excluded. It keeps an older event from winning later.
"""

import polars as pl

from lakehouse_assets.algebra.arrival import ARRIVAL, BATCH, LANE, ROW
from lakehouse_assets.algebra.dsl.expressions import is_row_wise, without_selectors
from lakehouse_assets.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.delta.failures import summary
from lakehouse_assets.delta.fitting import fit
from lakehouse_assets.delta.keyed import KeyedRows
from lakehouse_assets.delta.merging import IS_DELETE, check_keys, check_unique, is_before, merge
from lakehouse_assets.delta.schema import stored_schema
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import DataError, DeclarationError
from lakehouse_assets.model.writes import Upsert


class Events:
    def __init__(self, table: str, write: Upsert, rows: pl.DataFrame) -> None:
        self._table, self._write, self._rows = table, write, rows
        self._keys, self._sequence = list(write.keys), list(write.sequence_by)
        given = rows.drop(ARRIVAL)
        check_keys(table, given, write.keys)
        for option, names in (("sequence_by", write.sequence_by), ("exclude", write.exclude)):
            if missing := [name for name in names if name not in given.columns]:
                raise DataError(
                    f'{table}: {option} names "{missing[0]}", which is not among the function\'s '
                    f"columns: {given.columns}."
                )
        for name in write.sequence_by:
            if isinstance(dtype := given.schema[name], pl.Enum) or dtype.is_nested():
                raise DataError(
                    f'{table}: the sequence_by column "{name}" is {dtype}, whose order Delta does '
                    "not keep. Use numbers, text or times; sequence_by takes several columns."
                )
            if count := given[name].null_count():
                raise DataError(
                    f'{table}: the sequence_by column "{name}" is null in {count} row(s), so they '
                    "have no place in the order. Fill it in, or filter those rows out."
                )
        self.schema = given.drop(write.exclude).schema
        self._is_delete = pl.lit(False)
        if write.delete_when is not None:
            try:
                given.clear().filter(write.delete_when)
            except pl.exceptions.PolarsError as error:
                raise DataError(
                    f"{table}: delete_when does not fit the function's rows. {summary(error)}"
                ) from None
            if not is_row_wise(write.delete_when, given.schema):
                raise DeclarationError(f"{table}: delete_when must look at each row on its own.")
            self._is_delete = without_selectors(write.delete_when, given.schema).fill_null(False)
        self._marks_all = any(name in write.exclude for name in write.sequence_by)

    def has_ties(self) -> bool:
        places = self._rows.select(*self._keys, *self._sequence).n_unique()
        return places < self._rows.height and places < self._rows.drop(ARRIVAL).n_unique()

    def first_load(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The table's rows, and the winning events."""
        winners = self._winners(stored_schema(self._table, self.schema), None)
        if not winners[self._keys[0]].is_sorted():
            winners = winners.sort(self._keys)
        return winners.filter(~pl.col(IS_DELETE)).select(*self.schema), winners

    def merge_into(self, transaction: Transaction, marks: KeyedRows) -> KeyedRows:
        schema = transaction.metadata.schema
        winners = self._winners(schema, marks.scan().collect_schema() if marks.parts else None)
        if marks.parts and winners.height:
            wanted = winners.select(self._keys)
            known = marks.scan(wanted).collect()
            beside = wanted.join(known, on=self._keys, how="left", maintain_order="left")
            winners = winners.filter(~is_before(winners, beside, self._sequence))
        compared = () if self._marks_all else self._sequence
        stale = merge(transaction, winners.select(*schema, IS_DELETE), self._keys, compared)
        return self.remember(transaction, marks, lacking_keys(winners, stale))

    def remember(self, transaction: Transaction, marks: KeyedRows, won: pl.DataFrame) -> KeyedRows:
        marked = won if self._marks_all else won.filter(IS_DELETE)
        if not self._sequence or marked.is_empty():
            return marks
        return marks.replacing(transaction, marked.select(*self._keys, *self._sequence))

    def _winners(self, schema: pl.Schema, marked: pl.Schema | None) -> pl.DataFrame:
        """The last event of each key, in the types that are stored."""
        rows, keys = self._rows, self._keys
        apart = {name: rows.schema[name] for name in self._sequence if name not in schema}
        types = dict(schema) | dict(stored_schema(self._table, apart) if apart else {})
        types |= {name: marked[name] for name in apart if marked}
        values = fit(
            self._table, rows.select(*dict.fromkeys([*self.schema, *self._sequence])), types
        )
        marks = rows.with_columns(self._is_delete.alias(IS_DELETE)).select(IS_DELETE, *ARRIVAL)
        events = values.hstack(marks)
        repeated = events.select(keys).is_duplicated()
        if not repeated.any():
            return events
        # The events that come of one input row keep the order that the function gave them.
        ordered = events.filter(repeated).sort(*self._sequence, BATCH, ROW, maintain_order=True)
        latest = ordered.unique(keys, keep="last")
        if ordered[LANE].n_unique() > 1:
            rivals = having_keys(ordered, latest.select(*keys, *self._sequence, BATCH))
            advice = (
                "Its rows came in one commit, in different partitions, so none is the last. "
                "Give lh.Upsert a sequence_by that tells them apart."
            )
            check_unique(self._table, rivals.select(*keys, LANE).unique().select(keys), advice)
        return pl.concat([events.filter(~repeated), latest])
