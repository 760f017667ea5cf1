"""A snapshot's rows and the log's events as bronze rows. Both go through the same text."""

from collections.abc import Iterator, Sequence

import polars as pl

from lakehouse_assets.ingest.formats.parquet import arrow_chunk
from lakehouse_assets.ingest.postgres.copy_text import read_copy
from lakehouse_assets.ingest.postgres.pgoutput import Events, Field, position
from lakehouse_assets.ingest.postgres.session import Session
from lakehouse_assets.ingest.postgres.slot import TableSnapshot
from lakehouse_assets.ingest.postgres.values import LEFT_OUT, Kind, kind_of, placeholder, typed
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.state.postgres import Shape

EVENT_COLUMNS = pl.Schema(
    {"_op": pl.String(), "_position": pl.String(), "_source_ts": pl.Datetime("us", "UTC")}
)


class RowMaker:
    """Makes the rows of one delivery. `session` is asked for types, and so must be idle."""

    def __init__(self, session: Session, source: Source, shape: Shape, columns: Columns) -> None:
        self._session, self._source, self._columns = session, source, columns
        self._fields = tuple(Field(it.name, it.type, it.modifier) for it in shape.columns)
        self._dimensions = {it.name: it.dimensions for it in shape.columns}
        self._known: dict[tuple[Field, ...], dict[str, Kind]] = {}
        self._count = 0

    def nulls(self, *, truncate: str | None = None) -> pl.DataFrame:
        """The table's columns with no row, or with a truncate at that position."""
        about = pl.DataFrame(
            [("t", truncate, None)] if truncate else [], EVENT_COLUMNS, orient="row"
        )
        texts = [pl.Series([None] * about.height, dtype=pl.String)] * len(self._fields)
        return self.of_events(Events(self._fields, texts, about))

    def of_snapshot(self, snapshot: TableSnapshot, epoch: int) -> Iterator[pl.DataFrame]:
        kinds = self._kinds(self._fields)
        about = pl.DataFrame(
            [("r", position(epoch, snapshot.lsn, 1), None)], EVENT_COLUMNS, orient="row"
        )
        blocks = snapshot.session.copy(snapshot.table.copy_statement)
        for texts in read_copy(blocks, [it.dtype for it in kinds.values()]):
            same = [it.new_from_index(0, len(texts[0])) for it in about]
            yield self._rows(kinds, texts, same, may_leave_out=False)

    def of_events(self, events: Events) -> pl.DataFrame:
        about = events.about.get_columns()
        return self._rows(self._kinds(events.fields), events.texts, about, may_leave_out=True)

    def _kinds(self, fields: tuple[Field, ...]) -> dict[str, Kind]:
        """By the name of each field's column in bronze."""
        if fields not in self._known:
            names = self._columns.names_for([it.name for it in fields], "its columns")
            schema, kinds = self._source.schema or {}, {}
            for name, it in zip(names, fields, strict=True):
                dimensions = self._dimensions.get(it.name, 0)
                kind = kind_of(self._session, it.type, it.modifier, dimensions)
                kinds[name] = Kind(pl.String()) if schema.get(name) == pl.String else kind
            self._known[fields] = kinds
        return self._known[fields]

    def _rows(
        self,
        kinds: dict[str, Kind],
        texts: Sequence[pl.Series],
        about: Sequence[pl.Series],
        *,
        may_leave_out: bool,
    ) -> pl.DataFrame:
        columns, members, height = [], [], len(about[0])
        for (name, kind), text in zip(kinds.items(), texts, strict=True):
            values = self._as_declared(typed(text, kind).alias(name))
            if may_leave_out and values.dtype != text.dtype:
                values = _with_placeholders(values, text)
            if values.null_count() > text.null_count():
                members.append(_member(name, text.cast(pl.String), values))
            columns.append(values)
        joined = pl.concat_str(members or [pl.lit("")], separator=",", ignore_nulls=True)
        first, self._count = self._count + 1, self._count + height
        return pl.DataFrame([*columns, *about]).with_columns(
            _row=pl.int_range(first, self._count + 1, dtype=pl.Int64, eager=True),
            _rescued=pl.when(joined != "").then("{" + joined + "}"),
        )

    def _as_declared(self, values: pl.Series) -> pl.Series:
        schema = self._source.schema or {}
        if schema.get(values.name, values.dtype) == values.dtype:
            return values
        chunk = arrow_chunk(values.to_frame().to_arrow(), (values.name,), schema, self._count)
        return Typer(self._source).rows(chunk)[values.name]


def _with_placeholders(values: pl.Series, text: pl.Series) -> pl.Series:
    is_left_out = (text == LEFT_OUT).fill_null(False)
    if not is_left_out.any():
        return values
    stand_in = pl.Series([placeholder(values.dtype)], dtype=values.dtype, strict=False)
    return values.zip_with(~is_left_out, stand_in.new_from_index(0, len(values)))


def _member(name: str, text: pl.Series, values: pl.Series) -> pl.Expr:
    """The column's part of `_rescued`, in the rows whose value does not fit."""
    lost = (values.is_null() & text.is_not_null()).arg_true()
    encoded = text.gather(lost).alias(name).to_frame().to_struct().struct.json_encode()
    return pl.lit(text.clear(len(text)).scatter(lost, encoded.str.slice(1).str.head(-1)))
