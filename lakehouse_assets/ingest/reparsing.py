"""A bronze table's stored values in newly declared types, as a load of them would give."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.change_events.debezium import EVENT_COLUMNS, Events
from lakehouse_assets.ingest.formats.parquet import arrow_chunk
from lakehouse_assets.ingest.schema.casts import without_exponents
from lakehouse_assets.ingest.schema.chunk import Chunk, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.values import Members, Number, only_value
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.source import Source

SEMICOLONS, UNKNOWN = "csv;", "unknown"
"""Kinds of file, beside the formats."""

_SHEETS = {"xlsx", "xlsm", "xls", "ods"}
_ALL_TEXT = {"csv", SEMICOLONS, "tsv", "psv", "txt", "tab", "dms", "text", "parquet", "pq", "avro"}
_NUMBER = r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?$"
_THOUSANDS = r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$"
_PLACE = "__lh_place"


class Reparser:
    """`kinds` are those of the files that were loaded. `delivered` gives one delivery's rows."""

    def __init__(
        self,
        source: Source,
        types: Mapping[str, pl.DataType],
        kinds: Collection[str],
        delivered: Callable[[int, Sequence[str]], Iterable[pl.DataFrame]],
    ) -> None:
        self._source, self._types = _with_schema(source, dict(types)), types
        self._kinds, self._delivered = set(kinds), delivered
        self._typer = lru_cache(maxsize=64)(self._typer_of)
        self.rescued = 0

    def rows(self, stored: pl.DataFrame, kept: Mapping[str, pl.Series]) -> pl.DataFrame:
        """`kept` has the columns that are known to keep their values, in their new types."""
        members = _members(stored["_rescued"])
        texts = self._texts(stored, members)
        readings = [self._parsed(texts)]
        if names := [it for it in self._types if stored[it].dtype != pl.String and it not in kept]:
            chunk = arrow_chunk(stored[names].to_arrow(), tuple(names), self._types, 0)
            readings.append(Typer(self._source).rows(chunk))
        columns = [
            pl.coalesce(kept.get(name, pl.lit(None, dtype)), *(it[name] for it in readings))
            .cast(dtype, strict=False)
            .alias(name)
            for name, dtype in self._types.items()
        ]
        return stored.with_columns(*columns, self._rescued(stored, members, readings))

    def _rescued(
        self,
        stored: pl.DataFrame,
        members: Mapping[int, dict[str, Any]],
        readings: Sequence[pl.DataFrame],
    ) -> pl.Series:
        """What was tried again is taken out, and what does not fit now is put in."""
        is_null = {name: stored[name].is_null() for name in self._types}
        now = {
            at: {k: v for k, v in old.items() if not (k in is_null and is_null[k][at])}
            for at, old in members.items()
        }
        misfits = [it for each in readings for it in _members(each["_rescued"]).items()]
        for at, more in misfits:
            now[at] = now.get(at, {}) | more
        self.rescued += len({at for at, _ in misfits})
        changed = [at for at, it in now.items() if it != members.get(at)]
        texts = [
            json.dumps(now[at], ensure_ascii=False, separators=(",", ":")) if now[at] else None
            for at in changed
        ]
        column = stored["_rescued"].clone()
        return column.scatter(changed, pl.Series(texts, dtype=pl.String)) if changed else column

    def _texts(self, stored: pl.DataFrame, members: Mapping[int, dict[str, Any]]) -> pl.DataFrame:
        """Each value that is still as it was spelled: in a column of text, or in `_rescued`."""
        texts = []
        for name in self._types:
            values, is_null = stored[name], stored[name].is_null()
            text = values.clone() if values.dtype == pl.String else _nulls(name, len(values))
            found = {at: it[name] for at, it in members.items() if name in it and is_null[at]}
            spelled = pl.Series([str(it) for it in found.values()], dtype=pl.String)
            texts.append(text.scatter(list(found), spelled) if found else text)
        file = stored["_file"] if "_file" in stored else _nulls("_file", stored.height)
        return pl.DataFrame([*texts, file, stored["_delivery"], stored["_row"]])

    def _parsed(self, texts: pl.DataFrame) -> pl.DataFrame:
        """Values are read alone. Only a delivery with a doubtful one is then read as a whole."""
        texts = texts.with_row_index(_PLACE)
        doubtful = texts
        if self._source.format != "debezium":
            chunk = Chunk(texts[list(self._types)], str)
            alone = Typer(self._source).rows(chunk).drop("_row").with_columns(texts[_PLACE])
            is_doubtful = alone["_rescued"].is_not_null()
            for name in self._numeric:
                is_doubtful |= texts[name].str.contains(r"\.[0-9]{3}(?:[^0-9]|$)").fill_null(False)
            if not is_doubtful.any():
                return alone
            doubtful, sure = texts.filter(is_doubtful), [alone.filter(~is_doubtful)]
        else:
            sure = []
        sure += map(self._in_context, doubtful.partition_by("_delivery"))
        return pl.concat(sure, how="diagonal").sort(_PLACE)

    def _in_context(self, texts: pl.DataFrame) -> pl.DataFrame:
        """Numbers and the rest are apart, since they fear different separators."""
        others = tuple(it for it in self._types if it not in self._numeric)
        typed, members = [texts[[_PLACE]]], []
        try:
            for names in filter(None, (self._numeric, others)):
                typer = self._typer(texts["_delivery"][0], names)
                rows = pl.concat(map(typer.rows, self._chunks(texts, names)), how="diagonal")
                typed.append(rows[list(names)])
                members.append(pl.lit(rows["_rescued"].str.slice(1).str.head(-1)))
        except BadFileError as error:
            raise BadFileError(f"{texts['_file'][0]}: {error}") from error.__cause__
        joined = pl.concat_str(members, separator=",", ignore_nulls=True)
        rescued = pl.when(joined != "").then("{" + joined + "}")
        return pl.DataFrame([it for each in typed for it in each]).with_columns(_rescued=rescued)

    def _typer_of(self, delivery: int | None, names: tuple[str, ...]) -> Typer:
        source = _with_schema(self._source, {it: self._types[it] for it in names})
        if delivery is None or source.types_values_alone:
            return Typer(source)

        def reread() -> Iterator[Chunk]:
            for rows in self._delivered(delivery, [*self._types, "_rescued", "_file", "_row"]):
                yield from self._chunks(self._texts(rows, _members(rows["_rescued"])), names)

        return Typer(source, reread, in_any_order=True)

    def _chunks(self, texts: pl.DataFrame, names: tuple[str, ...]) -> Iterator[Chunk]:
        if texts.is_empty():
            return
        if self._source.format == "debezium":
            yield from self._events(texts, names)
            return
        kinds, exact = self._kinds_of(texts["_file"][0]), {}
        if not kinds <= _ALL_TEXT:
            numeric = (it for it in names if it in self._numeric)
            exact = {it: self._numbers(texts[it], as_shown=kinds <= _SHEETS) for it in numeric}
        # Where the separator is not known, take the one that settles nothing.
        is_sure = kinds == {SEMICOLONS}
        semicolons = is_sure or (SEMICOLONS in kinds and names == self._numeric)
        yield Chunk(texts[list(names)], lambda at: f"row {texts['_row'][at]}", exact, semicolons)

    def _kinds_of(self, file: str | None) -> set[str]:
        """What a delivery may have been."""
        source = self._source
        endings = set((file or "").lower().rpartition("/")[2].split(".")[1:])
        named: set[str] = {source.format} if source.format else endings
        if source.types_values_alone or named & {"json", "jsonl", "ndjson", *_SHEETS}:
            return named & _SHEETS or named
        if named & {"parquet", "pq", "avro", "tsv", "tab"}:
            return {"tsv"}
        seen = self._kinds & {"csv", SEMICOLONS} if named & _ALL_TEXT else self._kinds
        if UNKNOWN not in self._kinds and seen:
            return seen
        either = {"csv", SEMICOLONS}
        if source.separator:
            either = {SEMICOLONS if source.separator == ";" else "csv"}
        return either if named & _ALL_TEXT else {*either, UNKNOWN}

    def _numbers(self, text: pl.Series, *, as_shown: bool) -> pl.Series:
        """The values that the format may have stored as numbers, to which no convention applies.

        Nothing shows any more whether 1.234 was one. Beside a decimal comma it is rescued.
        """
        value = pl.col("text")
        if_doubtful = "invalid" if self._source.decimal_mark == "," else None
        doubtful = pl.when(value.str.contains(_THOUSANDS)).then(pl.lit(if_doubtful, pl.String))
        number = doubtful.when(value.str.contains(_NUMBER)).then(value)
        numbers = text.to_frame("text").select(number).to_series()
        if self._types[text.name].is_float():
            return numbers
        if as_shown:
            noisy = numbers.filter(numbers.str.contains(r"\.[0-9]+$")).unique()
            shown = [f"{float(it):.15g}" for it in noisy]
            numbers = numbers.replace(noisy, shown) if shown else numbers
        return without_exponents(numbers)

    def _events(self, texts: pl.DataFrame, names: tuple[str, ...]) -> Iterator[Chunk]:
        """Debezium encodes days, times, decimals and bytes, and its reader knows how."""
        is_alone = self._source.types_values_alone
        events = Events(self._source, Columns(names, EVENT_COLUMNS), alone=is_alone)

        columns = [self._sent(texts[name], is_alone=is_alone) for name in names]
        rows = (
            events.row(
                row, Members([("op", "c"), ("after", Members(zip(names, it, strict=True)))]), 0
            )
            for row, *it in zip(texts["_row"], *columns, strict=True)
        )
        yield from map(events.finished, chunks_of(filter(None, rows), "row"))

    def _sent(self, texts: pl.Series, *, is_alone: bool) -> list[Any]:
        """A column's values as JSON. Digits stay text where they may be a decimal in base64."""
        dtype = self._types[texts.name]
        if not (dtype.is_numeric() or dtype.is_temporal()):
            return texts.to_list()
        is_number = texts.str.contains(_NUMBER)
        if self._source.decimal_mark == ",":
            is_number &= ~texts.str.contains(_THOUSANDS)
        elif dtype.is_numeric() and (not is_alone or texts.str.ends_with("=").any()):
            is_number &= texts.str.contains("[eE]")
        return [Number(it) if ok else _object(it) for it, ok in zip(texts, is_number, strict=True)]

    @property
    def _numeric(self) -> tuple[str, ...]:
        return tuple(name for name, dtype in self._types.items() if dtype.is_numeric())


def _with_schema(source: Any, schema: Mapping[str, pl.DataType]) -> Source:
    retyped: Source = replace(source, schema=schema)
    return retyped


def _object(text: str | None) -> Any:
    with suppress(BadFileError):
        return only_value(text, 0) if text and text.startswith("{") else text
    return text


def _nulls(name: str, length: int) -> pl.Series:
    return pl.Series(name, dtype=pl.String).clear(length)


def _members(rescued: pl.Series) -> dict[int, dict[str, Any]]:
    """By row. Someone may have written other text there, which then stays."""
    found = {}
    for at, text in zip(rescued.is_not_null().arg_true(), rescued.drop_nulls(), strict=True):
        with suppress(ValueError, TypeError):
            found[at] = {**json.loads(text)}
    return found
