"""PostgreSQL's types as Polars', and its text as their values. What does not fit becomes null."""

import re
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
import pyarrow as pa

from lakehouse_assets.ingest.postgres.session import Session
from lakehouse_assets.ingest.schema.casts import cast_plain

LEFT_OUT = "__debezium_unavailable_value"
"""Stands for a large value that an update did not change, as in Debezium's events."""

_NUMERIC = 1700
_BY_OID: dict[int, pl.DataType] = {
    16: pl.Boolean(),
    17: pl.Binary(),
    20: pl.Int64(),
    21: pl.Int16(),
    23: pl.Int32(),
    26: pl.Int64(),
    700: pl.Float32(),
    701: pl.Float64(),
    1082: pl.Date(),
    1114: pl.Datetime("us"),
    1184: pl.Datetime("us", "UTC"),
}
_TYPE = """
SELECT typbasetype, typtypmod, typndims, CASE WHEN typinput = 'array_in'::regproc
    AND typdelim = ',' THEN typelem END
FROM pg_type WHERE oid = %s
"""
_TOKEN = r'"(?:[^"\\]|\\.)*"|[^{},"]+'
_TOKENS = re.compile(_TOKEN, re.DOTALL)


@dataclass(frozen=True)
class Kind:
    """An array of so many dimensions, or with none a single value."""

    element: pl.DataType
    dimensions: int = 0

    @property
    def dtype(self) -> pl.DataType:
        dtype = self.element
        for _ in range(self.dimensions):
            dtype = pl.List(dtype)
        return dtype


def kind_of(session: Session, oid: int, modifier: int, dimensions: int) -> Kind:
    """A domain is its base type. A type that Delta lacks, or that was dropped since, is text."""
    if oid in _BY_OID:
        return Kind(_BY_OID[oid])
    if oid == _NUMERIC:
        return Kind(_decimal(modifier))
    for base, own_modifier, own_dimensions, element in session.rows(_TYPE, oid):
        if base:
            return kind_of(session, base, own_modifier, own_dimensions)
        if element and not (inner := kind_of(session, element, modifier, 0)).dimensions:
            return replace(inner, dimensions=max(dimensions, 1))
    return Kind(pl.String())


def is_number_as_text(oid: int, modifier: int) -> bool:
    return oid == _NUMERIC and _decimal(modifier) == pl.String


def is_valid(session: Session, oid: int, text: pl.Series) -> bool:
    """Whether the type, as it now is, has each of the values."""
    name = session.value("SELECT format_type(%s, NULL)", oid).replace("%", "%%")
    values = text.filter(text != LEFT_OUT).unique().to_list()
    return session.accepts(f"SELECT count(it::{name}) FROM unnest(%s::text[]) it", values)


def typed(text: pl.Series, kind: Kind) -> pl.Series:
    if kind.dimensions:
        return _arrays(text, kind)
    dtype = kind.element
    if text.dtype == dtype:
        return text
    if dtype == pl.Boolean:
        return text == "t"
    if dtype == pl.Binary:
        return text.str.strip_prefix("\\x").str.decode("hex", strict=False)
    if isinstance(dtype, pl.Datetime):
        try:
            return pl.Series(text.to_arrow().cast(pa.timestamp("us", dtype.time_zone)))
        except pa.ArrowInvalid:  # Arrow is quick, but takes all values or none.
            plain = pl.lit(text.str.strip_suffix("+00"))
            return pl.select(cast_plain(plain, dtype, gap=" ")).to_series()
    if dtype == pl.Date:
        return pl.select(cast_plain(pl.lit(text), dtype)).to_series()
    return text.cast(dtype, strict=False)


def placeholder(dtype: pl.DataType) -> Any:
    """`LEFT_OUT` as Debezium sends it for this type. None if it can only go to `_rescued`."""
    if dtype == pl.String:
        return LEFT_OUT
    if dtype == pl.Binary:
        return LEFT_OUT.encode()
    if not isinstance(dtype, pl.List):
        return None
    if dtype.inner.is_integer() or dtype.inner.is_float():
        return [*LEFT_OUT.encode()]
    inner = placeholder(dtype.inner)  # type: ignore[arg-type]
    return inner and [inner]


def _decimal(modifier: int) -> pl.DataType:
    """Only text holds every value of a numeric with no precision, or with more than 38 digits."""
    precision, scale = (modifier - 4) >> 16, ((modifier - 4) & 0x7FF ^ 1024) - 1024
    digits = precision - scale if scale < 0 else max(precision, scale)
    return pl.Decimal(digits, max(scale, 0)) if modifier >= 4 and digits <= 38 else pl.String()


def _arrays(text: pl.Series, kind: Kind) -> pl.Series:
    """An array of other dimensions, or that does not count from 1, does not fit."""
    fits = text.str.contains(rf"^(?:\{{\}}$|\{{{{{kind.dimensions}}}[^{{])").fill_null(False)
    text = text.set(~fits, None)
    if kind.dimensions > 1:
        return _nested(text, kind)
    tokens = text.str.extract_all(f"(?s){_TOKEN}")
    lengths = tokens.list.len().fill_null(0)
    flat = tokens.filter(lengths > 0).explode()
    items = flat.set(flat == "NULL", None).str.replace(r'(?s)^"(.*)"$', "${1}")
    items = items.str.replace_all(r"(?s)\\(.)", "${1}")
    values = typed(items, Kind(kind.element)) if len(items) else pl.Series(dtype=kind.element)
    lost = (values.is_null() & items.is_not_null()).cast(pl.UInt32)
    return _regrouped(values, lengths, fits & (_regrouped(lost, lengths, fits).list.sum() == 0))


def _nested(text: pl.Series, kind: Kind) -> pl.Series:
    """Take off the outer dimension, and read each of its members as an array."""
    members = [_members(it, kind.dimensions - 1) if it else [] for it in text]
    lengths = pl.Series([len(it) for it in members], dtype=pl.UInt32)
    flat = pl.Series([each for it in members for each in it], dtype=pl.String)
    values = _arrays(flat, replace(kind, dimensions=kind.dimensions - 1))
    lost = _regrouped(values.is_null().cast(pl.UInt32), lengths, text.is_not_null())
    return _regrouped(values, lengths, lost.list.sum() == 0)


def _members(array: str, depth: int) -> list[str]:
    blanked = _TOKENS.sub(lambda it: "x" * len(it[0]), array)
    found = re.finditer(rf"\{{{{{depth}}}x.*?\}}{{{depth}}}", blanked)
    return [array[slice(*it.span())] for it in found]


def _regrouped(values: pl.Series, lengths: pl.Series, is_valid: pl.Series) -> pl.Series:
    offsets = pl.concat([pl.Series([0]), lengths.cast(pl.Int64).cum_sum()]).to_arrow()
    mask = (~is_valid.fill_null(False)).to_arrow()
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values.rechunk().to_arrow(), mask=mask))
