"""A table's fetched values as typed rows. One that its column's type cannot hold is rescued."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.ingest.database.session import Column, Rows, Session
from lakehouse_assets.ingest.schema.casts import cast, cast_plain, without_exponents
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.nested import cast_nested
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.source import Source


class Values:
    """Types the rows of one delivery. `names` are the bronze columns of the session's."""

    def __init__(self, session: Session, source: Source, names: Sequence[str]) -> None:
        self._session, self.names = session, names
        self._declared, self._typer = source.schema or {}, Typer(source)

    def typed(self, rows: Rows) -> pl.DataFrame:
        fetched = list(zip(*rows, strict=True)) or [()] * len(self.names)
        series, exact, members = [], {}, []
        for name, column, values in zip(self.names, self._session.columns, fetched, strict=False):
            text, misfits = self._session.texts(column, values)
            text, wanted = text.alias(name), self._declared.get(name, column.dtype)
            if wanted != column.dtype:  # The typer reads it, as it does a file's text.
                if wanted.is_numeric() and column.dtype.is_numeric() and misfits is None:
                    exact[name] = text if wanted.is_float() else without_exponents(text)
                series.append(_iso(text, column) if wanted.is_temporal() else text)
                continue
            value = _cast(text if misfits is None else text.set(misfits, None), column)
            series.append(value.alias(name))
            if value.null_count() > text.null_count():
                encoded = text.to_frame().to_struct().struct.json_encode().str.slice(1).str.head(-1)
                members.append(pl.when(value.is_null() & text.is_not_null()).then(encoded))
        typed = self._typer.rows(Chunk(pl.DataFrame(series), lambda at: f"row {at + 1}", exact))
        if not members:
            return typed
        own = pl.col("_rescued").str.slice(1).str.head(-1)
        joined = pl.concat_str(*members, own, separator=",", ignore_nulls=True)
        return typed.with_columns(_rescued=pl.when(joined != "").then("{" + joined + "}"))


def _cast(text: pl.Series, column: Column) -> pl.Series:
    """Unlike the typer, it reads no other spelling, and takes no word for null."""
    dtype = column.dtype
    if dtype == pl.String:
        return text
    if dtype == pl.Binary:
        return text.str.decode("hex")
    if dtype.is_nested():
        return cast_nested(text, dtype)
    if dtype.is_temporal():
        return cast(_iso(text, column), dtype)
    text = without_exponents(text) if dtype.is_decimal() else text
    return text.to_frame("text").select(cast_plain(pl.col("text"), dtype)).to_series()


def _iso(text: pl.Series, column: Column) -> pl.Series:
    if not isinstance(column.dtype, pl.Datetime):
        return text
    text = text.str.replace(r"^([0-9-]{10}) ([0-9])", "${1}T${2}")
    if column.dtype.time_zone:  # The session's zone is UTC.
        return text.str.replace(r"(T[0-9:.]+)(?:\+00)?$", "${1}+00:00")
    return text
