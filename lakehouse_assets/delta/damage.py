"""Naming the data file that made a read fail.

Polars' errors name no table, and shorten a file's path or leave it out. So each read notes its
files, and after a failure that looks like a file's they are tried one by one.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.errors import StorageError
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.storage.store import fetch_each

FilesRead = dict[tuple[str, str], tuple[Log, DataFile]]

_MISSING = re.compile(r"No such file|cannot find the (file|path)|Object at location .* not found")
_DAMAGED = re.compile(r"\bparquet: |Parquet (file|magic)|thrift|[Ss]nappy:|[Cc]orrupt|decompress")

_files_read: ContextVar[FilesRead | None] = ContextVar("files_read", default=None)


def files_read(log: Log, files: Iterable[DataFile]) -> FilesRead:
    return {(log.store.uri, file.path): (log, file) for file in files}


def note_read(log: Log, files: Iterable[DataFile]) -> None:
    if (noted := _files_read.get()) is not None:
        noted.update(files_read(log, files))


@contextmanager
def noting_reads() -> Iterator[FilesRead]:
    """Collect the data files that are read inside the block, also for any enclosing block."""
    outer = _files_read.get()
    token = _files_read.set(noted := {} if outer is None else outer)
    try:
        yield noted
    finally:
        _files_read.reset(token)


@contextmanager
def naming_bad_files(read: FilesRead) -> Iterator[None]:
    """An error that one of these files caused becomes a `StorageError`. Any other is left alone."""
    try:
        yield
    except (Exception, pl.exceptions.PanicException) as error:
        if not isinstance(error, StorageError) and (named := _fault(read, str(error))):
            raise named from error
        raise


def _missing(log: Log, file: DataFile) -> StorageError:
    return StorageError(
        f"{log.name}: the data file {file.path} is missing. If a vacuum ran meanwhile, try again. "
        "Otherwise restore it from a backup, or give up its rows with delta-rs' "
        "DeltaTable.repair()."
    )


def damaged(log: Log, file: DataFile, error: BaseException) -> StorageError:
    return StorageError(
        f"{log.name}: the data file {file.path} is damaged ({foreign(error)}). Restore it from a "
        "backup, or delete it and give up its rows with delta-rs' DeltaTable.repair()."
    )


def _fault(read: FilesRead, message: str) -> StorageError | None:
    suspects = list(read.values())
    trial = _absence if _MISSING.search(message) else _damage if _DAMAGED.search(message) else None
    if trial is None or not suspects:
        return None
    faults = fetch_each(suspects[0][0].store, lambda it: trial(*it), suspects)
    return next(filter(None, faults), None)


def _absence(log: Log, file: DataFile) -> StorageError | None:
    return None if log.store.can_read(file.path) else _missing(log, file)


def _damage(log: Log, file: DataFile) -> StorageError | None:
    try:
        for _ in log.store.scan_parquet([file.path]).collect_batches():
            pass
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        return damaged(log, file, error) if _DAMAGED.search(str(error)) else None
    return None
