"""A sandboxed DuckDB, without files, network or extensions. It sees only registered frames."""

import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from itertools import count
from typing import Any

import duckdb
import polars as pl
from duckdb.sqltypes import DuckDBPyType

from lakehouse_assets.errors import DataError, LakehouseError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.rowwise import calling
from lakehouse_assets.expressions.typing.casts import UNREADABLE
from lakehouse_assets.expressions.typing.types import HUGEINT, sql_type

_SANDBOX: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
}
_ROWS_AT_ONCE = 256 * 1024


class Database:
    """A session's DuckDB database. It starts lazily, since that costs more than a small write."""

    def __init__(
        self, scratch: Callable[[], AbstractContextManager[str]] | None = None, **settings: Any
    ) -> None:
        """Large sorts and joins spill into the folder that `scratch` makes; without it, never."""
        self._scratch, self._settings = scratch, settings

    @cached_property
    def connection(self) -> duckdb.DuckDBPyConnection:
        stack = ExitStack()
        spill = stack.enter_context(self._scratch()) if self._scratch else ""
        weakref.finalize(self, stack.close)
        connection = duckdb.connect(config={**_SANDBOX, **self._settings, "temp_directory": spill})
        connection.execute(
            "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; "
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        calling.register(connection)
        return connection


SHARED = Database(threads=1)
"""For expressions over a batch. Polars' threads call it, and with one thread rows keep an order."""


class Engine:
    """One statement's DuckDB cursor. All its tables, columns and variables have generated names."""

    def __init__(self, database: Database) -> None:
        self._database, self._numbers = database, count()
        self.labels: dict[str, str] = {}
        """The user's name for each generated name, for error messages."""

    def close(self) -> None:
        if "_cursor" in vars(self):
            self._cursor.close()

    @cached_property
    def _cursor(self) -> duckdb.DuckDBPyConnection:
        return self._database.connection.cursor()

    def new_name(self, label: str = "") -> str:
        name = f"lh{next(self._numbers)}_"
        self.labels[name] = label
        return name

    def register(self, name: str, rows: pl.DataFrame | pl.LazyFrame) -> None:
        """Register a frame as a table. DuckDB pushes projections and filters into a lazy one."""
        with self._explained():
            self._cursor.register(name, rows)

    def bind(self, value: Any, engine_type: str) -> str:
        """Bind a Python value to a DuckDB variable, and return SQL that reads it."""
        name = self.new_name()
        with self._explained():
            self._cursor.execute(f"SET VARIABLE {name} = CAST(? AS {engine_type})", [value])
        return f"CAST(getvariable('{name}') AS {engine_type})"

    def rows(self, sql: str, schema: Mapping[str, Any]) -> pl.DataFrame:
        """Run a query, and name and type its columns as in `schema`."""
        with self._explained():
            return _shaped(pl.DataFrame(self._cursor.sql(sql)), schema)

    def types(self, sql: str) -> list[DuckDBPyType]:
        """Bind a query without running it."""
        with self._explained():
            return self._cursor.sql(sql).types

    def batches(self, sql: str, schema: Mapping[str, Any]) -> Iterator[pl.DataFrame]:
        with self._explained(), self._cursor.sql(sql).to_arrow_reader(_ROWS_AT_ONCE) as reader:
            for batch in reader:
                yield _shaped(pl.DataFrame(batch), schema)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except duckdb.InterruptException:
            raise KeyboardInterrupt from None
        except (duckdb.Error, OSError, pl.exceptions.ComputeError) as error:
            raise self._ours(error) from None

    def _ours(self, error: Exception) -> LakehouseError:
        text = re.split(r"\n\s*(?:LINE \d|Candidate|Either add|At:|Traceback)", str(error))[0]
        kinds = re.findall(r"\b([A-Z][A-Za-z ]*) Error: ", text)
        text = re.sub(r"\b[A-Z][A-Za-z ]* Error: ", "", text).replace(UNREADABLE, "").strip()
        text = text.removeprefix("Python exception occurred while executing the UDF: DataError: ")
        text = re.sub(r" when casting from source column .*", "", text, flags=re.DOTALL)
        if text.startswith("Division by zero in"):
            text = "Division by zero. Use try_divide(), or nullif() on the divisor"
        text = re.sub(r"lh\d+_", lambda name: self.labels.get(name[0]) or "...", text)
        is_wording = bool(kinds) and kinds[-1] in ("Binder", "Parser", "Not implemented", "Catalog")
        text = text.rstrip(".!") + "."
        return SqlError(text) if is_wording else DataError(text)


def for_engine(rows: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
    """Select the columns in `names`, under their generated names and in SQL's types."""
    schema = rows.collect_schema()

    def column(name: str) -> pl.Expr:
        dtype = sql_type(schema[name])
        return pl.col(name) if dtype == schema[name] else pl.col(name).cast(dtype)

    return rows.select(column(name).alias(ours) for name, ours in names.items())


def _shaped(rows: pl.DataFrame, schema: Mapping[str, Any]) -> pl.DataFrame:
    def column(values: pl.Series, dtype: Any) -> pl.Series:
        if dtype == pl.Null:
            return pl.Series([None]).new_from_index(0, len(values))
        if dtype in (values.dtype, HUGEINT):
            return values
        return values.cast(pl.Duration("us") if dtype == pl.Duration else dtype)

    pairs = zip(rows.get_columns(), schema.items(), strict=True)
    return pl.DataFrame([column(values, dtype).alias(name) for values, (name, dtype) in pairs])
