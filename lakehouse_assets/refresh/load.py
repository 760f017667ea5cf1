"""Landed files on their way into one commit of a bronze table."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice

import polars as pl

from lakehouse_assets.delta import clock
from lakehouse_assets.delta.state import StateDraft
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import BadFileError, DataError, StorageError
from lakehouse_assets.ingest.files import read_file
from lakehouse_assets.ingest.landing import LandedFile, digest, is_unchanged
from lakehouse_assets.refresh.decisions import Decision
from lakehouse_assets.refresh.ledger import Entry, Ledger, deliveries
from lakehouse_assets.refresh.step import Done, committed
from lakehouse_assets.refresh.target import Target

WAYS_TO_RETYPE = (
    "A bronze column keeps its type: declare that type and cast it in silver, or move the table's "
    "folder away to load the landed files again, and reset the tables that accumulate from it."
)
_ADDED = ("_file", "_delivery", "_row", "_ingested_at", "_rescued")


class LeftOutError(Exception):
    """A file is not loaded this time."""

    def __init__(self, warning: str, *, is_staged: bool, is_bad: bool = False) -> None:
        self.warning, self.is_staged, self.is_bad = warning, is_staged, is_bad


class Load:
    def __init__(self, target: Target, cleanup: ExitStack) -> None:
        self._target, self._cleanup = target, cleanup
        self._time = pl.lit(clock.to_datetime(clock.now_ms()), pl.Datetime("us", "UTC"))
        self._transaction: Transaction | None = None
        self.entries: dict[str, Entry] = {}
        self._rescued: dict[str, tuple[int, str]] = {}
        self._filled: set[str] = set()

    def add(self, file: LandedFile, delivery: int) -> None:
        name, source, is_staged = self._target.name, self._target.dataset.source, False
        assert source is not None
        try:
            hashed = digest(file)
            chunks = read_file(source, file, self._data_columns())
            # Most files are one chunk, and can then be left out with nothing to undo.
            ahead = list(islice(chunks, 2))
            if len(ahead) > 1 or is_unchanged(file):
                for rows in chain(_drained(ahead), chunks):
                    is_staged = True
                    self._insert(file, delivery, rows)
        except (DataError, StorageError) as error:
            if is_unchanged(file):
                if isinstance(error, StorageError):
                    raise
                cause = str(error).removeprefix(f"{name}: ")
                cause = (
                    cause
                    if isinstance(error, BadFileError)
                    else f"{file.name}: {cause.split(' Convert it')[0]} {WAYS_TO_RETYPE}"
                )
                if not source.skip_bad_files:
                    raise BadFileError(f"{name}: {cause}") from error
                raise LeftOutError(
                    f"{name}: skipped {cause}", is_staged=is_staged, is_bad=True
                ) from error
        if not is_unchanged(file):
            warning = f"{name}: {file.name} changed while it was read; the next refresh loads it."
            raise LeftOutError(warning, is_staged=is_staged)
        self.entries[file.name] = (file.name, file.stamp, hashed, delivery)

    def commit(self, reason: str) -> Done | None:
        target = self._target
        if not self.entries or (self._transaction is None and target.snapshot is None):
            return None
        transaction = self._transaction or self._cleanup.enter_context(target.extending({}))
        entries = list(self.entries.values())
        ledger = Ledger(target.log, target.standing.content.get("ledger", ()))
        last, set_aside = deliveries(target.log, target.standing)
        transaction.state = StateDraft(
            {
                "kind": "bronze",
                "delivery": max(last, *(entry[-1] for entry in entries)),
                "ledger": ledger.with_entries(transaction, entries),
                "set_aside": {k: v for k, v in set_aside.items() if k not in self.entries},
            }
        )
        return committed(transaction, Decision("incremental", reason))

    def warnings(self) -> Iterator[str]:
        name, source = self._target.name, self._target.dataset.source
        rescued = {file: found for file, found in self._rescued.items() if file in self.entries}
        if rescued:
            file, (_, example) = next(iter(rescued.items()))
            yield (
                f"{name}: {sum(count for count, _ in rescued.values()):,} row(s) have a value that "
                f"does not fit its type, so it is null, and _rescued has it. In {file}: "
                f"{example[:200]}"
            )
        elif source and self._filled and self._target.snapshot is None:
            for column in sorted(set(source.schema or ()) - self._filled):
                yield f'{name}: schema names "{column}", which no file fills. Is it misspelt?'

    def _data_columns(self) -> dict[str, pl.DataType]:
        holder = self._transaction or self._target.snapshot
        schema = holder.metadata.schema if holder else {}
        return {name: dtype for name, dtype in schema.items() if name not in _ADDED}

    def _insert(self, file: LandedFile, delivery: int, rows: pl.DataFrame) -> None:
        # A column of nulls alone has no type yet; it is added when a value comes.
        data = [
            name for name, kind in rows.schema.items() if name not in _ADDED and kind != pl.Null
        ]
        rows = rows.select(
            *data,
            pl.lit(file.name).alias("_file"),
            pl.lit(delivery, pl.Int64).alias("_delivery"),
            "_row",
            self._time.alias("_ingested_at"),
            "_rescued",
        )
        if self._transaction is None:
            self._transaction = self._cleanup.enter_context(self._target.extending(rows.schema))
        self._transaction.add_columns(rows.schema)
        self._transaction.insert(rows)
        self._filled.update(name for name in data if rows[name].null_count() < rows.height)
        if len(rescued := rows["_rescued"].drop_nulls()):
            count, example = self._rescued.get(file.name, (0, rescued[0]))
            self._rescued[file.name] = count + len(rescued), example


def _drained(frames: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    while frames:
        yield frames.pop(0)
