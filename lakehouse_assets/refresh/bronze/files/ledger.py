"""Which landed files a bronze table has loaded."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import polars as pl
from msgspec.structs import astuple, replace

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.operations.keyed_state import UniqueRows
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import BadFileError, StorageError
from lakehouse_assets.ingest.files.found import FoundFiles, LandedFile
from lakehouse_assets.ingest.files.landing import digest, is_unchanged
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

    def unknown(self, files: FoundFiles) -> pl.DataFrame:
        """The files whose stamp differs from the one with which their path was last loaded."""
        known = self.entries.select("name", known="stamp", put="modified")
        both = files.frame.join(known, "name", "left")
        differs = both["stamp"].ne_missing(both["known"])
        if files.bucket:
            # An object that is put again keeps its stamp, and may be another that moved here.
            differs |= (both["put"] != both["modified"]).fill_null(False)
        return both.filter(differs).drop("known", "put")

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
    """A cache of what earlier looks at the files found. Losing it is harmless."""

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

    def note(self, subject: str) -> str | None:
        """A note that an earlier look at the files left. It is saved again only by `keep`."""
        return self._stored.get(subject)

    def keep(self, subject: str, note: str) -> None:
        self._used[subject] = note

    def keep_digests(self) -> None:
        """Save the stored digests again, though none was asked for."""
        self._used |= {key: it for key, it in self._stored.items() if key.startswith("digest")}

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
