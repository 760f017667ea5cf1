"""Partition values, to and from the text that the log holds."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import polars as pl

from lakehouse_assets.errors import DataError

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_FOLDER_VALUE = 120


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
    if isinstance(dtype, pl.Datetime):
        instants = [_instant(text) if text else None for text in texts]
        return pl.Series(instants, dtype=pl.Datetime("us")).cast(dtype)
    if dtype == pl.Boolean:
        return pl.Series([text.lower() == "true" if text else None for text in texts], dtype=dtype)
    if dtype == pl.Date:
        return pl.Series(
            [date.fromisoformat(text) if text else None for text in texts], dtype=dtype
        )
    return pl.Series([text or None for text in texts], dtype=pl.String).cast(dtype)


def _instant(text: str) -> datetime:
    parsed = datetime.fromisoformat(text)
    return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed


def folder(values: Mapping[str, str | None]) -> str:
    """The log holds the true values, so a folder's name may be cut short."""
    return "".join(
        f"{_safe(name)}={_NULL_FOLDER if value is None else _safe(value)}/"
        for name, value in values.items()
    )


def _safe(text: str) -> str:
    text = text[:_LONGEST_FOLDER_VALUE]
    while len(quote(text, safe="")) > _LONGEST_FOLDER_VALUE:
        text = text[:-1]
    return quote(text, safe="")
