"""A key as it was typed, and as exact values of a table's columns."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.algebra.multisets import having_keys, roughly_having
from lakehouse_assets.model.cells import page_texts

Key = tuple[tuple[str, str], ...]
"""Each column's name, and the text that was typed for it."""

_QUOTED = re.compile(r"""(['"])(.*)\1""", re.DOTALL)


def is_searchable(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype != pl.Null


def typed_key(table: str, schema: pl.Schema, key: Key) -> pl.DataFrame:
    """The key as one row. A value that its column cannot hold exactly is refused."""
    columns = []
    for name, text in dict(key).items():
        if name not in schema or not is_searchable(schema[name]):
            known = ", ".join(it for it, dtype in schema.items() if is_searchable(dtype))
            raise DeclarationError(f'{table}: "{name}" cannot be searched. Choose from {known}.')
        if (values := _parsed(_unquoted(text), schema[name])) is None:
            raise DeclarationError(
                f'{table}: "{name}" cannot hold {text!r}. Type {_example(schema[name])}.'
            )
        columns.append(values.alias(name))
    return pl.DataFrame(columns)


def fitted(keys: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """The keys in another schema's types, less those that such columns cannot hold."""
    wanted = pl.Schema({name: schema[name] for name in keys.columns})
    if keys.schema == wanted:
        return keys
    differing = [name for name in wanted if keys.schema[name] != wanted[name]]
    if all(keys.schema[it].is_integer() and wanted[it].is_integer() for it in differing):
        fits = (
            pl.col(it).cast(wanted[it], strict=False).eq_missing(pl.col(it)) for it in differing
        )
        return keys.filter(fits).cast(wanted)
    rows = [pl.DataFrame(schema=wanted)]
    for texts in zip(*map(page_texts, keys.get_columns()), strict=True):
        parsed = {it: _parsed(text, wanted[it]) for it, text in zip(wanted, texts, strict=True)}
        if all(values is not None for values in parsed.values()):
            rows.append(pl.DataFrame(parsed))
    return pl.concat(rows)


def with_keys(rows: pl.LazyFrame, keys: pl.DataFrame) -> pl.LazyFrame:
    keys = fitted(keys, rows.collect_schema())
    return having_keys(roughly_having(rows, keys), keys)


def _unquoted(text: str) -> str | None:
    if quoted := _QUOTED.fullmatch(text):
        return quoted[2].replace("''", "'") if quoted[1] == "'" else quoted[2]
    return None if text.strip().lower() == "null" else text


def _parsed(text: str | None, dtype: pl.DataType) -> pl.Series | None:
    if text is None or dtype == pl.String:
        return pl.Series([text], dtype=dtype)
    with suppress(ValueError, TypeError, LookupError, ArithmeticError, pl.exceptions.PolarsError):
        return _exactly(text.strip(), dtype)
    return None


def _exactly(text: str, dtype: pl.DataType) -> pl.Series | None:
    if dtype.is_float():
        return pl.Series([float(text)], dtype=dtype)
    if dtype.is_numeric():
        number = Decimal(text)
        if not number.is_finite() or abs(number.adjusted()) > 100:
            return None
        digits = str(int(number)) if dtype.is_integer() else f"{number:f}"
        values = pl.Series([digits]).cast(dtype)
        return values if values.item() == number else None
    if isinstance(dtype, pl.Datetime):
        moment = datetime.fromisoformat(text)
        plain = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        return pl.Series([plain], dtype=pl.Datetime("us")).cast(pl.Int64).cast(dtype)
    if dtype == pl.Date:
        return pl.Series([date.fromisoformat(text)])
    if dtype == pl.Boolean:
        return pl.Series([{"true": True, "false": False}[text.lower()]])
    return pl.Series([bytes.fromhex(text.removeprefix("0x"))]) if dtype == pl.Binary else None


def _example(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Decimal):
        return f"a number with at most {dtype.scale} decimal places"
    if dtype.is_numeric():
        return "a number" if dtype.is_float() else f"a whole number that fits {dtype}"
    if dtype.is_temporal():
        return f"a {'date, as 2026-01-22' if dtype == pl.Date else 'time, as 2026-01-22 10:00:00'}"
    return "true or false" if dtype == pl.Boolean else "bytes in hexadecimal, as 0x00ff"
