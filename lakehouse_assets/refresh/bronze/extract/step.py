"""Loading what an extract's function yields. Each move of its cursor commits with its rows."""

from collections.abc import Iterator
from contextlib import closing
from time import monotonic
from typing import Any

import polars as pl
import xxhash

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ingest.records import read_records
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.refresh.bronze.extract.pages import Function, pages
from lakehouse_assets.refresh.bronze.staging import Staging, explaining_misfits
from lakehouse_assets.refresh.bronze.step import BronzeStep
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.polling import ExtractCursor


class ExtractStep(BronzeStep[Source]):
    """Deciding never calls the function. Rows under an unmoved cursor wait for its move or the end,
    since a run that starts from that cursor would get them again."""

    def __init__(self, target: Target, source: Source, function: Function, seconds: float) -> None:
        super().__init__(target, source, ExtractCursor)
        self._function, self._seconds = function, seconds
        stored = target.standing.content.cursor_as(ExtractCursor)
        self._cursor, self._loaded = stored.value, stored.loaded
        self._last = self._furthest.last_delivery
        parts = self._furthest.cursor_as(ExtractCursor).ledger
        self._ledger = KeyedRows(target.log, ["delivery"], parts)
        self.decision = Decision("incremental", "Its function is asked for what is new.")
        self.work = repr(source)
        self._has_ended = False

    def _load(self) -> Decision:
        before, self._deadline = self._target, monotonic() + self._seconds
        with closing(pages(self._function, self._cursor)) as yielded:
            if self._loaded < self._last:
                undone = self._ledger.scan().filter(pl.col("delivery") > self._loaded)
                for delivery, end, count in undone.sort("delivery").collect().iter_rows():
                    self._again(yielded, delivery, end, count)
            while not self._has_ended:
                self._take(yielded)
        if self._target is before:
            return Decision("skip", "Nothing is new.")
        return _count(self._tally.rows)

    def _take(self, yielded: Iterator[tuple[Any, str]]) -> None:
        """Commit the yields up to the first that moves the cursor."""
        cursor, count, typer = self._cursor, 0, Typer(self._source)
        with self._staging() as staging:
            for rows, cursor in yielded:
                count += self._stage(staging, typer, rows, self._last + 1)
                has_moved = cursor != self._cursor
                if (has_moved or not count) and monotonic() > self._deadline:
                    self._has_ended = True
                    self._warn(
                        f"its function had not ended after {self._seconds:g} seconds. The next "
                        "refresh goes on from its cursor; max_seconds sets the limit."
                    )
                if has_moved or self._has_ended:
                    break
            else:
                self._has_ended = True
            if cursor == "null" != self._cursor:
                self._warn(
                    "its function yielded None as its cursor, so the next refresh starts from the "
                    "beginning, and loads those rows again. To go on, yield the last cursor."
                )
            if count or (cursor != self._cursor and self._can_hold_cursor(staging, typer)):
                self._commit(staging, self._last + bool(count), cursor, count)
            self._cursor = cursor

    def _again(
        self, yielded: Iterator[tuple[Any, str]], delivery: int, end: str, wanted: int
    ) -> None:
        """Read an undone delivery. Consumers that took it skip it, so it must not gain a row."""
        count, typer = 0, Typer(self._source)
        with self._staging() as staging:
            for rows, cursor in yielded:
                count += self._stage(staging, typer, rows, delivery)
                if count == wanted and _digest(cursor) == end:
                    self._commit(staging, delivery, cursor, count)
                    return
                if count > wanted or monotonic() > self._deadline:
                    break
        raise HistoryError(
            f"{self._target.name}: a restore took out delivery {delivery}, and the function does "
            "not yield its rows and its cursor again. Restore the version that had them. To go on "
            "without them, then restore this one with replay=False."
        )

    def _stage(self, staging: Staging, typer: Typer, rows: object, delivery: int) -> int:
        schema, count = self._source.schema or {}, 0
        columns = Columns([*schema, *staging.columns], (), staging.twins)
        for chunk in read_records(rows, schema, columns):
            with explaining_misfits(self._target.name):
                staging.insert(typer.rows(chunk), delivery)
            count += chunk.frame.height
        return count

    def _can_hold_cursor(self, staging: Staging, typer: Typer) -> bool:
        """A first cursor may mean "from now on", so the table is made for it, with no rows."""
        if self._target.snapshot is None:
            dataset = self._target.dataset
            if {*dataset.partition_by, *dataset.cluster_by} - {*(self._source.schema or ())}:
                self._warn(
                    "its cursor is not stored until a row comes, as the table cannot be made "
                    "without the columns of partition_by and cluster_by. Name them in schema."
                )
                return False
            nothing = Chunk(pl.DataFrame(schema={"_row": pl.Int64}), str)
            staging.insert(typer.rows(nothing), 0)
        return True

    def _commit(self, staging: Staging, delivery: int, cursor: str, count: int) -> None:
        if delivery > self._last:
            row = pl.DataFrame({"delivery": [delivery], "cursor": _digest(cursor), "rows": count})
            self._ledger = self._ledger.replacing(staging.transaction, row)
        self._cursor, self._loaded, self._last = cursor, delivery, max(self._last, delivery)
        stored = ExtractCursor(value=cursor, ledger=self._ledger.parts, loaded=delivery)
        staging.commit(stored, self._last, _count(count).reason)

    def _warn(self, text: str) -> None:
        if (warning := f"{self._target.name}: {text}") not in self.warnings:
            self.warnings.append(warning)


def _digest(cursor: str) -> str:
    return xxhash.xxh3_128_hexdigest(cursor.encode())


def _count(rows: int) -> Decision:
    text = f"{rows:,} new row{'s' * (rows != 1)}." if rows else "The cursor moved, with no rows."
    return Decision("incremental", text)
