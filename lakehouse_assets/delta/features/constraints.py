"""Enforcing NOT NULL, CHECK constraints and column invariants on the rows that are written."""

import json
import re
from typing import Any

import polars as pl

from lakehouse_assets.delta.protocol import partitions
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import BOUNDED_TEXT, nested_fields
from lakehouse_assets.errors import DataError, DeclarationError, UnsupportedTableError
from lakehouse_assets.model.properties import CONSTRAINT_PREFIX
from lakehouse_assets.model.quoting import foreign, quoted
from lakehouse_assets.storage import clock

_INVARIANT = "invariant "


def check_rows(metadata: Metadata, rows: pl.DataFrame) -> None:
    for name, column in metadata.columns.items():
        field = column.field
        _check_nulls(metadata.table, name, rows[name], field["type"], field.get("nullable", True))
        _check_length(metadata.table, rows[name], (field.get("metadata") or {}).get(BOUNDED_TEXT))
    for name in metadata.partition_by:
        partitions.check_values(metadata.table, rows[name])
    for name, condition in conditions(metadata).items():
        passed = _evaluate(metadata.table, name, condition, rows).fill_null(False)
        if not passed.all():
            raise DataError(
                f'{metadata.table}: a row breaks the constraint "{name}" ({condition}): '
                f"{quoted(rows.filter(~passed).row(0, named=True))}. Mend the row or leave it out."
            )


def conditions(metadata: Metadata) -> dict[str, str]:
    found = {
        key.removeprefix(CONSTRAINT_PREFIX): condition
        for key, condition in metadata.properties.items()
        if key.startswith(CONSTRAINT_PREFIX)
    }
    for field in nested_fields(metadata.struct):
        if invariant := (field.get("metadata") or {}).get("delta.invariants"):
            condition = json.loads(invariant)["expression"]["expression"]
            found[_INVARIANT + condition] = condition
    return found


def _check_length(table: str, values: pl.Series, declared: str | None) -> None:
    limit = re.fullmatch(r"(?:var)?char\((\d+)\)", declared or "")
    if limit and (long := values.filter(values.str.len_chars() > int(limit[1]))).len():
        raise DataError(
            f'{table}: column "{values.name}" is {declared}, but a value has {len(long[0])} '
            "characters. Shorten it."
        )


def _check_nulls(table: str, column: str, values: pl.Series, kind: Any, nullable: bool) -> None:
    if not nullable and values.null_count():
        raise DataError(
            f'{table}: column "{column}" is NOT NULL, but is null or missing in '
            f"{values.null_count()} row(s). Fill it in, or leave those rows out."
        )
    if isinstance(kind, str) or "false" not in json.dumps(kind):
        return
    values = values.drop_nulls()
    if kind["type"] == "struct":
        for field in kind["fields"]:
            inner, path = values.struct.field(field["name"]), f"{column}.{field['name']}"
            _check_nulls(table, path, inner, field["type"], field["nullable"])
    elif kind["type"] == "array":
        inner = values.explode(empty_as_null=False)
        _check_nulls(table, column, inner, kind["elementType"], kind["containsNull"])
    else:
        inner = values.map.values().explode(empty_as_null=False)
        _check_nulls(table, column, inner, kind["valueType"], kind["valueContainsNull"])


def _evaluate(table: str, name: str, condition: str, rows: pl.DataFrame) -> pl.Series:
    # Here, since a table with no constraint needs neither sqlglot nor DuckDB.
    from lakehouse_assets.expressions.analyzer.stored_conditions import evaluate

    try:
        return evaluate(condition, rows, clock.now_ms)
    except DataError as error:
        raise DataError(
            f'{table}: the constraint "{name}" ({condition}) fails on a row: {foreign(error)} '
            "Mend the row or leave it out."
        ) from None
    except DeclarationError as error:
        way_out = (
            "Only CREATE OR REPLACE TABLE ... AS SELECT takes an invariant off a table."
            if name.startswith(_INVARIANT)
            else "Write it with what a query can use. A stored one goes with ALTER TABLE ... DROP "
            "CONSTRAINT, in `lakehouse sql`."
        )
        raise UnsupportedTableError(
            f'{table}: the constraint "{name}" ({condition}) cannot be checked, so nothing is '
            f"written. {error} {way_out}"
        ) from None
