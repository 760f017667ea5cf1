"""A dbt seed as a view with no inputs: it holds the rows that its file has now."""

from collections.abc import Mapping
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path

import polars as pl

from lakehouse_assets.errors import BadFileError, LakehouseError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.ingest.formats.csv.dialect import Dialect
from lakehouse_assets.ingest.formats.csv.grammar import Records
from lakehouse_assets.ivm.query import Function
from lakehouse_assets.sql.lowering.query import lower
from lakehouse_assets.sql.models.files import read_text

_NULLS = ["", "null", "NULL", "Null"]
_DAY = r"\d{4}-\d\d?-\d\d?"
_DIGITS = r"\d+(_\d+)*"
# dbt gives a column the first of these types that fits all its values.
_SPELLINGS = [
    (
        "NUMBER",
        rf"(?i)[+-]?(({_DIGITS}\.?|({_DIGITS})?\.{_DIGITS})(e[+-]?\d{{1,4}})?|inf(inity)?|nan)",
    ),
    ("DATE", _DAY),
    ("TIMESTAMP", rf"{_DAY} \d\d?:\d\d:\d\d"),
    ("TIMESTAMP", rf"{_DAY}T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?"),
    ("BOOLEAN", "(?i)true|false"),
]


def seed_function(
    path: Path, dialect: str, delimiter: str, types: Mapping[str, str], description: str | None
) -> Function:
    def seed() -> pl.DataFrame:
        columns = _columns(path, delimiter)
        declared = {name.lower(): it for name, it in types.items()}
        return pl.DataFrame(
            [_typed(it, declared.get(it.name.strip().lower()), dialect, path) for it in columns]
        )

    # A digest follows the code of the function's own package, which ours is not.
    seed.__doc__, seed.__module__ = description, ""
    return seed


def _columns(path: Path, delimiter: str) -> list[pl.Series]:
    """The file's text by column. As in dbt, only its first character can quote a field."""
    advice = f"Mend it, or set the seed's delimiter, which is {delimiter!r}."
    if len(delimiter) != 1:
        raise BadFileError(f"{path}: a seed's delimiter is one character, not {delimiter!r}.")
    dialect = Dialect(delimiter, declared_quote='"', quotes_after_spaces=False)
    records = Records(read_text(path), dialect, 1, final=True)
    rows: list[list[str]] = []
    try:
        for record in records.with_blanks():
            if rows and len(record.cells) > len(rows[0]):
                raise BadFileError(f"line {record.number}: it has more fields than the header.")
            rows.append([it or "" for it in record.cells])
    except BadFileError as error:
        # Its further sentences are advice for lh.Files.
        cause = str(error).partition(". ")[0].removesuffix(".")
        raise BadFileError(f"{path}, {cause}. {advice}") from None
    if rows:
        rows[0] = _as_duckdb_reads(pl.Series(rows[0], dtype=pl.String)).to_list()
    names = {it.strip().lower() for it in rows[0]} - {""} if rows else set()
    if not rows or len(names) < len(rows[0]):
        raise BadFileError(f"{path}: its first line must give each column its own name. {advice}")
    return [pl.Series(name, values, pl.String) for name, *values in zip_longest(*rows)]


def _typed(column: pl.Series, declared: str | None, dialect: str, path: Path) -> pl.Series:
    name, trimmed = column.name.strip(), column.str.strip_chars().replace(_NULLS, None)
    text = (_as_duckdb_reads(column) if dialect == "duckdb" else column).replace(_NULLS, None)
    kind = declared or _inferred(trimmed.drop_nulls())
    if not declared and kind == "NUMBER":
        kind, text = _numbers(trimmed, dialect) or ("STRING", text)
    elif not declared and kind != "STRING":
        text = trimmed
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


def _as_duckdb_reads(column: pl.Series) -> pl.Series:
    """dbt-duckdb only infers types as dbt does. For the values, a quote may follow one space."""
    inside = column.str.extract(r'^ "((?:[^"]|"")*)" *$').str.replace_all('""', '"', literal=True)
    return inside.fill_null(column)


def _numbers(texts: pl.Series, dialect: str) -> tuple[str, pl.Series] | None:
    """Their type, which goes by value (1e3 is whole), and their text for a cast to it."""
    numbers = {it: Decimal(it) for it in texts.drop_nulls().unique()}
    finite = [it for it in numbers.values() if it.is_finite()]
    is_huge = any(
        "e" in text.lower() and it.copy_abs() >= 2**63
        for text, it in numbers.items()
        if it.is_finite()
    )
    if is_huge or any(it != it.to_integral_value() for it in finite):
        return "DOUBLE", texts.str.replace_all("_", "")
    if len(finite) < len(numbers):
        return None  # dbt fails on these. "Nan" may as well be a name.
    is_small = dialect == "duckdb" and all(-(2**31) <= it < 2**31 for it in finite)
    whole = {text: f"{it.to_integral_value():f}" for text, it in numbers.items()}
    return "INTEGER" if is_small else "BIGINT", texts.replace(whole)


def _inferred(values: pl.Series) -> str:
    fitting = (k for k, it in _SPELLINGS if values.str.contains(f"^(?-u:{it})$").all())
    kind = next(fitting, "STRING")
    if kind in ("DATE", "TIMESTAMP"):
        days = values.str.extract(_DAY, 0).str.to_date("%Y-%m-%d", strict=False)
        return "STRING" if days.has_nulls() else kind
    return kind
