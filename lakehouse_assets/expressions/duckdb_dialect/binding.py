"""What DuckDB says of an expression without running it: its type, its name, its functions."""

from collections.abc import Mapping
from contextlib import closing
from functools import cache, lru_cache

import polars as pl
from duckdb.sqltypes import DuckDBPyType

from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.expressions.engine import SHARED, Engine
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import text_sql

_EXACT: dict[str, Type] = {
    "null": types.NULL,
    "boolean": types.BOOLEAN,
    "tinyint": pl.Int8(),
    "smallint": pl.Int16(),
    "integer": types.INT,
    "bigint": types.BIGINT,
    "hugeint": types.HUGEINT,
    "float": types.FLOAT,
    "double": types.DOUBLE,
    "varchar": types.STRING,
    "blob": types.BINARY,
    "date": types.DATE,
    "time": types.TIME,
    "timestamp": types.TIMESTAMP_NTZ,
    "timestamp with time zone": types.TIMESTAMP,
}
# No column has these types, so a value of one becomes the nearest that holds it.
_NEAREST: dict[str, Type] = {
    "utinyint": pl.Int16(),
    "usmallint": types.INT,
    "uinteger": types.BIGINT,
    "ubigint": types.HUGEINT,
    "uhugeint": types.HUGEINT,
    "uuid": types.STRING,
    "timestamp_s": types.TIMESTAMP_NTZ,
    "timestamp_ms": types.TIMESTAMP_NTZ,
}
# These are macros, so the catalog does not say that they aggregate.
_AGGREGATE_MACROS = {"geomean", "geometric_mean", "wavg", "weighted_avg", "json_group_array"}
_AGGREGATE_MACROS |= {"json_group_object", "json_group_structure"}


@lru_cache(maxsize=4096)
def type_of(query: str) -> DuckDBPyType:
    """The type of a query's first column. A refresh asks for the same ones several times."""
    with closing(Engine(SHARED)) as engine:
        return engine.types(query)[0]


def column_type(bound: DuckDBPyType) -> Type | None:
    """The type of a column that holds such values, if there is one."""
    kind = bound.id.strip('"')
    if kind == "decimal":
        precision, scale = (it for _, it in bound.children if isinstance(it, int))
        return pl.Decimal(precision, scale)
    if kind not in ("list", "array", "map", "struct"):
        return _EXACT.get(kind) or _NEAREST.get(kind)
    inner: dict[str, pl.DataType] = {}
    for name, child in bound.children:
        if isinstance(child, DuckDBPyType):
            if (found := column_type(child)) is None:
                return None
            inner[name] = pl.Decimal(38, 0) if found == types.HUGEINT else found
    if kind == "struct":
        return pl.Struct(inner)
    return pl.Map(*inner.values()) if kind == "map" else pl.List(*inner.values())


def is_exact(bound: DuckDBPyType) -> bool:
    """Whether it is a plain type that a column can have as it is."""
    return bound.id == "decimal" or (bound.id in _EXACT and str(bound) != "JSON")


@cache
def function_kinds() -> Mapping[str, str]:
    """For each function: "scalar", "volatile", "aggregate" or "window"."""
    kind = "CASE WHEN stability = 'VOLATILE' THEN 'volatile' ELSE function_type END"
    query = (
        f"SELECT DISTINCT lower(function_name), replace({kind}, 'macro', 'scalar') "
        "FROM duckdb_functions() WHERE function_type IN ('scalar', 'macro', 'aggregate', 'window') "
        "ORDER BY 2"
    )
    with closing(Engine(SHARED)) as engine:
        found = engine.rows(query, {"name": types.STRING, "kind": types.STRING})
    return {**dict(found.iter_rows()), **dict.fromkeys(_AGGREGATE_MACROS, "aggregate")}


@lru_cache(maxsize=1024)
def name_of(written: str) -> str:
    """The name of a column that has no alias: the expression, as DuckDB prints it."""
    query = f"SELECT json_deserialize_sql(json_serialize_sql({text_sql(f'SELECT {written}')}))"
    with closing(Engine(SHARED)) as engine:
        try:
            printed: str = engine.rows(query, {"name": types.STRING}).item()
        except LakehouseError:
            return written
    return printed.removeprefix("SELECT ")
