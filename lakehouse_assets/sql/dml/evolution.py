"""Schema evolution: adds the columns and struct fields that only the new rows have."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.expressions.errors import SqlError, suggest
from lakehouse_assets.sql.analyzer.context import AUTO_MERGE, Context

ADVICE = f"To add it, use WITH SCHEMA EVOLUTION, or SET {AUTO_MERGE} = true."


def may_evolve(context: Context, is_asked: bool) -> bool:
    return is_asked or context.settings[AUTO_MERGE] == "true"


def evolved(metadata: Metadata, given: Mapping[str, Any]) -> Metadata:
    return metadata.with_added_columns(
        _spelled_as(pl.Struct(given), pl.Struct(metadata.schema)).to_schema()
    )


def column_named(metadata: Metadata, name: str, at: int | None) -> str:
    """Resolve an assigned column, ignoring case, or raise with advice on schema evolution."""
    for known in metadata.schema:
        if known.lower() == name.lower():
            return known
    advice = suggest(name, metadata.schema, "columns")
    raise SqlError(f'column "{name}" is not in the table. {advice} {ADVICE}', at)


def _spelled_as(given: Any, stored: Any) -> Any:
    """Respell fields in the stored type's case. A struct with unnamed fields adds none."""
    if isinstance(given, pl.List) and isinstance(stored, pl.List):
        return pl.List(_spelled_as(given.inner, stored.inner))
    if not (isinstance(given, pl.Struct) and isinstance(stored, pl.Struct)):
        return given
    if [f.name for f in given.fields] == [f"col{n + 1}" for n in range(len(stored.fields))]:
        return stored
    known = {field.name.lower(): field for field in stored.fields}
    pairs = ((field, known.get(field.name.lower(), field)) for field in given.fields)
    return pl.Struct({old.name: _spelled_as(new.dtype, old.dtype) for new, old in pairs})
