"""Inferring a file's decimal mark and date order from its own values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.dates import date_readings
from lakehouse_assets.ingest.schema.spellings import boolean_readings, in_ascii, number_readings
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.sources.source import Source


@dataclass
class _Evidence:
    """What one column shows, over the whole file."""

    ruled_out: set[str] = field(default_factory=set)
    doubtful_marks: set[str] = field(default_factory=set)
    """The marks in its values such as 1.234 and 1,234."""
    first_doubt: tuple[int, str, str] | None = None
    """The row, place and text of the first of these."""
    dotted_only: bool = True
    """Whether each doubtful date is like 03.04.2026."""


class Conventions:
    """Normalises values. Only an ambiguous value makes it read the whole file for evidence."""

    def __init__(self, source: Source, reread: Callable[[], Iterable[Chunk]] | None) -> None:
        self._source, self._reread = source, reread
        self._schema: Mapping[str, pl.DataType] = source.schema or {}

    def plain(self, text: pl.Series, semicolons: bool, place: Callable[[str], str]) -> pl.Series:
        """Normalise a column's values, with null for those that cannot be read."""
        name, dtype = text.name, self._schema[text.name]
        readings = self._readings(text)
        given = self._source.decimal_mark if dtype.is_numeric() else self._source.date_order
        if given in readings.columns:
            return readings[given]
        if self._reread is None:
            plain = pl.when(~_is_ambiguous(readings)).then(pl.coalesce(pl.all()))
            return readings.select(plain).to_series()
        if _is_ambiguous(readings).any():
            settle = self._ruled_out_marks if dtype.is_numeric() else self._ruled_out_orders
            readings = readings.drop(settle(name, semicolons))
            if len(doubtful := text.filter(_is_ambiguous(readings))):
                raise self._ambiguous(name, doubtful[0], place(doubtful[0]))
        return readings.select(pl.coalesce(pl.all())).to_series()

    def confirm_points(self, rows: int) -> None:
        """After a decimal comma appears, refuse the file if 1.234 was misread in earlier `rows`."""
        for name, evidence in self._survey.items():
            fractional = not self._schema[name].is_integer()
            if fractional and evidence.first_doubt and "." in evidence.doubtful_marks:
                row, place, text = evidence.first_doubt
                if row < rows and self._ruled_out_marks(name, False) != {","}:
                    raise self._ambiguous(name, text, place)

    def _readings(self, text: pl.Series) -> pl.DataFrame:
        dtype = self._schema[text.name]
        if dtype.is_numeric():
            return number_readings(text, dtype)
        if dtype.is_temporal():
            return date_readings(text, self._source.epoch_unit)
        return boolean_readings(text)

    def _ruled_out_marks(self, name: str, semicolons: bool) -> set[str]:
        """The decimal marks that the file rules out for a column."""
        own, dtype = self._survey[name], self._schema[name]
        if own.ruled_out:
            return own.ruled_out if len(own.ruled_out) == 1 else set()
        elsewhere = self._ruled_out_in(lambda it: it.is_numeric())
        three_decimals = dtype.is_float() or (isinstance(dtype, pl.Decimal) and dtype.scale > 2)
        if elsewhere == {"."}:
            # Beside prices with commas, 51.507 may still be a latitude.
            return set() if "." in own.doubtful_marks and three_decimals else elsewhere
        # Where points are the rule, a fraction is written 1.234 and a whole number 1,234.
        usual = own.doubtful_marks == {"," if dtype.is_integer() else "."}
        return {","} if elsewhere == {","} or (usual and not semicolons) else set()

    def _ruled_out_orders(self, name: str, semicolons: bool) -> set[str]:
        """The orders of day, month and year that the file rules out for a column."""
        own = self._survey[name]
        everywhere = self._ruled_out_in(lambda it: it.is_temporal())
        if len(everywhere) == 2 or len(own.ruled_out) == 2:
            return own.ruled_out if len(own.ruled_out) == 2 else everywhere
        # No country that separates by semicolons writes month.day.year.
        if semicolons and own.dotted_only and "dmy" not in everywhere:
            return {"mdy", "ymd"}
        return own.ruled_out if len(own.ruled_out) == 1 else set()

    def _ruled_out_in(self, kind: Callable[[pl.DataType], bool]) -> set[str]:
        columns = (it for name, it in self._survey.items() if kind(self._schema[name]))
        return {convention for it in columns for convention in it.ruled_out}

    @cached_property
    def _survey(self) -> dict[str, _Evidence]:
        survey = {
            name: _Evidence()
            for name, dtype in self._schema.items()
            if dtype.is_numeric() or dtype.is_temporal()
        }
        rows = 0
        for chunk in self._reread() if self._reread else ():
            for name, evidence in survey.items():
                if chunk.frame.schema.get(name) == pl.String:
                    self._add_evidence(chunk, name, evidence, rows)
            rows += chunk.frame.height
        return survey

    def _add_evidence(self, chunk: Chunk, name: str, evidence: _Evidence, rows: int) -> None:
        column = chunk.frame[name]
        if name in chunk.exact:
            column = column.set(chunk.exact[name].is_not_null(), None)
        numeric = self._schema[name].is_numeric()
        telling = column.str.contains(
            r"[.,\uff0c\uff0e]" if numeric else r"^\s*(?:\d\d?\D|[A-Za-z])"
        )
        text = column.filter(telling).unique(maintain_order=True)
        readings = self._readings(text)
        readable = readings.filter(pl.any_horizontal(pl.all().is_not_null()))
        evidence.ruled_out |= {it.name for it in readable.iter_columns() if it.has_nulls()}
        doubtful = text.filter(_is_ambiguous(readings))
        if not numeric:
            evidence.dotted_only &= doubtful.str.contains(r"^\s*[0-9]+\.").all()
        elif len(doubtful):
            marks = (it for it in ".," if in_ascii(doubtful).str.contains(it, literal=True).any())
            evidence.doubtful_marks.update(marks)
            if evidence.first_doubt is None:
                at = column.index_of(doubtful[0]) or 0
                evidence.first_doubt = (rows + at, chunk.place(at), doubtful[0])

    def _ambiguous(self, name: str, text: str, place: str) -> BadFileError:
        readings = self._readings(pl.Series(name, [text])).row(0, named=True)
        option = "decimal_mark" if self._schema[name].is_numeric() else "date_order"
        ways = " or ".join(
            f'{option}="{convention}" for {quoted(value.removesuffix("T00:00:00"))}'
            for convention, value in readings.items()
            if value
        )
        return BadFileError(
            f'{place}: {quoted(text)} in column "{name}" is ambiguous, and the rest of the file '
            f"does not settle it. Pass {ways} to lh.Files."
        )


def _is_ambiguous(readings: pl.DataFrame) -> pl.Series:
    differ = pl.min_horizontal(pl.all()) != pl.max_horizontal(pl.all())
    return readings.select(differ.fill_null(False)).to_series()
