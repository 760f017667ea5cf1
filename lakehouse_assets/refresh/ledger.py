"""Which landed files a bronze table has loaded."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.keyed import KeyedRows
from lakehouse_assets.delta.log import Log
from lakehouse_assets.delta.state import FORMAT, HELPER_FOLDER, Standing
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import StorageError
from lakehouse_assets.ingest.landing import LandedFile, digest, is_unchanged

_SCHEMA = {"name": pl.String, "stamp": pl.String, "digest": pl.String, "delivery": pl.Int64}
_HINTS = f"{HELPER_FOLDER}/hints.json"

Entry = tuple[str, str, str, int]


@dataclass(frozen=True)
class Ledger:
    """The latest load of each path."""

    log: Log
    parts: Sequence[Json]

    @cached_property
    def entries(self) -> pl.DataFrame:
        return self._rows.scan().collect() if self.parts else pl.DataFrame(schema=_SCHEMA)

    def unloaded(self, files: Sequence[LandedFile], hints: "Hints") -> list[LandedFile]:
        stamps = dict(
            zip(self.entries["name"].to_list(), self.entries["stamp"].to_list(), strict=True)
        )
        suspects = [file for file in files if stamps.get(file.name) != file.stamp]
        digests = self.digests(suspects)
        return [f for f in suspects if f.name not in digests or hints.digest(f) != digests[f.name]]

    def digests(self, files: Sequence[LandedFile]) -> dict[str, str]:
        """Of those files whose paths have been loaded before."""
        known = self.entries.filter(pl.col("name").is_in([file.name for file in files]))
        return dict(known.select("name", "digest").iter_rows())

    def with_entries(self, transaction: Transaction, entries: Sequence[Entry]) -> Sequence[Json]:
        rows = pl.DataFrame(entries, schema=_SCHEMA, orient="row")
        return self._rows.replacing(transaction, rows).parts

    @property
    def _rows(self) -> KeyedRows:
        return KeyedRows(self.log, ["name"], self.parts)


def deliveries(log: Log, standing: Standing) -> tuple[int, dict[str, tuple[str, int]]]:
    """The highest number ever given, and the digest and number of each load that is undone."""
    content, undone = standing.content, standing.undone.content if standing.undone else {}
    set_aside = content.get("set_aside", {}) | undone.get("set_aside", {})
    if undone:
        now, before = (Ledger(log, each.get("ledger", ())).entries for each in (content, undone))
        set_aside |= {name: (hashed, number) for name, _, hashed, number in before.rows()}
        loaded = dict(now.select("name", "delivery").iter_rows())
        set_aside = {
            name: load for name, load in set_aside.items() if load[1] > loaded.get(name, 0)
        }
    return max(content.get("delivery", 0), undone.get("delivery", 0)), set_aside


class Hints:
    """What is known of files that were not loaded, so that each is read once.

    Losing it changes no result.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._used: dict[str, str] = {}

    def digest(self, file: LandedFile) -> str:
        key = f"digest {file.stamp} {file.name}"
        if key not in self._used:
            try:
                self._used[key] = self._stored.get(key) or digest(file)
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
                _HINTS, json.dumps({"format": FORMAT, "files": self._used}).encode()
            )

    @cached_property
    def _stored(self) -> dict[str, str]:
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            stored = json.loads(self._log.store.read(_HINTS))
            if stored["format"] == FORMAT:
                return dict(stored["files"])
        return {}
