"""A bronze table's step: load the files that it has not loaded, each exactly once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice

import polars as pl

from lakehouse_assets.algebra.query import digests_for
from lakehouse_assets.delta import clock
from lakehouse_assets.delta.state import StateDraft
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import BadFileError, DataError, DeclarationError, StorageError
from lakehouse_assets.ingest.files import read_file
from lakehouse_assets.ingest.landing import LandedFile, digest, find_files, is_unchanged
from lakehouse_assets.refresh.cursors import Input
from lakehouse_assets.refresh.decisions import Decision
from lakehouse_assets.refresh.ledger import Entry, Hints, Ledger, deliveries
from lakehouse_assets.refresh.step import Done, committed
from lakehouse_assets.refresh.target import Target

_ADDED = ("_file", "_delivery", "_row", "_ingested_at", "_rescued")
_FILES_A_COMMIT = 2000
_BYTES_A_COMMIT = 2 << 30


class _LeftOutError(Exception):
    """A file is not loaded this time."""

    def __init__(self, warning: str, *, is_staged: bool) -> None:
        self.warning, self.is_staged = warning, is_staged


class BronzeStep:
    def __init__(self, target: Target, landing: str, options: Mapping[str, str] | None) -> None:
        assert target.dataset.source is not None
        self._target, self._source = target, target.dataset.source
        stored, snapshot = target.standing.content, target.snapshot
        if snapshot and snapshot.files and stored.get("kind") != "bronze":
            raise DeclarationError(
                f"{target.name}: a table lies there that was not loaded as bronze. "
                "Move it away, or give this dataset another name."
            )
        if target.has_other_partitioning:
            raise DeclarationError(
                f"{target.name}: partition_by cannot change on a bronze table. Change it back, "
                "or give this dataset another name."
            )
        files = find_files(self._source, landing, options)
        self._hints = Hints(target.log)
        ledger = Ledger(target.log, stored.get("ledger", ()))
        self._pending = ledger.unloaded(files, self._hints)
        self._rewritten = ledger.digests(self._pending)
        if self._pending:
            self.decision = Decision("incremental", self._count(self._pending))
        elif snapshot is None:
            awaited = f"Waiting for files that match {self._source.pattern} in the landing folder."
            self.decision = Decision("skip", awaited)
        else:
            self.decision = Decision("skip", "No file is new.")
        self.inputs: Sequence[Input] = ()
        self.operators: tuple[str, ...] = ()
        self.warnings: list[str] = []
        self.follows_changes = True
        declared = digests_for(read_file).of_value(vars(self._source)) if self._pending else None
        self.work: object = declared, [(file.name, file.stamp) for file in self._pending]

    def remember_digests(self) -> None:
        if self._target.snapshot is not None:
            self._hints.save()

    def carry_out(self) -> Done:
        target, rows = self._target, 0
        loaded: list[LandedFile] = []
        queue = self._numbered()
        while queue:
            batch = list(_one_commit(queue))
            with ExitStack() as cleanup:
                load = _Load(target, cleanup)
                if (spoiler := self._stage(load, batch)) is not None:
                    queue.remove(spoiler)
                    continue
                queue = queue[len(batch) :]
                files = [file for file, _ in batch if file.name in load.entries]
                if (done := load.commit(self._count(files))) is not None:
                    target = replace(target, snapshot=done.snapshot)
                    loaded, rows = loaded + files, rows + done.rows_added
        self.remember_digests()
        nothing = Decision("skip", "No new file has rows that can be loaded yet.")
        decision = Decision("incremental", self._count(loaded)) if loaded else nothing
        return Done(decision, target.snapshot, rows)

    def _count(self, files: Sequence[LandedFile]) -> str:
        names = " to ".join(dict.fromkeys(file.name for file in [*files[:1], *files[-1:]]))
        again = sum(file.name in self._rewritten for file in files)
        note = f" {again:,} of them replaced a file whose earlier rows stay." if again else ""
        return f"{len(files):,} new file{'s' * (len(files) != 1)}: {names}.{note}"

    def _stage(
        self, load: "_Load", batch: Sequence[tuple[LandedFile, int]]
    ) -> tuple[LandedFile, int] | None:
        """Gives the file, if any, that was left out after some of its rows had been staged."""
        for file, delivery in batch:
            try:
                load.add(file, delivery)
            except _LeftOutError as left_out:
                if left_out.warning not in self.warnings:
                    self.warnings.append(left_out.warning)
                if left_out.is_staged:
                    return file, delivery
        return None

    def _numbered(self) -> list[tuple[LandedFile, int]]:
        """A file that a restore took out keeps its number, so that consumers know it again."""
        last, set_aside = deliveries(self._target.log, self._target.standing)
        numbered = []
        for file in self._pending:
            hashed, number = set_aside.get(file.name, (None, 0))
            if hashed is None or hashed != self._hints.digest(file):
                number = last = last + 1
            numbered.append((file, number))
        return sorted(numbered, key=lambda pair: pair[1])


class _Load:
    """Files on their way into one commit."""

    def __init__(self, target: Target, cleanup: ExitStack) -> None:
        self._target, self._cleanup = target, cleanup
        self._time = pl.lit(clock.to_datetime(clock.now_ms()), pl.Datetime("us", "UTC"))
        self._transaction: Transaction | None = None
        self.entries: dict[str, Entry] = {}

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
                cause = cause if isinstance(error, BadFileError) else f"{file.name}: {cause}"
                if not source.skip_bad_files:
                    raise BadFileError(f"{name}: {cause}") from error
                raise _LeftOutError(f"{name}: skipped {cause}", is_staged=is_staged) from error
        if not is_unchanged(file):
            warning = f"{name}: {file.name} changed while it was read; the next refresh loads it."
            raise _LeftOutError(warning, is_staged=is_staged)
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


def _drained(frames: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    while frames:
        yield frames.pop(0)


def _one_commit(queue: Sequence[tuple[LandedFile, int]]) -> Iterator[tuple[LandedFile, int]]:
    size = 0
    for file, delivery in queue[:_FILES_A_COMMIT]:
        if size >= _BYTES_A_COMMIT:
            return
        size += file.size
        yield file, delivery
