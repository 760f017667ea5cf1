"""The read-only routes of the live explorer, for one table or for all under a root."""

import json
from collections.abc import Callable, Hashable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from threading import Lock
from typing import Any, TypeVar, cast

import xxhash
from cachetools import LRUCache

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import FOLDER, Log
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.state.consumers import CONSUMERS
from lakehouse_assets.errors import DeclarationError, LakehouseError
from lakehouse_assets.explorer.document import document
from lakehouse_assets.explorer.finding import all_tables, one_table
from lakehouse_assets.explorer.serve import parts
from lakehouse_assets.explorer.serve.server import Route, Routes
from lakehouse_assets.explorer.table.faults import or_fault
from lakehouse_assets.explorer.table.pinned import PinnedLog
from lakehouse_assets.explorer.table.replay import replay
from lakehouse_assets.explorer.table.summary import describe_upkeep
from lakehouse_assets.explorer.text import log_text, without
from lakehouse_assets.explorer.trace.effects import effects
from lakehouse_assets.explorer.trace.history import key_history
from lakehouse_assets.explorer.trace.keys import Key
from lakehouse_assets.explorer.trace.moves import consumers_below
from lakehouse_assets.model.locations import absolute, is_url
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.redaction import storage_secrets
from lakehouse_assets.storage.store import fetch_each

T = TypeVar("T")

_ANSWERS_KEPT = 8
_MOST_VACUUMED_FILES = 100_000
# A vacuum makes no commit, and only listing every partition would always notice one.
_READ_AGAIN_AFTER = timedelta(minutes=1)


class Site:
    """`extra` is added to the page's data."""

    def __init__(
        self, catalog: Catalog, table: str | None = None, *, extra: Json | None = None
    ) -> None:
        self._catalog, self._extra = catalog, extra or {}
        self._secrets = storage_secrets(catalog.options)
        self._kept: LRUCache[tuple[str, str, Hashable], Any] = LRUCache(_ANSWERS_KEPT)
        self._lock = Lock()
        try:
            with explained(table or catalog.root):
                self._only = None if table is None else one_table(catalog, table)
                self._logs()
        except LakehouseError as error:
            raise type(error)(without(self._secrets, log_text(str(error), 2_000))) from None

    @property
    def routes(self) -> Routes:
        of_table: dict[str, Callable[[PinnedLog, Json], Json]] = {
            "tile": lambda log, _: parts.tile(log),
            "table": lambda log, asked: parts.timeline(log, _whole(asked, "version")),
            "rows": lambda log, asked: parts.rows(log, *_place(asked)),
            "changes": lambda log, asked: parts.changes(log, *_place(asked)),
            "log": lambda log, asked: parts.actions(log, *_place(asked)),
            "files": lambda log, asked: parts.files(log, _place(asked)[0], asked.get("column")),
            "upkeep": self._upkeep,
            "history": self._history,
            "effects": lambda log, asked: effects(log, _key(asked), _versions(asked)),
        }
        routes: dict[tuple[str, str], Route] = {
            ("GET", f"/api/{name}"): partial(self._part, read) for name, read in of_table.items()
        }
        return routes | {("GET", "/"): self._page, ("GET", "/api/tables"): self._tables}

    def _page(self, _: Json) -> str:
        uri = self._only.store.uri if self._only else absolute(self._catalog.root)
        data = {"isLive": True, "pollMs": 5_000 if is_url(uri) else 1_000}
        root = {} if self._only else {"root": log_text(uri)}
        return document(data | self._masked(root | self._tables({})) | self._extra)

    def _tables(self, _: Json) -> Json:
        def listed(log: Log) -> Json:
            named = {"name": log_text(log.name), "location": log_text(log.store.uri)}
            return self._masked(named) | {"stamp": self._stamp(log)}

        logs = self._logs()
        tables = list(fetch_each(logs[0].store, listed, logs)) if logs else []
        # What a key's change moved is renewed by this, so a lone table's consumers count too.
        later = [self._stamp(it) for it in consumers_below(self._only)] if self._only else []
        return {
            "tables": tables,
            "stamp": xxhash.xxh3_64_hexdigest(ascii([tables, later]).encode()),
        }

    def _logs(self) -> list[Log]:
        return [self._only] if self._only else all_tables(self._catalog)

    def _part(self, read: Callable[[PinnedLog, Json], Json], asked: Json) -> Json:
        # Only by name, so that no request reaches a path outside the root.
        log = self._only or self._catalog.named(asked.get("table", ""))
        return self._masked(or_fault(log.name, lambda: read(PinnedLog(log.name, log.store), asked)))

    def _upkeep(self, log: PinnedLog, _: Json) -> Json:
        def read() -> Json:
            past = replay(log)
            return parts.reach(past) | describe_upkeep(past, _MOST_VACUUMED_FILES)

        return self._remembered(log, "upkeep", read)

    def _history(self, log: PinnedLog, asked: Json) -> Json:
        key = _key(asked)
        history = self._remembered(log, key, partial(key_history, log, key))
        return history.page(_whole(asked, "offset") or 0)

    def _remembered(self, log: Log, question: Hashable, answer: Callable[[], T]) -> T:
        """An answer that takes the whole log, kept while the table stays as it is."""
        key = log.store.uri, self._stamp(log), question
        with self._lock:
            if key in self._kept:
                return cast(T, self._kept[key])
        found = answer()
        with self._lock:
            self._kept[key] = found
        return found

    def _stamp(self, log: Log) -> str:
        """Text that changes when the table does. Answers about an earlier state are dropped."""
        store, seen = log.store, list[object]()
        with suppress(OSError, LakehouseError):  # Reading the table meets it again, and says so.
            entries = sorted(store.tags(FOLDER).items())
            seen += [entries, len(store.names("")), sorted(store.names(CONSUMERS))]
            commits = [it for it, _ in entries if it.endswith(".json") and it[:-5].isdecimal()]
            seen += [log.stamp(int(name[:-5])) for name in commits[-1:]]
        seen.append(timedelta(milliseconds=clock.now_ms()) // _READ_AGAIN_AFTER)
        stamp = xxhash.xxh3_64_hexdigest(ascii(seen).encode())
        with self._lock:
            for key in [it for it in self._kept if it[0] == store.uri and it[1] != stamp]:
                del self._kept[key]
        return stamp

    def _masked(self, data: Json) -> Json:
        return dict(without(self._secrets, data)) if self._secrets else data


def _whole(asked: Json, name: str) -> int | None:
    if (text := asked.get(name)) is None:
        return None
    if not (text.isdecimal() and len(text) < 19):
        raise DeclarationError(f"{name} is a whole number, not {text!r}.")
    return int(text)


def _place(asked: Json) -> tuple[int, int]:
    """The version, and the offset of a page of it."""
    if (version := _whole(asked, "version")) is None:
        raise DeclarationError("Give a version.")
    return version, _whole(asked, "offset") or 0


def _versions(asked: Json) -> list[int]:
    """Those of `version`, with commas between them."""
    return [_place({"version": it})[0] for it in asked.get("version", "").split(",")]


def _key(asked: Json) -> Key:
    with suppress(ValueError, TypeError, KeyError):
        key = tuple((name, text) for name, text in json.loads(asked["key"]))
        if key and all(isinstance(it, str) for pair in key for it in pair):
            return key
    raise DeclarationError('key is JSON with each column and its text, as in [["id", "7"]].')
