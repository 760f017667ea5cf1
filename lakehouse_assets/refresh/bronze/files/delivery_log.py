"""What a bronze table records of each delivery, for the tables that read it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows, UniqueRows
from lakehouse_assets.delta.protocol.actions import Commit
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.refresh.bronze.files.ledger import Ledger
from lakehouse_assets.state.inputs import Cursor, Deliveries
from lakehouse_assets.state.polling import DatabaseCursor
from lakehouse_assets.state.sources import FilesCursor

_SCHEMA = {
    "delivery": pl.Int64(),
    "name": pl.String(),
    "modified": pl.Int64(),
    "first": pl.Int64(),
    "found": pl.Int64(),
    "beside": pl.Int64(),
    "size": pl.Int64(),
    "digest": pl.String(),
    "mend": pl.Int64(),
    "lost": pl.Int64(),
    "is_void": pl.Boolean(),
}
MEND = "mend"
"""The parameter of a commit that deletes rows which were read from a half-written file."""


class Delivery(NamedTuple):
    """One load of a file, or of the lines that were added to one."""

    delivery: int
    name: str
    """The `_file` of its rows."""
    modified: int | None
    """The file's modification time, in nanoseconds since 1970."""
    first: int
    """The file's first delivery. Those that share it make up one file."""
    found: int | None
    """Shared by the deliveries that one refresh found: the lowest of their numbers."""
    beside: int | None = None
    """How many matching files then lay in its folder, itself included."""
    size: int | None = None
    digest: str | None = None
    """The hash of the whole file as it then was."""
    mend: int | None = None
    """The number of the mend, if any, that deleted rows of it which were read half written."""
    lost: int | None = None
    """How many rows that was."""
    is_void: bool | None = None
    """Whether it was retracted, or proved to be the start of a file that was loaded already."""


def is_mend(commit: Commit) -> bool:
    return commit.operation == "DELETE" and MEND in (commit.info.get("operationParameters") or {})


@dataclass(frozen=True)
class DeliveryLog:
    log: Log
    cursor: FilesCursor
    is_polled: bool = False
    """Each delivery is all of a database's table, and so is whole even if its `size` is 0 rows."""

    @classmethod
    def of(cls, bronze: Snapshot) -> Self:
        state = standing(bronze).content
        if polls := state.cursor_as(DatabaseCursor).delivery_log:
            return cls(bronze.log, FilesCursor(delivery_log=polls, order="name"), is_polled=True)
        return cls(bronze.log, state.cursor_as(FilesCursor))

    @property
    def exists(self) -> bool:
        """Whether the table's source keeps one. The ledger stands in for it in an older table."""
        return bool(self.cursor.ledger) or self.is_polled

    @property
    def order(self) -> str | None:
        """The `order` that the source declared at its last refresh."""
        return self.cursor.order

    @property
    def last_mend(self) -> int:
        return self.cursor.last_mend

    @property
    def markers(self) -> set[str]:
        """The folders in which a `_SUCCESS` file was seen, once all their files were loaded."""
        return set(self._markers.scan().collect()["folder"]) if self._markers.parts else set()

    def current_names(self) -> dict[int, str]:
        """Each file's latest path, by its first delivery. Overwritten files are left out."""
        entries = Ledger(self.log, self.cursor.ledger).read()
        return {entry.first: entry.name for entry in entries}

    def frame(self) -> pl.DataFrame:
        """The fields of each `Delivery` that is not void, in order.

        A table that began with no such log has only the last of a path's deliveries from then.
        """
        return self._all.filter(pl.col("is_void").is_null())

    def deliveries(self, after: int = 0) -> list[Delivery]:
        return [Delivery(*row) for row in self.frame().filter(pl.col("delivery") > after).rows()]

    def with_retracted(self, numbers: Collection[int]) -> list[Delivery]:
        """As `deliveries`, and these too."""
        is_listed = pl.col("is_void").is_null() | pl.col("delivery").is_in(list(numbers))
        return [Delivery(*row) for row in self._all.filter(is_listed).rows()]

    @property
    def void_count(self) -> int:
        return self._all["is_void"].count()

    def of_file(self, first: int) -> list[Delivery]:
        return [Delivery(*row) for row in self.frame().filter(first=first).rows()]

    def taken_half(self, cursor: Cursor | None, taken: Deliveries) -> list[Delivery]:
        """The deliveries that a consumer has `taken`, and that were mended after its cursor."""
        if self.last_mend <= (seen := cursor.mend if cursor else 0):
            return []
        number = pl.col("delivery")
        is_taken = (number <= taken.last) & ~number.is_in(taken.gaps)
        return [Delivery(*row) for row in self._all.filter(pl.col("mend") > seen, is_taken).rows()]

    def extended(
        self, transaction: Transaction, new: Sequence[Delivery], marked: Collection[str] = ()
    ) -> FilesCursor:
        """The cursor with these deliveries upserted, and with these marked folders."""
        rows, markers = pl.DataFrame(new, schema=_SCHEMA, orient="row"), self._markers
        if not self._rows.parts:
            rows = pl.concat([self._all, rows]).unique("delivery", keep="last")
        if marked:
            markers = markers.replacing(transaction, pl.DataFrame({"folder": sorted(marked)}))
        return replace(
            self.cursor,
            delivery_log=self._rows.replacing(transaction, rows).parts,
            markers=markers.parts,
            last_mend=max([self.last_mend, *(each.mend or 0 for each in new)]),
        )

    def names(self) -> list[str]:
        """The names of all files and marked folders."""
        return [*self._all["name"].unique(), *self.markers]

    def renamed(self, transaction: Transaction, names: Mapping[str, str]) -> FilesCursor:
        """The cursor with its log rewritten, so that no part has any of the former names."""
        rows = self._all.with_columns(pl.col("name").replace(names)).rows()
        blank = replace(self.cursor, ledger=(), delivery_log=(), markers=())
        new, marked = [Delivery(*it) for it in rows], self.markers - names.keys()
        cursor = DeliveryLog(self.log, blank).extended(transaction, new, marked)
        return replace(cursor, ledger=self.cursor.ledger)

    @cached_property
    def _all(self) -> pl.DataFrame:
        if self._rows.parts:
            return self._rows.read().sort("delivery")
        rows = pl.DataFrame(schema=_SCHEMA)
        paths = Ledger(self.log, self.cursor.ledger).entries
        paths = paths.select("delivery", "name", first="delivery")
        return pl.concat([rows, paths], how="diagonal").sort("delivery")

    @property
    def _markers(self) -> KeyedRows:
        return KeyedRows(self.log, ["folder"], self.cursor.markers)

    @property
    def _rows(self) -> UniqueRows:
        return UniqueRows(self.log, ["delivery"], self.cursor.delivery_log, _SCHEMA)
