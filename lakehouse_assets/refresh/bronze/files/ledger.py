"""Which landed files a bronze table has loaded."""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import polars as pl
from msgspec.structs import astuple, replace

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.operations.keyed_state import UniqueRows
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import BadFileError, StorageError
from lakehouse_assets.ingest.files.landing import LandedFile, digest, is_unchanged
from lakehouse_assets.state.records import STATE_FOLDER, Parts
from lakehouse_assets.state.sources import LedgerEntry

_SCHEMA = {
    "name": pl.String(),
    "stamp": pl.String(),
    "digest": pl.String(),
    "delivery": pl.Int64(),
    "first": pl.Int64(),
    "size": pl.Int64(),
    "modified": pl.Int64(),
    "inode": pl.Int64(),
    "rows": pl.Int64(),
    "is_gone": pl.Boolean(),
    "former": pl.String(),
}
_HINTS = f"{STATE_FOLDER}/hints.json"
_HINTS_FORMAT = 1


def moved_to(entry: LedgerEntry, file: LandedFile) -> LedgerEntry:
    """The entry for the same bytes in this file."""
    found = replace(entry, name=file.name, stamp=file.stamp, size=file.size, is_gone=False)
    return replace(found, modified=file.modified, inode=file.inode)


def as_start_of(entry: LedgerEntry, file: LandedFile) -> LedgerEntry:
    """The entry for this file, which starts with the same bytes."""
    return replace(entry, name=file.name, stamp="", inode=file.inode, is_gone=False)


@dataclass(frozen=True)
class Ledger:
    """The latest load of each path."""

    log: Log
    parts: Parts

    @cached_property
    def entries(self) -> pl.DataFrame:
        return self._rows.read()

    def unknown(self, files: Sequence[LandedFile]) -> list[LandedFile]:
        """The files whose stamp differs from the one with which their path was last loaded."""
        names = self.entries["name"].to_list()
        known = dict(zip(names, self.entries["stamp"].to_list(), strict=True))
        if files and files[0].bucket:
            # An object that is put again keeps its stamp, and may be another that moved here.
            put = dict(zip(names, self.entries["modified"].to_list(), strict=True))
            known |= {it.name: None for it in files if put.get(it.name) not in (None, it.modified)}
        return [file for file in files if known.get(file.name) != file.stamp]

    def read(self, where: pl.Expr | None = None) -> list[LedgerEntry]:
        """The matching entries, in the order of their deliveries."""
        rows = self._filled if where is None else self._filled.filter(where)
        return [LedgerEntry(*row) for row in rows.iter_rows()]

    def with_entries(
        self,
        transaction: Transaction,
        entries: Iterable[LedgerEntry],
        without: Collection[str] = (),
    ) -> Parts:
        rows = pl.DataFrame([*map(astuple, entries)], schema=_SCHEMA, orient="row")
        gone = pl.DataFrame({"name": list(without)}) if without else None
        return self._rows.replacing(transaction, rows, gone).parts

    @cached_property
    def _filled(self) -> pl.DataFrame:
        """The sorted entries, with what older ones lack taken from their stamps."""
        rows = self.entries.sort("delivery")
        if not any(rows[name].has_nulls() for name in ("first", "size", "modified", "is_gone")):
            return rows
        stamped = pl.col("stamp").str.extract_groups(r"^([0-9]+):(-?[0-9]+):-?[0-9]+$")
        size, modified = (stamped.struct[at].cast(pl.Int64, strict=False) for at in (0, 1))
        filled = {"first": pl.col("delivery"), "size": size, "modified": modified, "is_gone": False}
        return rows.with_columns(pl.col(name).fill_null(it) for name, it in filled.items())

    @property
    def _rows(self) -> UniqueRows:
        return UniqueRows(self.log, ["name"], self.parts, _SCHEMA)


class Hints:
    """A cache of the digests and errors of files that were not loaded. Losing it is harmless."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._used: dict[str, str] = {}

    def digest(self, file: LandedFile, size: int | None = None, *, unpacked: bool = False) -> str:
        """Hash the file's bytes, or the first `size` of them, as they are or `unpacked`."""
        size = None if size == file.size and not unpacked else size
        part = "" if size is None else f"{'-unpacked' * unpacked}-{size}"
        key = f"digest{part} {file.stamp} {file.name}"
        if key not in self._used:
            try:
                self._used[key] = self._stored.get(key) or digest(file, size, unpacked=unpacked)
            except BadFileError:
                return ""  # It does not unpack, which the load reports.
            except StorageError:
                if is_unchanged(file):
                    raise  # Taken for new, it would be loaded twice if the next read succeeded.
                return ""  # It has only just gone or changed, so the load leaves it out.
        return self._used[key]

    def fault(self, file: LandedFile, source: str, found: str | None = None) -> str | None:
        """Why a file was skipped under this declaration of its source. `found` records it."""
        key = f"skipped {source} {file.stamp} {file.name}"
        if fault := found or self._stored.get(key):
            self._used[key] = fault
        return fault

    def save(self) -> None:
        # Also when none is left: a fault may quote a file that was deleted to erase its rows.
        if self._used != self._stored:
            self._log.store.write(
                _HINTS, json.dumps({"format": _HINTS_FORMAT, "files": self._used}).encode()
            )

    @cached_property
    def _stored(self) -> dict[str, str]:
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            stored = json.loads(self._log.store.read(_HINTS))
            if stored["format"] == _HINTS_FORMAT:
                return dict(stored["files"])
        return {}
