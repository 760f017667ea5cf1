"""What polling needs of any database: a table's columns, SQL for digests, and streamed rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from lakehouse_assets.errors import DeclarationError, StorageError
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.state.polling import Mark

Rows = Sequence[Sequence[Any]]
_FIRST_ROWS = 16


class Column(NamedTuple):
    name: str
    dtype: pl.DataType
    text: str
    """SQL for its value as text, with bytes in hex."""
    shape: str
    """Changes with its type, if the text of a stored value then may."""
    is_key: bool = False
    is_nullable: bool = True
    is_ordered: bool = True
    """Whether it sorts as it compares, and its text gives its exact value."""


class Session(ABC):
    """A connection to one table. After `begin`, every query sees one snapshot of it."""

    name: str
    """The table's own name, however it was asked for."""
    table: str
    """The same as SQL."""
    columns: Sequence[Column]

    @abstractmethod
    def mark(self, column: str) -> Mark | str:
        """Before `begin`: which cursors can still commit, or else why that cannot be proved."""

    @abstractmethod
    def begin(self) -> None:
        """Take the snapshot, keep the table from being altered, and set `columns`."""

    @abstractmethod
    def digest(self, columns: Sequence[Column]) -> str:
        """SQL for a hash of a row's values that fits Int64."""

    @abstractmethod
    def literal(self, column: Column, bound: str) -> str:
        """SQL for the value that `bound` gave."""

    @abstractmethod
    def _cursor(self) -> Any:
        """A DB-API cursor that leaves on the server the rows which it has not fetched."""

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def bound(self, column: Column) -> str:
        """SQL for text that `literal` turns back into the column's value."""
        return column.text

    def sum(self, digest: str) -> str:
        return f"sum({digest})"

    def texts(self, column: Column, values: Sequence[Any]) -> tuple[pl.Series, pl.Series | None]:
        """The fetched values as text, and a mask of those that are not of the column's type."""
        return pl.Series(values, dtype=pl.String), None

    def batches(self, query: str) -> Iterator[Rows]:
        """The query's rows, in batches of bounded size."""
        cursor, size = self._cursor(), _FIRST_ROWS
        cursor.execute(query)
        while rows := cursor.fetchmany(size):
            yield rows
            sample = rows[:: len(rows) // 64 + 1]
            width = sum(len(it) for row in sample for it in row if isinstance(it, str | bytes))
            row_bytes = width // len(sample) + 64 * len(rows[0])  # As Python's objects.
            size = max(1, min(8 * size, 2 * limits.BLOCK_BYTES // row_bytes))
        cursor.close()

    def rows(self, query: str) -> Rows:
        return [row for batch in self.batches(query) for row in batch]

    def column(self, name: str) -> Column:
        exact = [it for it in self.columns if it.name == name]
        alike = exact or [it for it in self.columns if it.name.lower() == name.lower()]
        if len(alike) != 1:
            known = ", ".join(f'"{it.name}"' for it in self.columns)
            raise DeclarationError(
                f'cursor names "{name}", and the table "{self.name}" has no such column. '
                f"Give one of {known}."
            )
        return alike[0]


def only_match(found: Rows, name: str, address: str) -> Sequence[Any]:
    """The one table of those that a name can mean."""
    if not found:
        raise StorageError(
            f'{address} has no table "{name}" that its user can see. Give its name as the database '
            'has it, in the same case, and with its schema if need be: "sales.orders".'
        )
    if len(found) > 1:
        raise DeclarationError(
            f'"{name}" can mean several tables of {address}. Put its schema before it.'
        )
    return found[0]


def decimal_or_text(precision: int, scale: int) -> pl.DataType:
    return pl.Decimal(precision, scale) if 0 <= scale <= precision <= 38 else pl.String()
