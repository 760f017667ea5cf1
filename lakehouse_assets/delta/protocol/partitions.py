"""Converting partition values to and from their text in the log."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import polars as pl

from lakehouse_assets.errors import DataError, StorageError

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_FOLDER_VALUE = 120
_TRUTHS = {"true": True, "false": False}


def check_partitioning(table: str, schema: pl.Schema, partition_by: Sequence[str]) -> None:
    for name in partition_by:
        if name not in schema:
            raise DataError(
                f'{table}: partition_by names "{name}", which is not among the columns '
                f"{schema.names()}."
            )
        if schema[name].is_nested() or schema[name].is_float() or schema[name] == pl.Binary:
            raise DataError(
                f'{table}: column "{name}" is {schema[name]}, which cannot partition a table. '
                "Use text, an integer, a decimal, a boolean, a date or a timestamp."
            )
    if len(partition_by) == len(schema):
        raise DataError(f"{table}: every column is in partition_by. Leave at least one out.")


def check_values(table: str, values: pl.Series) -> None:
    """Refuse years outside 1 to 9999, in UTC as the log has them or in the column's own zone."""
    if not values.dtype.is_temporal():
        return
    distinct = values.unique().drop_nulls()
    in_utc = distinct.cast(pl.Datetime("us") if values.dtype == pl.Datetime else pl.Date)
    # UTC first: Polars cannot put the most distant times into a zone.
    for years in (each.dt.year() for each in (in_utc, distinct)):
        if years.has_nulls() or not years.is_between(1, 9999).all():
            raise DataError(
                f'{table}: partition column "{values.name}" holds a value outside the years 1 to '
                "9999, in UTC or in its own zone. Mend it, or leave the row out."
            )


def to_text(table: str, column: str, value: Any) -> str | None:
    if value is None:
        return None
    if value in ("", b""):
        raise DataError(
            f'{table}: partition column "{column}" holds an empty string, which Delta reads back '
            "as null. Replace it with null or with a word."
        )
    match value:
        case bool():
            return str(value).lower()
        case datetime(tzinfo=None):
            return value.isoformat(" ", "microseconds")
        case datetime():
            return value.astimezone(UTC).replace(tzinfo=None).isoformat("T", "microseconds") + "Z"
        case Decimal():
            return f"{value:f}"
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                raise DataError(
                    f'{table}: partition column "{column}" holds bytes that are not UTF-8, and the '
                    "log holds partition values as text. Encode them, as with .bin.encode('hex')."
                ) from None
    return str(value)


def from_text(texts: Sequence[str | None], dtype: pl.DataType) -> pl.Series:
    def parsed(parse: Callable[[str], Any]) -> list[Any]:
        return [parse(text) if text else None for text in texts]

    try:
        if isinstance(dtype, pl.Datetime):
            return pl.Series(parsed(naive_utc), dtype=pl.Datetime("us")).cast(dtype)
        if dtype == pl.Boolean:
            return pl.Series(parsed(lambda text: _TRUTHS[text.lower()]), dtype=dtype)
        if dtype == pl.Date:
            return pl.Series(parsed(date.fromisoformat), dtype=dtype)
        return pl.Series(parsed(str), dtype=pl.String).cast(dtype)
    except (ValueError, KeyError, OverflowError, pl.exceptions.InvalidOperationError) as error:
        raise StorageError(
            f"The log has a partition value that cannot be read as {dtype} "
            f"({str(error).splitlines()[0]}). Remove that partition with the engine that wrote it."
        ) from None


def naive_utc(text: str) -> datetime:
    """Parse an ISO timestamp, converting one that has an offset to UTC."""
    parsed = datetime.fromisoformat(text)
    return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed


def folder(values: Mapping[str, str | None]) -> str:
    """A partition's folder. The log holds the true values, so long ones are cut short here."""
    return "".join(
        f"{_safe(name)}={NULL_FOLDER if value is None else _safe(value)}/"
        for name, value in values.items()
    )


def _safe(text: str) -> str:
    text = text[:_LONGEST_FOLDER_VALUE]
    while len(quote(text, safe="")) > _LONGEST_FOLDER_VALUE:
        text = text[:-1]
    return quote(text, safe="")
