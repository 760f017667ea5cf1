"""Casting chunks to the declared types, with values that do not fit kept in `_rescued`."""

import re
from collections.abc import Callable, Iterable, Mapping

import polars as pl

from lakehouse_assets.ingest.schema.casts import cast, cast_iso_datetimes, cast_plain
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.conventions import Conventions
from lakehouse_assets.ingest.schema.nested import cast_nested
from lakehouse_assets.ingest.schema.spellings import is_missing, number_readings
from lakehouse_assets.model.sources.source import Source


class Typer:
    """Types the chunks of one file, or of one batch of messages, in order.

    Without `reread`, each value is judged alone, and an ambiguous one is rescued. With
    `in_any_order`, only `reread` is relied on to show what the rest of the file holds.
    """

    def __init__(
        self,
        source: Source,
        reread: Callable[[], Iterable[Chunk]] | None = None,
        *,
        in_any_order: bool = False,
    ) -> None:
        self._source, self._alone = source, reread is None
        self._schema: Mapping[str, pl.DataType] = source.schema or {}
        self._conventions = Conventions(source, reread)
        self._rows = 0
        self._points_in_doubt = source.decimal_mark == "," or in_any_order

    def rows(self, chunk: Chunk) -> pl.DataFrame:
        frame, has = chunk.frame, chunk.frame.schema
        texts = [
            frame[name] for name, dtype in self._schema.items() if has.get(name, dtype) != dtype
        ]
        quick = frame.select(self._cast_plain(text) for text in texts)
        self._watch_for_commas(chunk, texts, quick)
        typed = [self._cast_rest(chunk, text, quick[text.name]) for text in texts]
        absent = [
            pl.lit(None, it).alias(name) for name, it in self._schema.items() if name not in has
        ]
        first, self._rows = self._rows + 1, self._rows + frame.height
        numbers = pl.int_range(first, self._rows + 1, dtype=pl.Int64, eager=True)
        return frame.with_columns(*typed, *absent, _row=numbers, _rescued=_rescued(texts, typed))

    def _cast_plain(self, text: pl.Series) -> pl.Expr:
        """Cast the values in the standard spelling, which are all that a clean file has."""
        dtype = self._schema[text.name]
        if dtype.is_nested():
            return pl.lit(cast_nested(text, dtype))
        if not isinstance(dtype, pl.Datetime):
            return cast_plain(pl.col(text.name), dtype).alias(text.name)
        sample = str(text.first(ignore_nulls=True))
        gap, zoned = " " if sample[10:11] == " " else "T", bool(re.search("[Z+-]", sample[16:]))
        if (moments := cast_iso_datetimes(text, dtype, zoned=zoned)) is not None:
            return pl.lit(moments)
        return cast_plain(pl.col(text.name), dtype, gap=gap, zoned=zoned).alias(text.name)

    def _watch_for_commas(self, chunk: Chunk, texts: list[pl.Series], quick: pl.DataFrame) -> None:
        """Stop trusting 1.234 once the file shows that its point may separate thousands."""
        if self._points_in_doubt or self._source.decimal_mark or self._alone:
            return
        self._points_in_doubt = chunk.semicolons
        for text in texts:
            dtype, value = self._schema[text.name], quick[text.name]
            if dtype.is_numeric() and value.null_count() > text.null_count():
                odd = text.filter(value.is_null() & text.str.contains(r",|\..*\.")).unique()
                if number_readings(odd, dtype)[","].count():
                    self._points_in_doubt = True
        if self._points_in_doubt and self._rows and not chunk.semicolons:
            self._conventions.confirm_points(self._rows)

    def _cast_rest(self, chunk: Chunk, text: pl.Series, value: pl.Series) -> pl.Series:
        dtype, exact = self._schema[text.name], chunk.exact.get(text.name)
        if exact is not None and exact.dtype == dtype != pl.String:  # The reader has typed it.
            return exact.alias(text.name)
        points = self._points_in_doubt and dtype.is_numeric()
        settled = value.null_count() == text.null_count() and not points and exact is None
        if settled or dtype.is_nested():
            return value
        left = value.is_null() & text.is_not_null()
        if points:
            left |= text.str.contains(".", literal=True).fill_null(False)
        if exact is not None:
            value = cast(exact, dtype).zip_with(exact.is_not_null(), value).alias(text.name)
            left &= exact.is_null()
        if not left.any():
            return value
        odd = text.filter(left).unique(maintain_order=True)

        def place(example: str) -> str:
            return chunk.place(((text == example) & left).arg_true()[0])

        read = cast(self._conventions.plain(odd, chunk.semicolons, place), dtype)
        at = text.replace_strict(odd, pl.int_range(len(odd), eager=True), default=None)
        return read.gather(at).zip_with(left, value).alias(text.name)


def _rescued(texts: list[pl.Series], typed: list[pl.Series]) -> pl.Expr:
    members = []
    for text, value in zip(texts, typed, strict=True):
        if value.null_count() == text.null_count():
            continue
        lost = (value.is_null() & text.is_not_null()).arg_true()
        lost = lost.filter(~is_missing(text.gather(lost)))
        if len(lost):
            encoded = text.gather(lost).to_frame().to_struct().struct.json_encode()
            member = encoded.str.strip_prefix("{").str.strip_suffix("}")
            members.append(pl.lit(text.clear(len(text)).scatter(lost, member)))
    if not members:
        return pl.lit(None, pl.String)
    joined = pl.concat_str(members, separator=",", ignore_nulls=True)
    return pl.when(joined != "").then("{" + joined + "}")
