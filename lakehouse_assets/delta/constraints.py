"""NOT NULL, CHECK constraints and column invariants, held on the rows that we write."""

import json
import re
from typing import Any

import polars as pl

from lakehouse_assets.delta import partitions
from lakehouse_assets.delta.metadata import Metadata
from lakehouse_assets.delta.schema import BOUNDED_TEXT, nested_fields
from lakehouse_assets.errors import DataError, UnsupportedTableError
from lakehouse_assets.model.properties import CONSTRAINT_PREFIX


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
                f"{rows.filter(~passed).row(0, named=True)}. Mend the row or leave it out."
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
            found[f"invariant {condition}"] = condition
    return found


def columns_named(condition: str) -> set[str]:
    """In lower case, every name in a constraint that can be a column's or a field's."""
    import sqlglot

    return {
        token.text.lower()
        for token in sqlglot.tokenize(condition, read="databricks")
        if condition[token.start] != "'" and condition[token.end + 1 : token.end + 2] != "("
    }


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
    import duckdb
    import sqlglot

    sandbox: Any = {"enable_external_access": False, "autoinstall_known_extensions": False}
    try:
        with duckdb.connect(config=sandbox) as connection:
            connection.execute("SET TimeZone = 'UTC'")
            # Spark compares a FLOAT with a decimal as doubles, and DuckDB as floats.
            connection.register("written", rows.cast({pl.Float32: pl.Float64}).to_arrow())
            query = f"SELECT ({_in_duckdb_dialect(condition, rows.columns)}) FROM written"
            passed = pl.DataFrame(connection.sql(query)).to_series()
    except (sqlglot.errors.SqlglotError, duckdb.Error) as error:
        raise UnsupportedTableError(
            f'{table}: the constraint "{name}" ({condition}) cannot be checked, so nothing is '
            f"written: {str(error).splitlines()[0]}"
        ) from None
    if passed.dtype != pl.Boolean:
        raise UnsupportedTableError(
            f'{table}: the constraint "{name}" ({condition}) is not a condition. Make it one.'
        )
    return passed


def _in_duckdb_dialect(condition: str, columns: list[str]) -> str:
    import sqlglot
    from sqlglot import exp

    def column_if_quoted(node: Any) -> Any:
        # "x" is a column where delta-rs wrote the constraint, and a string where Spark did.
        start = node.meta.get("start") if isinstance(node, exp.Literal) else None
        if start is not None and condition[start] == '"' and node.this in columns:
            return exp.column(node.this, quoted=True)
        return node

    def with_escape(node: Any) -> Any:
        # In both, a backslash escapes % and _. DuckDB has no escape unless it is told.
        is_bare = isinstance(node, exp.Like | exp.ILike) and not isinstance(node.parent, exp.Escape)
        if is_bare and not isinstance(node.expression, exp.Any | exp.All):
            return exp.Escape(this=node.copy(), expression=exp.Literal.string("\\"))
        return node

    parsed = sqlglot.parse_one(condition, read="databricks", into=exp.Condition)
    bitwise = (exp.BitwiseAnd, exp.BitwiseOr, exp.BitwiseXor)
    for node in reversed(list(parsed.walk())):
        is_mixed = isinstance(node, bitwise) and type(node.this) in {*bitwise} - {type(node)}
        if is_mixed or isinstance(node, exp.AtTimeZone):
            raise sqlglot.errors.UnsupportedError(
                "Put parentheses between &, ^ and |."
                if is_mixed
                else "from_utc_timestamp() is not supported."
            )
        if isinstance(node, exp.BitwiseNot):
            # In DuckDB, ~a + 1 is ~(a + 1).
            node.replace(exp.paren(node))
        if isinstance(node, exp.Div):
            # DuckDB's answer is infinity, which would pass for a large number.
            is_zero = (
                exp.paren(node.expression).eq(0).and_(exp.paren(node.this).is_(exp.null()).not_())
            )
            refusal = exp.Anonymous(this="error", expressions=[exp.convert("Division by zero.")])
            node.set("expression", exp.case().when(is_zero, refusal).else_(node.expression))
    translated = parsed.transform(column_if_quoted).transform(with_escape)
    return str(translated.sql("duckdb", unsupported_level=sqlglot.ErrorLevel.RAISE))
