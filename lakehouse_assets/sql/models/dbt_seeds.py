"""A dbt seed as a view with no inputs: it holds the rows that its file has now."""

import re
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from lakehouse_assets.errors import BadFileError, LakehouseError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.ivm.query import Function
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.sql.lowering.query import lower
from lakehouse_assets.sql.models.files import read_text

_NULLS = ["", "null", "NULL", "Null"]
_QUOTED_OR_BLANK_LINE = re.compile(r'("[^"]*")|\n *(?=\n|\Z)')
# dbt gives a column the first of these types that fits all its values.
_SPELLINGS = {
    "BIGINT": r"[+-]?\d+(\.0*)?",
    "DOUBLE": r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?",
    "DATE": r"\d{4}-\d\d?-\d\d?",
    "TIMESTAMP": r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?",
    "BOOLEAN": "(?i)true|false",
}


def seed_function(
    path: Path, dialect: str, delimiter: str, types: Mapping[str, str], description: str | None
) -> Function:
    def seed() -> pl.DataFrame:
        text = _QUOTED_OR_BLANK_LINE.sub(r"\1", read_text(path)).encode()
        try:
            rows = pl.read_csv(text, separator=delimiter, infer_schema=False)
        except pl.exceptions.PolarsError as error:
            raise BadFileError(
                f"{path} is not a header and rows of as many fields, with {delimiter!r} between "
                f"them. Mend it, or set the seed's delimiter. {foreign(str(error).splitlines()[0])}"
            ) from None
        declared = {name.lower(): it for name, it in types.items()}
        return pl.DataFrame(
            [_typed(it, declared.get(it.name.strip().lower()), dialect, path) for it in rows]
        )

    # A digest follows the code of the function's own package, which ours is not.
    seed.__doc__, seed.__module__ = description, ""
    return seed


def _typed(column: pl.Series, declared: str | None, dialect: str, path: Path) -> pl.Series:
    name, text = column.name.strip(), column.replace(_NULLS, None)
    trimmed = text.str.strip_chars().replace(_NULLS, None)
    kind = declared or _inferred(trimmed.drop_nulls(), dialect)
    if not declared and kind != "STRING":
        text = trimmed.str.replace(r"\.0*$", "") if "INT" in kind else trimmed
    try:
        cast = f"SELECT CAST(value AS {kind}) AS value FROM seed"
        typed = lower(cast, lambda _: pl.LazyFrame({"value": text}), dialect).collect()
    except SqlError as error:
        raise SqlError(f'{path}: column_types gives "{name}" the type {kind}. {error}') from None
    except LakehouseError as error:
        raise BadFileError(
            f'{path}: "{name}" has a value that is no {kind}. Mend it, or give the column another '
            f"type in column_types. {error}"
        ) from None
    return typed.to_series().alias(name)


def _inferred(values: pl.Series, dialect: str) -> str:
    fitting = (k for k, it in _SPELLINGS.items() if values.str.contains(f"^(?-u:{it})$").all())
    kind = next(fitting, "STRING")
    is_small = kind == "BIGINT" and not (values.cast(pl.Float64).abs() >= 2**31).any()
    return "INTEGER" if is_small and dialect == "duckdb" else kind
