"""The rows that a rule across rows reads: all of a table's, or a change, each with a weight."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.log.unshared import unshared
from lakehouse_assets.delta.scan.changes import CHANGE_TYPE_COLUMN, IS_ADDED, Changes
from lakehouse_assets.delta.scan.scanning import find_keys, reader, scan
from lakehouse_assets.delta.state.expiry_note import last_data_version
from lakehouse_assets.delta.state.files import MissingStateError, standing
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.expectations import SIGN
from lakehouse_assets.model.writes import VALID_TO
from lakehouse_assets.state.streaming import StreamingState

CHECK = "CHECK"
"""The operation of a commit that only stores what the rules found."""


@dataclass(frozen=True, eq=False)
class RuleRows:
    """Some columns of a table's rows, with `SIGN`. Of a history, only the open rows count."""

    snapshot: Snapshot
    names: Sequence[str]
    is_history: bool

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.names, *[VALID_TO] * self.is_history]))

    @property
    def schema(self) -> pl.Schema:
        known = self.snapshot.metadata.schema
        return pl.Schema({**{it: known[it] for it in self.names}, SIGN: pl.Int64()})

    @property
    def identity(self) -> object:
        """What counts depend on. A physical name shows a column that was dropped and added."""
        known = self.snapshot.metadata.columns
        return [[it, known[it].physical_name, str(known[it].dtype)] for it in self.columns]

    def all(self) -> pl.LazyFrame:
        return self._signed(scan(self.snapshot, self.columns), 1)

    def logged(self, changes: Changes) -> pl.LazyFrame:
        return self._of_feed(changes.scan(self.columns))

    def staged(self, transaction: Transaction) -> Iterator[pl.LazyFrame]:
        """The change of the transaction, which `snapshot` is the outcome of."""
        source, base = reader(self.snapshot, self.columns), transaction.snapshot
        assert base is not None
        if recorded := transaction.files.change_files:
            yield self._of_feed(source.with_columns(CHANGE_TYPE_COLUMN).scan(recorded))
            return
        for ours, theirs, sign in ((self.snapshot, base, 1), (base, self.snapshot, -1)):
            own = unshared(ours, theirs, attrgetter("path"))
            yield from (self._signed(it, sign) for it in source.frames(own.files, only=own.only))

    def among(self, values: pl.Series) -> pl.Series:
        """Those of the values that the first column has."""
        name = self.names[0]
        found = find_keys(self.snapshot, values.alias(name).to_frame(), self.columns)
        distinct = (self._signed(it.lazy(), 1).collect()[name].unique() for it in found)
        return pl.concat([values.alias(name).clear(), *distinct])

    def _of_feed(self, feed: pl.LazyFrame) -> pl.LazyFrame:
        return self._signed(feed, IS_ADDED.cast(pl.Int64) * 2 - 1)

    def _signed(self, rows: pl.LazyFrame, sign: pl.Expr | int) -> pl.LazyFrame:
        rows = rows.filter(pl.col(VALID_TO).is_null()) if self.is_history else rows
        weight = pl.lit(sign, pl.Int64) if isinstance(sign, int) else sign
        return rows.with_columns(weight.alias(SIGN)).select(*self.names, SIGN)


def outcome_of(transaction: Transaction) -> Snapshot:
    """The table as the transaction will leave it. Its files must all be written."""
    base, files = transaction.snapshot, transaction.files
    return Snapshot(
        log=transaction.log,
        version=base.version + 1 if base else 0,
        protocol=transaction.protocol,
        metadata=transaction.metadata,
        files=(*files.staying(base), *files.coming),
        transactions={},
        commit=None,
        domains={},
    )


def changes_after(table: Snapshot, version: int) -> Changes | None:
    """What others did since the rules were checked for `version`. None if that cannot be told."""
    with suppress(FileNotFoundError):
        # Another writer may have taken that version, and so pushed the checked commit on.
        if version > table.version or table.log.commit(version).operation not in ("REFRESH", CHECK):
            return None
        with suppress(HistoryError):
            changes = Changes(table, version + 1)
            changes.check(())
            return changes
    return Changes(table, table.version + 1) if last_data_version(table) <= version else None


def keeps_history(dataset: Dataset, table: Snapshot) -> bool:
    """An external table's state tells whether it is a history of ours."""
    if dataset.kind != "external":
        return bool(dataset.write and dataset.write.keeps_history)
    with suppress(MissingStateError):
        if state := StreamingState.of(standing(table).content):
            return state.write.kind.keeps_history
    return False


def are_comparable(one: pl.DataType, other: pl.DataType, *, matches_text: bool) -> bool:
    """Whether it is plain which of their values are equal. No float equals the decimal 0.1."""
    pair = one, other
    if one == other or pl.Null in pair:
        return True
    if matches_text and pl.String in pair:
        return any(it.is_integer() for it in pair)
    if all(isinstance(it, pl.Datetime) and it.time_zone for it in pair):
        return True
    is_inexact = any(it.is_float() for it in pair) and any(it.is_decimal() for it in pair)
    return all(it.is_numeric() for it in pair) and not is_inexact


def exactly(name: str, given: pl.DataType, wanted: pl.DataType) -> pl.Expr:
    """The column in another type, and null where that type lacks the value."""
    if given == wanted:
        return pl.col(name)
    if pl.Null in (given, wanted):
        return pl.when(pl.col(name).is_null()).then(pl.lit(None, wanted)).alias(name)
    cast = pl.col(name).cast(wanted, strict=False)
    return pl.when(cast.cast(given, strict=False) == pl.col(name)).then(cast)
