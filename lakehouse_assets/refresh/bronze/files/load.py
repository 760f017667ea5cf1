"""Staging landed files, and their ledger entries, for one commit of a bronze table."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.errors import BadFileError, DataError, StorageError
from lakehouse_assets.ingest.files.found import LandedFile
from lakehouse_assets.ingest.files.landing import (
    content,
    digest,
    is_unchanged,
    stand_in,
)
from lakehouse_assets.ingest.files.read import read_file
from lakehouse_assets.ingest.formats.detection import ending_of
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery, DeliveryLog
from lakehouse_assets.refresh.bronze.files.folder_columns import WithheldColumns
from lakehouse_assets.refresh.bronze.files.growth import ends_a_line, growth_of
from lakehouse_assets.refresh.bronze.files.ledger import Ledger, moved_to
from lakehouse_assets.refresh.bronze.files.mending import HalfRowsError, rewritten_halfway
from lakehouse_assets.refresh.bronze.files.survey import Task, last_row
from lakehouse_assets.refresh.bronze.files.undone_loads import UndoneLoads
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.bronze.staging import Staging, misfit
from lakehouse_assets.state.sources import FilesCursor, LedgerEntry


class LeftOutError(Exception):
    """A file is not loaded this time."""

    def __init__(self, warning: str, *, is_staged: bool, is_bad: bool = False) -> None:
        self.warning, self.is_staged, self.is_bad = warning, is_staged, is_bad


class Load:
    """The files of one commit. `found` and `beside` are recorded in each `Delivery`."""

    def __init__(
        self, source: FileOptions, staging: Staging, found: int, beside: Mapping[str, int]
    ) -> None:
        self._source, self._staging, self._target = source, staging, staging.target
        self._found, self._beside = found, beside
        self._withheld = WithheldColumns(staging.target, source)
        self._log = DeliveryLog(
            self._target.log, self._target.standing.content.cursor_as(FilesCursor)
        )
        self._is_staged = False
        self._not_data: list[str] = []
        self.entries: dict[str, LedgerEntry] = {}
        self.deliveries: dict[int, Delivery] = {}

    def add(self, task: Task, on_rows: Callable[[int], None], *, is_mended: bool) -> None:
        """Stage a file. Raises `HalfRowsError` if rows must be deleted, unless `is_mended`."""
        name, file, entry = self._target.name, task.file, None
        self._is_staged, self._not_data = False, []
        try:
            with ExitStack() as stack:
                if task.base:
                    entry = self._add_growth(stack, task, task.base, on_rows, is_mended=is_mended)
                else:
                    entry = self._add_whole(stack, task, on_rows)
        except (DataError, StorageError) as error:
            if is_unchanged(file):
                if isinstance(error, StorageError):
                    raise
                is_unread = isinstance(error, BadFileError)
                cause = str(error) if is_unread else f"{file.name}: {misfit(name, error)}"
                if not self._source.skip_bad_files:
                    raise BadFileError(f"{name}: {cause}") from error
                raise LeftOutError(
                    f"{name}: skipped {cause}", is_staged=self._is_staged, is_bad=True
                ) from error
        if entry is None:
            warning = f"{name}: {file.name} changed while it was read; the next refresh loads it."
            raise LeftOutError(warning, is_staged=self._is_staged)
        self.entries[file.name] = entry
        self._staging.tally = self._staging.tally.leaving_out(file.name, self._not_data)
        if entry.delivery == task.delivery:
            beside = self._beside[file.name.rpartition("/")[0]]
            place = (file.name, file.modified, entry.first, self._found, beside)
            self.deliveries[task.delivery] = Delivery(
                task.delivery, *place, entry.size, entry.digest
            )

    def commit(
        self,
        reason: str,
        corrected: Sequence[LedgerEntry],
        vacated: Collection[str],
        markers: Collection[str],
        seen: str | None,
    ) -> bool:
        """Give False if there is no table yet, and no row. `seen` is the new `markers_seen`."""
        if self._staging.is_empty and self._target.snapshot is None:
            return False
        transaction = self._staging.transaction
        entries = ({it.name: it for it in corrected} | self.entries).values()
        ledger = Ledger(self._target.log, self._log.cursor.ledger)
        parts = ledger.with_entries(transaction, entries, vacated)
        undone = UndoneLoads.of(self._target).without(self.entries.values())
        cursor = self._log.extended(transaction, [*self.deliveries.values()], markers)
        cursor = replace(
            cursor, ledger=parts, undone=undone.loads, order=self._source.order, markers_seen=seen
        )
        retracted = RetractedLoads(self._target.log, self._target.standing).stage(transaction)
        self._staging.commit(replace(cursor, retracted=retracted), undone.last, reason)
        return True

    def _add_whole(
        self, stack: ExitStack, task: Task, on_rows: Callable[[int], None]
    ) -> LedgerEntry | None:
        file = local = task.file
        if file.bucket or task.upto:
            local = stack.enter_context(stand_in(file, self._start(task)))
        hashed = digest(local)
        chunks = self._read(self._source, local, partial(self._notice, task.delivery))
        # Most files are one chunk, and can then be left out with nothing to undo.
        ahead = list(islice(chunks, 2))
        if len(ahead) < 2 and not is_unchanged(file):
            return None
        if len(ahead) == 1 and ahead[0].is_empty() and self._may_end_in_header(local):
            ahead.clear()  # The table could never lose a column with half a name.
        rows = self._stage(chain(_drained(ahead), chunks), task, on_rows)
        entry = LedgerEntry(file.name, "", hashed, task.delivery, task.delivery, rows=rows)
        if (old := task.replaced) and old.rows != 0 and file.size < (old.size or 0):
            entry = replace(entry, former=old.as_former)
        elif old and old.former and old.size == 0:
            entry = replace(entry, former=old.former)
        return _placed(entry, file, local) if is_unchanged(file) else None

    def _add_growth(
        self,
        stack: ExitStack,
        task: Task,
        base: LedgerEntry,
        on_rows: Callable[[int], None],
        *,
        is_mended: bool,
    ) -> LedgerEntry | None:
        file = task.file
        if (local := self._steady_copy(stack, task, base)) is None:
            return None
        loaded = self._rows_of(base)
        growth = growth_of(stack, self._source, self._read, local, base, loaded)
        if former := rewritten_halfway(self._log, local, base, is_cut=growth.is_cut):
            raise HalfRowsError(task, base.first, 0, former)
        if growth.is_cut and not is_mended:
            # The count goes on record, since the table will no longer show it.
            counted = replace(base, rows=growth.loaded)
            raise HalfRowsError(task, base.first, growth.kept, counted)
        notice = partial(self._notice, task.delivery)
        chunks = growth.new_rows(self._read(self._source, growth.file, notice))
        added = self._stage(chunks, task, on_rows)
        entry = replace(base, digest=digest(local), rows=growth.kept + added)
        if local.size >= ((base.replaced and base.replaced.size) or 0):
            entry = replace(entry, former=None)
        return _placed(replace(entry, delivery=task.delivery) if added else entry, file, local)

    def _rows_of(self, base: LedgerEntry) -> int | None:
        """How many rows were loaded of a file. Unknown for an unfinished copy with no count."""
        if base.rows is not None:
            return base.rows
        digests = {
            it.digest for it in self._log.of_file(base.first) if it.delivery == base.delivery
        }
        return last_row(self._target, base.delivery) if digests <= {None, base.digest} else None

    def _steady_copy(self, stack: ExitStack, task: Task, base: LedgerEntry) -> LandedFile | None:
        """Copy the file, or only its whole lines if it is being appended to, as a busy log is."""
        file = task.file
        copy = stack.enter_context(stand_in(file, self._start(task)))
        if is_unchanged(file):
            return copy
        if file.bucket or task.upto or digest(copy, base.size) != base.digest:
            return None
        end = at = 0
        for block in content(copy):
            end, at = at + found if (found := block.rfind(b"\n") + 1) else end, at + len(block)
        if end <= (base.size or 0):
            return None
        return stack.enter_context(stand_in(file, content(copy, end)))

    def _start(self, task: Task) -> Iterator[bytes]:
        """The bytes of the file that the task loads."""
        if task.upto is None:
            return content(task.file, task.file.size)
        is_unpacked = digest(task.file, task.upto.size) != task.upto.digest
        return content(task.file, task.upto.size, unpacked=is_unpacked)

    def _may_end_in_header(self, file: LandedFile) -> bool:
        kind = self._source.format or ending_of(file.name)[1:]
        return kind in ("csv", "tsv", "psv", "tab", "txt", "dms") and not ends_a_line(file)

    def _notice(self, delivery: int, kind: str, chunk: Chunk) -> None:
        self._not_data += chunk.left_out
        self._staging.notice(delivery, kind, chunk)

    def _read(
        self,
        source: FileOptions,
        file: LandedFile,
        notice: Callable[[str, Chunk], None] | None = None,
    ) -> Iterator[pl.DataFrame]:
        known, withheld = self._staging.columns, self._withheld.of(file)
        as_sent, twins = self._staging.events.as_sent, self._staging.twins
        return read_file(source, file, known, notice, withheld, as_sent, twins)

    def _stage(
        self, chunks: Iterator[pl.DataFrame], task: Task, on_rows: Callable[[int], None]
    ) -> int:
        count = 0
        for rows in chunks:
            self._is_staged, count = True, count + rows.height
            self._staging.insert(rows.with_columns(_file=pl.lit(task.file.name)), task.delivery)
            on_rows(rows.height)
        return count


def _placed(entry: LedgerEntry, file: LandedFile, loaded: LandedFile) -> LedgerEntry:
    entry = moved_to(entry, file)
    return entry if loaded.size == file.size else replace(entry, stamp="", size=loaded.size)


def _drained(frames: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    while frames:
        yield frames.pop(0)
