"""Landed files on their way into one commit of a bronze table."""

from collections.abc import Callable, Iterator
from itertools import chain, islice

import polars as pl

from lakehouse_assets.errors import BadFileError, DataError, StorageError
from lakehouse_assets.ingest.files import read_file
from lakehouse_assets.ingest.landing import LandedFile, digest, is_unchanged
from lakehouse_assets.model.sources import Files
from lakehouse_assets.refresh.ledger import Entry, Ledger, deliveries
from lakehouse_assets.refresh.staging import Staging, misfit
from lakehouse_assets.refresh.step import Done


class LeftOutError(Exception):
    """A file is not loaded this time."""

    def __init__(self, warning: str, *, is_staged: bool, is_bad: bool = False) -> None:
        self.warning, self.is_staged, self.is_bad = warning, is_staged, is_bad


class Load:
    def __init__(self, source: Files, staging: Staging) -> None:
        self._source, self._staging, self._target = source, staging, staging.target
        self.entries: dict[str, Entry] = {}

    def add(self, file: LandedFile, delivery: int, on_rows: Callable[[int], None]) -> None:
        name, source, is_staged = self._target.name, self._source, False
        try:
            hashed = digest(file)
            chunks = read_file(source, file, self._staging.columns)
            # Most files are one chunk, and can then be left out with nothing to undo.
            ahead = list(islice(chunks, 2))
            if len(ahead) > 1 or is_unchanged(file):
                for rows in chain(_drained(ahead), chunks):
                    is_staged = True
                    self._staging.insert(rows.with_columns(_file=pl.lit(file.name)), delivery)
                    on_rows(rows.height)
        except (DataError, StorageError) as error:
            if is_unchanged(file):
                if isinstance(error, StorageError):
                    raise
                is_unread = isinstance(error, BadFileError)
                cause = str(error) if is_unread else f"{file.name}: {misfit(name, error)}"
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
        if not self.entries or (self._staging.is_empty and target.snapshot is None):
            return None
        entries = list(self.entries.values())
        ledger = Ledger(target.log, target.standing.content.get("ledger", ()))
        last, set_aside = deliveries(target.log, target.standing)
        content = {
            "delivery": max(last, *(entry[-1] for entry in entries)),
            "ledger": ledger.with_entries(self._staging.transaction, entries),
            "set_aside": {k: v for k, v in set_aside.items() if k not in self.entries},
        }
        return self._staging.commit(content, reason)


def _drained(frames: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    while frames:
        yield frames.pop(0)
