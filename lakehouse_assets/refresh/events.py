"""A function's rows as events about keys, checked and put in order."""

from collections.abc import Iterator, Sequence

import polars as pl

from lakehouse_assets.algebra.arrival import ARRIVAL, BATCH, LANE, OWN_LANE, ROW
from lakehouse_assets.algebra.dsl.expressions import is_row_wise, steadied
from lakehouse_assets.algebra.multisets import has_repeats
from lakehouse_assets.delta.failures import summary
from lakehouse_assets.delta.merging import IS_DELETE, check_keys, check_unique
from lakehouse_assets.errors import DataError, DeclarationError
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.writes import ByKey, Scd2

# Short numbers with no padding, and dates that do not start with the year.
_MISSORTED = r"^(?:-?(?:0|[1-9][0-9]{0,6})(?:\.[0-9]+)?$|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4})"
_LEFT_OUT = "__debezium_unavailable_value"


def check_columns(table: str, write: ByKey, schema: pl.Schema) -> None:
    track = write.track or () if isinstance(write, Scd2) else ()
    options = {"keys": write.keys, "sequence_by": write.sequence_by, "exclude": write.exclude}
    for option, names in (options | {"track": track}).items():
        if missing := [name for name in names if name not in schema]:
            what = "the key column" if option == "keys" else f"the {option} column"
            raise DataError(
                f'{table}: {what} "{missing[0]}" is not among the function\'s columns: '
                f"{schema.names()}."
            )
    for name in write.sequence_by:
        if isinstance(dtype := schema[name], pl.Enum) or dtype.is_nested():
            raise DataError(
                f'{table}: the sequence_by column "{name}" is {dtype}, whose order Delta does '
                "not keep. Use numbers, text or times; sequence_by takes several columns."
            )


def is_delete(table: str, write: ByKey, schema: pl.Schema) -> pl.Expr:
    if write.delete_when is None:
        return pl.lit(False)
    try:
        pl.DataFrame(schema=schema).filter(write.delete_when)
    except pl.exceptions.PolarsError as error:
        raise DataError(
            f"{table}: delete_when does not fit the function's rows. {summary(error)}"
        ) from None
    if not is_row_wise(write.delete_when, schema):
        raise DeclarationError(f"{table}: delete_when must look at each row on its own.")
    return steadied(write.delete_when, schema).fill_null(False)


class Events:
    """`rows` has the function's columns, `IS_DELETE` and `ARRIVAL`."""

    def __init__(self, table: str, write: ByKey, rows: pl.DataFrame) -> None:
        self.table, self.write, self.rows = table, write, rows
        given = rows.drop(IS_DELETE, *ARRIVAL)
        check_keys(table, given, write.keys)
        for name in write.sequence_by:
            if count := given[name].null_count():
                key = given.filter(given[name].is_null()).select(write.keys).row(0, named=True)
                raise DataError(
                    f'{table}: the sequence_by column "{name}" is null in {count} row(s), so they '
                    f"have no place in the order. One has the key {quoted(key)}. Fill it in, "
                    "filter those rows out, or set them aside with lh.quarantine."
                )
        self.schema = given.drop(write.exclude).schema
        for name in (name for name, dtype in self.schema.items() if dtype == pl.String):
            if (is_left_out := (rows[name] == _LEFT_OUT) & ~rows[IS_DELETE]).any():
                key = given.filter(is_left_out).select(write.keys).row(0, named=True)
                raise DataError(
                    f'{table}: for the key {quoted(key)}, the column "{name}" has {_LEFT_OUT}, '
                    "which Debezium sends for a large value that an update did not change. "
                    "REPLICA IDENTITY FULL on the source table prevents that. For the events that "
                    "have come, replace it in the function, or set them aside with lh.quarantine."
                )

    def warnings(self) -> Iterator[str]:
        """Notice of a stop to come, while starting over is still cheap."""
        for name in self.write.sequence_by:
            first = self.rows[name].head(100)
            if first.dtype == pl.String and len(first) and first.str.contains(_MISSORTED).all():
                yield (
                    f'{self.table}: the sequence_by column "{name}" is text such as '
                    f'{quoted(first[0])}, and is ordered as text. A refresh stops once "9" meets '
                    '"10", so give it a type in the source\'s schema, or cast it.'
                )

    def has_ties(self, *within: str) -> bool:
        """Whether differing events have one key and sequence, and agree on these of `ARRIVAL`."""
        if not has_repeats(self.rows[list(self.write.keys)]):
            return False
        places = self.rows.select(*self.write.keys, *self.write.sequence_by, *within).n_unique()
        if places == self.rows.height:
            return False
        return places < self.rows.drop({*ARRIVAL} - {*within}).n_unique()

    def last_of_each(
        self, values: pl.DataFrame, group: Sequence[str], order: Sequence[str] = ()
    ) -> pl.DataFrame:
        """Of `values`, a row for each event, each group's highest in `order` or last to arrive."""
        events = values.hstack(self.rows.select(IS_DELETE, *ARRIVAL))
        if not has_repeats(events[list(group)]):
            return events.drop(ARRIVAL)
        repeated = events.select(group).is_duplicated()
        # The events that come of one input row keep the order that the function gave them.
        ordered = events.filter(repeated).sort(*order, BATCH, ROW, maintain_order=True)
        latest = ordered.unique(group, keep="last")
        if ordered[LANE].n_unique() > 1 or ordered[LANE].has_nulls():
            on = [*group, *order, BATCH]
            rivals = ordered.join(latest, on, "semi", nulls_equal=True, maintain_order="left")
            lasts = rivals.with_columns(OWN_LANE).unique([*group, LANE], keep="last")
            lasts = lasts.drop(ARRIVAL).unique()
            advice = (
                "Its rows came in one commit, in different partitions or from a table that keeps "
                "no order, such as a view or an upsert, so none is the last. "
                f"Give {self.write.label} a sequence_by that tells them apart."
            )
            tied = lasts.filter(lasts.select(group).is_duplicated())
            check_unique(self.table, tied.select(self.write.keys), advice)
        return pl.concat([events.filter(~repeated), latest]).drop(ARRIVAL)
