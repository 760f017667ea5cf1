"""The one function through which DuckDB calls the others. Arguments and results are text."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType

from lakehouse_assets.expressions.rowwise import hashes, json_paths, json_schemas, patterns, texts
from lakehouse_assets.expressions.typing.values import text_sql

Maker = Callable[..., Callable[..., str | None]]
"""From the settings that are known at compile time, to the function of one row's arguments."""

_TAKING_NULLS: list[Maker] = [hashes.spark_hash, texts.format_field]
_OTHERS: list[Maker] = [
    hashes.digest,
    json_paths.colon_path,
    json_paths.get_json_object,
    json_paths.json_array_length,
    json_paths.json_field,
    json_paths.json_object_keys,
    json_paths.json_path,
    json_schemas.from_json,
    patterns.java_regex,
    texts.format_number,
    texts.half_even,
    texts.levenshtein,
    texts.parse_url,
    texts.url_decode,
    texts.url_encode,
]
_MAKERS = {maker.__name__: maker for maker in _TAKING_NULLS + _OTHERS}
REVISIONS: dict[Maker, int] = {}
"""Count up a function's when its results change. That is part of the SQL that calls it, and so of
the fingerprint of each view that has rows from before. A test asks for it at each edit."""


def rowwise_sql(maker: Maker, settings: Sequence[Any], *arguments: str) -> str:
    """SQL that calls a function on each row. A null argument gives null, unless it takes nulls."""
    listed = ", ".join(f"CAST({each} AS VARCHAR)" for each in arguments)
    name = maker.__name__ + (f"@{REVISIONS[maker]}" if maker in REVISIONS else "")
    return f"rowwise({text_sql(json.dumps([name, *settings]))}, [{listed}])"


def register(connection: duckdb.DuckDBPyConnection) -> None:
    connection.create_function(
        "rowwise",
        _on_batch,
        ["VARCHAR", "VARCHAR[]"],
        "VARCHAR",
        type=PythonUDFType.ARROW,
        null_handling=FunctionNullHandling.SPECIAL,
    )


def _on_batch(calls: Any, rows: Any) -> Any:
    name, *settings = json.loads(calls[0].as_py())
    maker = _MAKERS[name.partition("@")[0]]
    function, takes_nulls = maker(*settings), maker in _TAKING_NULLS
    found = (function(*it) if takes_nulls or None not in it else None for it in rows.to_pylist())
    # JSON can spell half of a character, which Java also turns into "?".
    return pa.array([it and it.encode(errors="replace") for it in found], pa.string())
