"""Searching a table's rows, including the copies in `_event`, `_rescued`, `_key` and `_headers`."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

import polars as pl

from lakehouse_assets.erasure.search.mentions import Condition, leniently
from lakehouse_assets.errors import BadFileError, DeclarationError
from lakehouse_assets.ingest.change_events.debezium import EVENT_COLUMNS, Events
from lakehouse_assets.ingest.change_events.encoded_columns import readings_of_bytes
from lakehouse_assets.ingest.schema.chunk import Row, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.values import Members, as_text, only_value
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.refresh.bronze.files.source import Files

_EVENTS_AT_ONCE = 250_000
_RAW = ("_value", "_value_base64")
_EVENT, _RESCUED, _KEY, _HEADERS = map(pl.col, ("_event", "_rescued", "_key", "_headers"))
_HEADERS_TYPE = pl.List(pl.Struct({"key": pl.String, "value": pl.Binary}))


@dataclass(frozen=True)
class Origin:
    """The upstream table that added those columns, with its own condition."""

    condition: Condition
    source: Source | None
    cleared: list[pl.Series] = field(default_factory=list)
    """Hashes of the events whose before image does not match, so that each is parsed once."""


@dataclass(frozen=True)
class Redaction:
    where: pl.Expr
    values: Mapping[str, pl.Expr]


@dataclass(frozen=True, eq=False)
class Search:
    """What to look for in one table."""

    where: pl.Expr | None
    origins: Sequence[Origin]

    def theirs(self, rows: pl.LazyFrame) -> pl.Expr | None:
        """The condition, widened to the rows that only a rescued value or a message's key shows."""
        if (where := self.where) is None:
            return None
        schema = rows.collect_schema()
        for origin in self.origins:
            if schema.get("_rescued") == pl.String:
                for more in _by_rescued(rows, origin.condition):
                    where = where | more
            if schema.get("_key") == pl.Binary:
                for more in _by_key(rows, origin.condition):
                    where = where | more
        if schema.get("_key") == pl.Binary:
            # A tombstone or a broken message has nothing but its key to say whose it is.
            is_bare = _is_bare(schema)
            keys = _distinct(rows.filter(where), _KEY)
            of_keys = rows.filter(_KEY.is_in(keys.implode())).remove(where)
            shared = _distinct(of_keys.remove(is_bare), _KEY)
            if len(keys := _distinct(of_keys.remove(_KEY.is_in(shared.implode())), _KEY)):
                where = where | (is_bare & _KEY.is_in(keys.implode()))
        return where

    def predicate(self, rows: pl.LazyFrame) -> pl.Expr:
        """As `theirs`, but false where there is no condition."""
        return pl.lit(False) if (where := self.theirs(rows)) is None else where

    def redaction(self, rows: pl.LazyFrame) -> Redaction | None:
        """The update for rows that stay, but quote an erased row or value."""
        schema, picks, values = rows.collect_schema(), [], {}
        for name, redacted in (("_event", _without_before), ("_rescued", _without_members)):
            if schema.get(name) == pl.String and (changed := redacted(rows, self.origins)):
                picks.append(pl.col(name).is_in(list(changed)))
                values[name] = pl.col(name).replace(changed)
        if schema.get("_headers") == _HEADERS_TYPE:
            value = pl.element().struct.field("value")
            known = _distinct(rows, _HEADERS.explode().drop_nulls())
            pairs = known.struct.field("key") + '="' + _decoded(known.struct.field("value"))
            hit = known.filter(self.mentions(pairs)).struct.field("value")
            if len(hit):
                is_hit = value.is_in(hit.implode()).fill_null(False)
                picks.append(_HEADERS.list.eval(is_hit).list.any())
                values["_headers"] = _HEADERS.list.filter(~is_hit)
        return Redaction(pl.any_horizontal(picks).fill_null(False), values) if picks else None

    def count(self, rows: pl.LazyFrame) -> tuple[int | None, int]:
        """Count the rows to delete (None without a condition) and those to redact."""

        def height(some: pl.LazyFrame) -> int:
            return int(some.select(pl.len()).collect().item())

        where = self.theirs(rows)
        others = rows if where is None else rows.remove(where)
        redaction = self.redaction(others)
        redacted = height(others.filter(redaction.where)) if redaction else 0
        return None if where is None else height(rows.filter(where)), redacted

    def mentions(self, texts: pl.Series) -> pl.Series:
        found = pl.repeat(False, len(texts), eager=True)
        for origin in self.origins:
            found |= origin.condition.mentioned_in(texts)
        return found


def _by_key(rows: pl.LazyFrame, condition: Condition) -> Iterator[pl.Expr]:
    """Match by Kafka key. If the row's own columns disagree, the key must match exactly."""
    keys, schema = _distinct(rows, _KEY), rows.collect_schema()
    if len(keys := keys.filter(condition.mentioned_in(_decoded(keys)))):
        exact = keys.filter(condition.quoted_in(_decoded(keys), exactly=True))
        own = (pl.col(name).is_null() for name in condition.columns if name in schema)
        is_silent = pl.all_horizontal(True, *own)
        yield _KEY.is_in(exact.implode()) | (is_silent & _KEY.is_in(keys.implode()))


def _by_rescued(rows: pl.LazyFrame, condition: Condition) -> Iterator[pl.Expr]:
    """Match rows whose raw message has the value, or whose own value was rescued."""
    own = [name for name in condition.columns if name in rows.collect_schema()]
    columns = list(dict.fromkeys([*own, "_rescued"]))
    found = rows.filter(_RESCUED.is_not_null()).select(columns).unique().collect()
    if found.is_empty():
        return
    members = [_members(text) for text in found["_rescued"]]
    is_theirs = condition.mentioned_in(pl.Series(map(_raw, members), dtype=pl.String))
    texts = [
        pl.Series(name, [it.get(name) for it in members], pl.String) for name in condition.columns
    ]
    if misfits := [text for text in texts if text.count()]:
        is_misfit = pl.DataFrame(misfits).select(pl.any_horizontal(pl.all().is_not_null()))
        typed = [leniently(text, condition.columns[text.name]) for text in misfits]
        for reading in (misfits, typed):
            with suppress(pl.exceptions.PolarsError):  # A nested value cannot be read as text.
                mended = found.with_columns(
                    pl.coalesce(*([it.name] if it.name in own else []), it) for it in reading
                )
                is_theirs |= is_misfit.to_series() & condition.holds(mended)
    if (found := found.filter(is_theirs)).height:
        identity = pl.struct(columns).hash()
        picked = found.select(identity).to_series()
        yield _RESCUED.is_in(found["_rescued"].implode()) & identity.is_in(picked.implode())


def _without_members(rows: pl.LazyFrame, origins: Sequence[Origin]) -> dict[str, str | None]:
    """Map each `_rescued` text that quotes the value to one without that member."""
    rescued = {text: _members(text) for text in _distinct(rows, _RESCUED)}
    values = pl.Series([it for each in rescued.values() for it in each.values()], dtype=pl.String)
    hit = {it for each in origins for it in values.filter(each.condition.quoted_in(values))}
    changed: dict[str, str | None] = {}
    for text, members in rescued.items():
        if not hit.isdisjoint(members.values()):
            kept = {name: value for name, value in members.items() if value not in hit}
            encoded = json.dumps(kept, ensure_ascii=False, separators=(",", ":"))
            changed[text] = encoded if kept else None
    return changed


def _without_before(rows: pl.LazyFrame, origins: Sequence[Origin]) -> dict[str, str | None]:
    """Map each `_event` whose before image matches to one without it. Its row stays."""
    changed: dict[str, str | None] = {}
    updates = rows.select(_EVENT).filter(_EVENT.str.contains('"before":{', literal=True))
    for batch in updates.collect_batches(chunk_size=_EVENTS_AT_ONCE):
        for origin in origins:
            texts = batch.to_series()
            if origin.cleared:
                texts = texts.filter(~texts.hash().is_in(pl.concat(origin.cleared).implode()))
            matches = _before_matches(texts, origin)
            origin.cleared.append(texts.filter(~matches).hash())
            for text in texts.filter(matches):
                event = ((k, None if k == "before" else it) for k, it in only_value(text, 0))
                changed[text] = as_text(Members(event), 0)
    return changed


def _before_matches(texts: pl.Series, origin: Origin) -> pl.Series:
    """Try the condition on before images, read as deletes to get the table's names and types."""
    condition, source = origin.condition, origin.source or _source_for(origin.condition)
    events = Events(source, Columns(condition.schema, EVENT_COLUMNS), alone=True)

    def images() -> Iterator[Row]:
        for at, text in enumerate(texts):
            with suppress(BadFileError):
                event = only_value(text, at)
                if type(event) is Members and type(image := dict(event).get("before")) is Members:
                    row = events.row(at, Members([("op", "d"), ("before", image)]), len(text))
                    assert row is not None
                    places.append(at)
                    yield row

    places: list[int] = []
    typer, verdicts = Typer(source), []
    for chunk in chunks_of(images(), "line"):
        readings = (typer.rows(it).drop(EVENT_COLUMNS) for it in readings_of_bytes(chunk, source))
        verdicts += reduce(or_, (_holds(condition, it) for it in readings)).to_list()
    matching = [at for at, verdict in zip(places, verdicts, strict=True) if verdict]
    return pl.int_range(len(texts), eager=True).is_in(matching)


def _holds(condition: Condition, rows: pl.DataFrame) -> pl.Series:
    absent = {name: it for name, it in condition.columns.items() if name not in rows.columns}
    rows = rows.with_columns(pl.lit(None, it).alias(name) for name, it in absent.items())
    where = pl.any_horizontal(False, *_by_rescued(rows.lazy(), condition))
    return condition.holds(rows) | Condition(where, rows.schema).holds(rows)


def _source_for(condition: Condition) -> Source:
    """A stand-in source, for events that another pipeline loaded."""
    try:
        return Files("*", format="debezium", schema=condition.columns)
    except DeclarationError:
        return Files("*", format="debezium")


def _is_bare(schema: pl.Schema) -> pl.Expr:
    signs = [
        ("_tombstone", pl.Boolean, pl.col("_tombstone")),
        ("_op", pl.String, pl.col("_op") == "d"),
        ("_rescued", pl.String, _RESCUED.str.contains('"_value(_base64)?":')),
    ]
    known = (sign for name, dtype, sign in signs if schema.get(name) == dtype)
    return pl.any_horizontal(False, *known).fill_null(False)


def _members(text: str) -> dict[str, str]:
    members: Any = None
    with suppress(ValueError):  # A function may give a column of that name.
        members = json.loads(text)
    return {k: str(v) for k, v in members.items()} if isinstance(members, dict) else {}


def _raw(members: Mapping[str, str]) -> str:
    text, encoded = (members.get(name, "") for name in _RAW)
    data = base64.b64decode(encoded)
    # Its encoding is unknown. Without its zero bytes, UTF-16 reads as Latin-1 does.
    return (
        text or f"{data.decode(errors='replace')} {data.replace(bytes(1), b'').decode('latin-1')}"
    )


def _distinct(rows: pl.LazyFrame, column: pl.Expr) -> pl.Series:
    return rows.select(column.drop_nulls().unique()).collect().to_series()


def _decoded(values: pl.Series) -> pl.Series:
    return pl.Series([(it or b"").decode(errors="replace") for it in values], dtype=pl.String)
