"""Refusing an input's deletes and updates that a streaming table cannot take back."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.merging import is_before
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.multisets import lacking_keys, without
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import RowFunction
from lakehouse_assets.ivm.streaming.pieces import in_pieces
from lakehouse_assets.model.properties import CHANGE_FEED
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.streaming.events.flags import event_flags
from lakehouse_assets.refresh.streaming.inputs.new_rows import NewRows

_ROLE = "__lh_role"


@dataclass(frozen=True)
class Retractions:
    """Sets a keyed table's new events against the rows that its input has lost or still holds.

    Those rows' `images` go through the same slices as the events, and `checked` takes them out.
    """

    table: str
    source: Snapshot
    write: ByKey
    rules: Rules
    new: NewRows

    def images(self, function: RowFunction) -> Iterator[pl.DataFrame]:
        for role, rows in self._roles.items():

            def plan(piece: pl.LazyFrame, role: str = role) -> pl.LazyFrame:
                given, mark = function.plain(piece), pl.lit(role).alias(_ROLE)
                if role != "replaced":
                    return given.select(*self.write.keys, mark)
                return given.with_columns(
                    *event_flags(self.rules, self.write, function.schema), mark
                )

            if self.new.are_few:
                yield plan(rows).collect()
            else:
                yield from in_pieces(rows, lambda piece: plan(piece.lazy()).collect())

    def checked(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The events among a slice's rows. Raises if they leave an old image standing."""
        if not self._roles:
            return without(rows, _ROLE)  # Another feed's images bring the column.
        keys, role = list(self.write.keys), pl.col(_ROLE)
        events = rows.filter(role.is_null()).drop(_ROLE)
        images = {it: rows.filter(role == it).drop(_ROLE) for it in self._roles}
        if "lasting" in images:
            # A key that came and went between two refreshes leaves no history.
            held = images["lasting"].select(keys)
            events = events.join(held, keys, "semi", nulls_equal=True, maintain_order="left")
        # Without a change feed, an update shows as a delete and an insert of the same key.
        if "deleted" in images and (lost := lacking_keys(images["deleted"], events[keys]).height):
            raise deleted_error(self.table, self.source, lost)
        if "replaced" in images:
            sides = (self.rules.kept(it) for it in (events, images["replaced"]))
            _check_overridden(self.table, self.source, self.write, *sides)
        return events

    @property
    def _roles(self) -> dict[str, pl.LazyFrame]:
        new = self.new
        roles = {"lasting": new.lasting, "deleted": new.deleted, "replaced": new.replaced}
        return {role: rows for role, rows in roles.items() if rows is not None}


def deleted_error(table: str, source: Snapshot, count: int) -> DataError:
    switch = "" if source.metadata.is_on(CHANGE_FEED) else f" (it lacks {CHANGE_FEED})"
    return DataError(
        f"{table}: {count:,} row(s) were deleted from its input {source.name}, or "
        f"replaced with no update in its change feed{switch}. A streaming table cannot "
        "take rows back. Give it lh.changes(input), which has the deletes too, or leave out "
        f"write= to make it a view, and reset it. {reset_advice(table)}"
    )


def _check_overridden(
    table: str, source: Snapshot, write: ByKey, new: pl.DataFrame, old: pl.DataFrame
) -> None:
    """Refuse an update unless its new image supersedes all that its old image wrote."""
    keys, sequence = list(write.keys), list(write.sequence_by)
    # A value that the new image lacks would be taken from the old one.
    values = [it for it in old.columns if it not in write.exclude] if write.ignore_nulls else []
    values = [it for it in values if it in new.columns]
    old, new = (it.select(*dict.fromkeys([*keys, *sequence, *values])) for it in (old, new))
    newest = (new.sort(sequence) if sequence else new).unique(keys, keep="last")
    newest = newest.with_columns(__lh_found=True)
    beside = old.select(keys).join(newest, keys, "left", maintain_order="left")
    stays = beside["__lh_found"].is_null() | is_before(beside, old, sequence)
    for name in values:
        stays |= beside[name].is_null() & old[name].is_not_null()
    if count := stays.sum():
        raise DataError(
            f"{table}: {count:,} row(s) that it took in were updated in {source.name}, and their "
            "old images would stay: the new image has another key, a lower sequence or a null for "
            "ignore_nulls, or the function or a rule removes it, where delete_when would delete "
            "its key. To take each image that the input's commits leave, give it "
            'lh.changes(input), and keep the rows whose _change_type is "insert" or '
            '"update_postimage": it then carries on. To follow the input as it stands, leave out '
            "write= to make it a view, and reset it. " + reset_advice(table)
        )
