"""The stored truncates of a table, which also apply to events that arrive late."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.operations.state_parts import put_part, scan_part
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import changes_key, having_keys
from lakehouse_assets.model.writes import VALID_FROM
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.events.text_order import check_text_order, has_text
from lakehouse_assets.state.records import Parts

_NUMBER, _ENDS = "__lh_number", "__lh_ends"


class Truncates:
    """The sequences of a table's truncates: this refresh's `new`, the `earlier`, and `all`."""

    def __init__(
        self, transaction: Transaction, parts: Parts, altered: Alteration, new: pl.DataFrame
    ) -> None:
        self.new, self.earlier = new, new.clear()
        for part in parts:
            rows = scan_part(transaction.log, part).collect()
            rows = rows if altered.only_adds else altered.applied(rows)
            self.earlier = fit(transaction.log.name, rows, new.schema).unique().sort(new.columns)
        self.all = self.earlier
        if new.height:
            self.all = pl.concat([self.earlier, new]).unique().sort(new.columns)
        if self.all.height > self.earlier.height or (parts and not altered.only_adds):
            parts = (put_part(transaction, self.all),)
        self.parts = parts


def repeated(row: pl.DataFrame, height: int) -> pl.DataFrame:
    return pl.DataFrame([it.new_from_index(0, height) for it in row])


def closing(events: pl.DataFrame, keys: Sequence[str], truncates: pl.DataFrame) -> pl.DataFrame:
    """The keys and moments at which a truncate ends a row of a history with these events."""
    moment, number = pl.col(VALID_FROM), pl.col(_NUMBER)
    moments = pl.concat([events.select(moment), truncates]).unique().sort(moment)
    moments = moments.with_row_index(_NUMBER)
    cuts = having_keys(moments, truncates).select(number, number.alias(_ENDS))
    moments = moments.join(cuts, _NUMBER, "left", maintain_order="left")
    moments = moments.with_columns(pl.col(_ENDS).shift(-1).backward_fill())
    placed = events.select(*keys, moment, IS_DELETE).join(moments, VALID_FROM, nulls_equal=True)
    placed = placed.sort(*keys, number)
    is_last = changes_key(placed.select(keys), -1)
    is_ended = (number.shift(-1) > pl.col(_ENDS)) | is_last
    ended = placed.filter(is_ended & ~pl.col(IS_DELETE)).drop_nulls(_ENDS)
    return ended.select(*keys, moments[VALID_FROM].gather(ended[_ENDS]))


def check_comparable(
    table: str, events: pl.DataFrame, truncates: pl.DataFrame, sequence: Sequence[str]
) -> None:
    """Refuse a text sequence that would put an event on the wrong side of a truncate."""
    if truncates.height and has_text(moments := events.select(sequence)):
        moments = moments.unique()
        for truncate in truncates.select(sequence).iter_slices(1):
            check_text_order(table, moments, repeated(truncate, moments.height), sequence)
