"""Polling an SQLite file, whose columns can hold values of any type."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import polars as pl
import xxhash

from lakehouse_assets.errors import StorageError, UnreachableError
from lakehouse_assets.ingest.database import silence
from lakehouse_assets.ingest.database.session import Column, Session, decimal_or_text, only_match
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.model.sources.source import GIVE_UP
from lakehouse_assets.state.polling import Mark

# The first that is found in the declared type counts, much as for SQLite's own affinity.
_TYPES = {
    "INT": pl.Int64(),
    "CHAR|CLOB|TEXT": pl.String(),
    "BLOB": pl.Binary(),
    "REAL|FLOA|DOUB": pl.Float64(),
    "BOOL": pl.Boolean(),
    "DATETIME|TIMESTAMP": pl.Datetime("us"),
    "DATE": pl.Date(),
}
_DECIMAL = re.compile(r"(?:DECIMAL|NUMERIC)\s*\(\s*([1-9]\d*)\s*(?:,\s*(\d+)\s*)?\)")
_LITERAL = re.compile(r"-?(?:[0-9.]+(?:e[+-]?[0-9]+)?|Inf)|X?'(?:[^']|'')*'")
_MOST_ARGUMENTS = 100
_TABLES = (
    "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE"
)
_COLUMNS = 'SELECT name, upper(type), pk, "notnull" FROM pragma_table_xinfo(?) WHERE hidden <> 1'


class _Sum:
    """SQLite's own sum overflows."""

    total = 0

    def step(self, value: int) -> None:
        self.total += value

    def finalize(self) -> Any:
        return str(self.total)


class _Sqlite(Session):
    def __init__(self, connection: sqlite3.Connection, name: str, address: str) -> None:
        self._connection = connection
        connection.text_factory = _text
        connection.create_function("lakehouse_digest", -1, _digest, deterministic=True)
        connection.create_aggregate("lakehouse_sum", 1, _Sum)
        connection.set_progress_handler((GIVE_UP.get() or Event()).is_set, 100_000)
        [self.name] = only_match(connection.execute(_TABLES, [name]).fetchall(), name, address)
        self.table = self.quote(self.name)

    def mark(self, column: str) -> Mark | str:
        return "SQLite draws no value that a later row cannot fall below"

    def begin(self) -> None:
        self._connection.execute("BEGIN")
        self._connection.execute(f"SELECT 1 FROM {self.table} LIMIT 1").fetchall()
        self.columns = [
            Column(name, dtype, self.quote(name), str(dtype), bool(key), not is_filled)
            for name, declared, key, is_filled in self._connection.execute(_COLUMNS, [self.name])
            for dtype in [_type(declared)]
        ]

    def digest(self, columns: Sequence[Column]) -> str:
        # In hex, since Python's functions fail on text that is not UTF-8.
        values = [
            f"CASE typeof({it.text}) WHEN 'text' THEN hex({it.text}) ELSE {it.text} END"
            for it in columns
        ]
        while len(values) > _MOST_ARGUMENTS:
            values[:_MOST_ARGUMENTS] = [f"lakehouse_digest({', '.join(values[:_MOST_ARGUMENTS])})"]
        return f"lakehouse_digest({', '.join(values)})"

    def sum(self, digest: str) -> str:
        return f"lakehouse_sum({digest})"

    def bound(self, column: Column) -> str:
        return f"quote({column.text})"

    def literal(self, column: Column, bound: str) -> str:
        if not _LITERAL.fullmatch(bound):
            raise StorageError("its state has a bound that is no value of SQLite.")
        return bound.replace("Inf", "9e999") if bound.endswith("Inf") else bound

    def texts(self, column: Column, values: Sequence[Any]) -> tuple[pl.Series, pl.Series | None]:
        kinds, dtype = set(map(type, values)) - {type(None)}, column.dtype
        if dtype == pl.Binary:
            fitting: set[type] = {bytes}
        elif dtype.is_temporal():
            fitting = {str}
        else:
            fitting = {str, int, float} if dtype == pl.String else {int, float}
        if kinds <= {str}:
            texts = pl.Series(values, dtype=pl.String)
        elif kinds == {int}:
            texts = pl.Series(values, dtype=pl.Int64).cast(pl.String)
        else:
            texts = pl.Series([_spelled(it, dtype) for it in values], dtype=pl.String)
        if dtype == pl.Boolean:
            texts = texts.replace({"0": "false", "1": "true"})
        if kinds <= fitting:
            return texts, None
        return texts, pl.Series([it is not None and type(it) not in fitting for it in values])

    def _cursor(self) -> Any:
        return self._connection.cursor()


@contextmanager
def opened(url: DatabaseUrl, table: str) -> Iterator[Session]:
    path = Path(url.reveal().partition(":///")[2].partition("?")[0]).absolute()
    if not path.is_file():
        raise StorageError(
            f"{url.address} names no file. Write sqlite:///shop.db for one in the working folder, "
            "and sqlite:////data/shop.db for an absolute path."
        )
    try:
        uri, patience = f"{path.as_uri()}?mode=ro", silence.PATIENCE_SECONDS
        with closing(sqlite3.connect(uri, patience, isolation_level=None, uri=True)) as connection:
            yield _Sqlite(connection, table, url.address)
    except sqlite3.Error as error:
        place = f'the table "{table}" of {url.address} cannot be read'
        if str(error) in ("database is locked", "interrupted"):
            raise UnreachableError(
                f"{place}: {error}. With PRAGMA journal_mode = WAL, readers wait for no writer."
            ) from None
        raise StorageError(f"{place}: {foreign(error)}. Check the file with sqlite3.") from None


def _type(declared: str) -> pl.DataType:
    if found := _DECIMAL.fullmatch(declared):
        return decimal_or_text(int(found[1]), int(found[2] or 0))
    return next((it for name, it in _TYPES.items() if re.search(name, declared)), pl.String())


def _text(data: bytes) -> str | bytearray:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return bytearray(data)


def _spelled(value: Any, dtype: pl.DataType) -> str | None:
    if isinstance(value, bytes | bytearray):
        return value.hex() if dtype == pl.Binary and type(value) is bytes else f"x'{value.hex()}'"
    return None if value is None else str(value)


def _digest(*values: Any) -> int:
    """`ascii`, since which characters `repr` escapes depends on Python's release."""
    return xxhash.xxh3_64_intdigest(ascii(values).encode()) >> 1
