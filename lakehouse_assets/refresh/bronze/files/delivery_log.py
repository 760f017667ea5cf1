"""What a bronze table records of each delivery, for the tables that read it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.protocol.actions import Commit, Json
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.refresh.bronze.files.ledger import Ledger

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
_KEY = "delivery_log"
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
    """Of the whole file as it then was."""
    mend: int | None = None
    """The number of the mend, if any, that deleted rows of it which were read half written."""
    lost: int | None = None
    """How many rows that was."""
    is_void: bool | None = None
    """It proved to be the start of a file that had been loaded already."""


def is_mend(commit: Commit) -> bool:
    return commit.operation == "DELETE" and MEND in (commit.info.get("operationParameters") or {})


@dataclass(frozen=True)
class DeliveryLog:
    """`content` is the bronze table's state."""

    log: Log
    content: Json

    @classmethod
    def of(cls, bronze: Snapshot) -> Self:
        return cls(bronze.log, standing(bronze).content)

    @property
    def order(self) -> str | None:
        """The `order` that the source declared at its last refresh."""
        return self.content.get("order")

    @property
    def last_mend(self) -> int:
        return int(self.content.get("last_mend", 0))

    @property
    def markers(self) -> set[str]:
        """The folders in which a `_SUCCESS` file was seen, once all their files were loaded."""
        return set(self._markers.scan().collect()["folder"]) if self._markers.parts else set()

    def marking(self, transaction: Transaction, folders: Collection[str]) -> Json:
        """Gives its part of the next state, with these markers too."""
        rows = pl.DataFrame({"folder": sorted(folders)})
        return {"markers": self._markers.replacing(transaction, rows).parts} if folders else {}

    def current_names(self) -> dict[int, str]:
        """Where each file was last seen, by its first delivery. Not one that was written over."""
        entries = Ledger(self.log, self.content.get("ledger", ())).read()
        return {entry.first: entry.name for entry in entries}

    def frame(self) -> pl.DataFrame:
        """The fields of each `Delivery` that is not void, in order.

        A table that began with no such log has only the last of a path's deliveries from then.
        """
        return self._all.filter(pl.col("is_void").is_null())

    def deliveries(self, after: int = 0) -> list[Delivery]:
        return [Delivery(*row) for row in self.frame().filter(pl.col("delivery") > after).rows()]

    def of_file(self, first: int) -> list[Delivery]:
        return [Delivery(*row) for row in self.frame().filter(first=first).rows()]

    def note(self, cursor: Json | None) -> Json:
        """What a consumer adds to its cursor, so that it answers each mend once."""
        seen = max(self.last_mend, (cursor or {}).get(MEND, 0))
        return {MEND: seen} if seen else {}

    def taken_half(self, cursor: Json | None, taken: Json) -> list[Delivery]:
        """Those that a consumer has `taken`, and that were mended after its cursor."""
        if self.last_mend <= (seen := (cursor or {}).get(MEND, 0)):
            return []
        number = pl.col("delivery")
        is_taken = (number <= taken["last"]) & ~number.is_in(taken["gaps"])
        return [Delivery(*row) for row in self._all.filter(pl.col("mend") > seen, is_taken).rows()]

    def extended(
        self, transaction: Transaction, new: Sequence[Delivery], order: str | None
    ) -> Json:
        """Gives its part of the table's next state. A delivery that it has is replaced."""
        rows = pl.DataFrame(new, schema=_SCHEMA, orient="row")
        if not self._rows.parts:
            rows = pl.concat([self._all, rows]).unique("delivery", keep="last")
        return {
            _KEY: self._rows.replacing(transaction, rows).parts,
            "order": order,
            "last_mend": max([self.last_mend, *(each.mend or 0 for each in new)]),
        }

    def names(self) -> list[str]:
        """Of the files and the marked folders."""
        return [*self._all["name"].unique(), *self.markers]

    def renamed(self, transaction: Transaction, names: Mapping[str, str]) -> Json:
        """Gives its part of the next state, which has none of the former names."""
        rows = self._all.with_columns(pl.col("name").replace(names))
        emptied = replace(self, content={})
        marked: Json = {"markers": []} | emptied.marking(transaction, self.markers - names.keys())
        return {_KEY: emptied._rows.replacing(transaction, rows).parts, **marked}

    @cached_property
    def _all(self) -> pl.DataFrame:
        if self._rows.parts:
            return self._rows.scan().collect().sort("delivery")
        rows = pl.DataFrame(schema=_SCHEMA)
        paths = Ledger(self.log, self.content.get("ledger", ())).entries
        paths = paths.select("delivery", "name", first="delivery")
        return pl.concat([rows, paths], how="diagonal").sort("delivery")

    @property
    def _markers(self) -> KeyedRows:
        return KeyedRows(self.log, ["folder"], self.content.get("markers", ()))

    @property
    def _rows(self) -> KeyedRows:
        return KeyedRows(self.log, ["delivery"], self.content.get(_KEY, ()), _SCHEMA)
