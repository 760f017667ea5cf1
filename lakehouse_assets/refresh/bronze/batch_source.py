"""The base of a source that reads batches of rows after a cursor, and its step."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

import msgspec
import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ingest.formats.parquet import arrow_chunk
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.refresh.bronze.staging import Staging, explaining_misfits
from lakehouse_assets.refresh.bronze.step import BronzeStep
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.sources import BatchCursor

C = TypeVar("C", bound=BatchCursor)


class BatchSource(Source, Generic[C]):
    """A subclass has a `Cursor`, an `address`, `news` and `read`. The step does all the rest."""

    Cursor: type[C]

    @abstractmethod
    def news(self, cursor: C) -> str | None:
        """Say in a sentence what is new, or give None. Plans and sensor ticks call it too."""

    @abstractmethod
    def read(self, cursor: C, until: C | None) -> Iterator[tuple[pl.DataFrame, C]]:
        """Yield each new batch with the cursor after it. The two commit together.

        After a restore, `until` is a cursor that it has yielded before. It must then yield the
        same rows again, in batches of which one ends there, or else the refresh fails.
        """

    def acknowledge(self, cursor: C) -> None:
        """Learn that this cursor is committed. It is told again whenever nothing is new.

        A branch never tells it.
        """

    def step(
        self, target: Target, landing: str, options: Mapping[str, str] | None
    ) -> "BatchStep[C]":
        return BatchStep(target, self)


class BatchStep(BronzeStep[BatchSource[C]]):
    """Each batch with rows is one delivery, which keeps its number and its rows after a restore."""

    def __init__(self, target: Target, source: BatchSource[C]) -> None:
        super().__init__(target, source, source.Cursor)
        stored = target.standing.content.cursor_as(source.Cursor)
        self._cursor, self._loaded = replace(stored, ledger=(), loaded=0), stored.loaded
        self._last = self._furthest.last_delivery
        parts = self._furthest.cursor_as(source.Cursor).ledger
        self._ledger = KeyedRows(target.log, ["delivery"], parts)
        if undone := self._last - self._loaded:
            news: str | None = f"{undone:,} batch(es) that a restore took out, and what is new."
        else:
            news = source.news(self._cursor)
        self.decision = Decision("incremental", news) if news else _NOTHING_NEW
        # Not the news, or a busy source would never let a failing load back off.
        self.work = repr(source)

    def skipped(self) -> None:
        """A process may have died between its commit and its acknowledgement."""
        if self._loaded:
            self._acknowledge()

    def _acknowledge(self) -> None:
        if (
            not self._target.is_on_branch
        ):  # The original has yet to read what the source would drop.
            self._source.acknowledge(self._cursor)

    def _load(self) -> Decision:
        before = self._target
        if self._loaded < self._last:
            undone = self._ledger.scan().filter(pl.col("delivery") > self._loaded).sort("delivery")
            for delivery, end, count in undone.collect().iter_rows():
                until = msgspec.json.decode(end, type=self._source.Cursor)
                self._commit(self._again(delivery, until, count), delivery, until)
        for rows, cursor in self._source.read(self._cursor, None):
            if rows.height or (self._target.snapshot and cursor != self._cursor):
                self._commit([rows], self._last + bool(rows.height), cursor)
                self._acknowledge()
        return _NOTHING_NEW if self._target is before else _count(self._tally.rows)

    def _again(self, delivery: int, until: C, count: int) -> Iterator[pl.DataFrame]:
        """Read an undone delivery. Consumers that took it skip it, so it must not gain a row."""
        for rows, cursor in self._source.read(self._cursor, until):
            yield rows
            count -= rows.height
            if count == 0 and cursor == until:
                return
            if count < 0:
                break
        raise HistoryError(
            f"{self._target.name}: a restore took out delivery {delivery}, and the source does not "
            "give its rows again. Restore the version that had them, or restore with replay=False "
            "to go on without them."
        )

    def _commit(self, frames: Iterable[pl.DataFrame], delivery: int, cursor: C) -> None:
        with self._staging() as staging:
            count = self._stage(staging, frames, delivery)
            if delivery > self._last:
                end = msgspec.json.encode(cursor).decode()
                row = pl.DataFrame({"delivery": [delivery], "cursor": [end], "rows": [count]})
                self._ledger = self._ledger.replacing(staging.transaction, row)
            self._cursor, self._loaded, self._last = cursor, delivery, max(self._last, delivery)
            stored = replace(cursor, ledger=self._ledger.parts, loaded=delivery)
            staging.commit(stored, self._last, _count(count).reason)

    def _stage(self, staging: Staging, frames: Iterable[pl.DataFrame], delivery: int) -> int:
        schema, typer, count = self._source.schema or {}, Typer(self._source), 0
        columns = Columns([*schema, *staging.columns], (), staging.twins)
        for rows in (it for it in frames if it.height):
            with explaining_misfits(self._target.name):
                names = columns.names_for(rows.columns, f"delivery {delivery}")
                chunk = arrow_chunk(rows.to_arrow(), names, schema, count)
                staging.insert(typer.rows(chunk), delivery)
            count += rows.height
        return count


_NOTHING_NEW = Decision("skip", "Nothing is new.")


def _count(rows: int) -> Decision:
    return Decision("incremental", f"{rows:,} new row{'s' * (rows != 1)}.")
