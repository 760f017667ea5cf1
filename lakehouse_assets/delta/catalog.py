"""The catalog: the one place where table names become locations, and tables are listed."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Self, cast

from lakehouse_assets.delta.log.files import FOLDER, Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.locations import BRANCHES, absolute, is_url, original_root
from lakehouse_assets.model.names import is_table_name, qualified_name
from lakehouse_assets.storage.read_only import ReadOnlyStore
from lakehouse_assets.storage.store import fetch_each, open_store
from lakehouse_assets.storage.store_protocol import Store

# An object store has no empty folders.
_SCHEMA_MARKER = "_schema.json"


@dataclass(frozen=True)
class Catalog:
    """The tables under a root, each in the folder `<schema>/<table>`."""

    root: str
    options: Mapping[str, str] | None = field(default=None, repr=False)

    @classmethod
    def around(cls, log: Log) -> Self:
        """The catalog whose root is two folders above a table."""
        return cls(_slashed(log.store.uri).rsplit("/", 2)[0], log.store.options)

    @property
    def original(self) -> "Catalog | None":
        """The catalog that this one is a branch of."""
        root = original_root(self.root)
        return None if root is None else Catalog(root, self.options)

    @property
    def is_branch(self) -> bool:
        """If so, nothing outside its root may change: no sink fires, and no source is told."""
        return self.original is not None

    def location(self, name: str) -> str:
        return "/".join([self.root, *name.split(".")])

    def named(self, name: str, uri: str | None = None, *, for_step: bool = False) -> Log:
        """A table's log, whether or not it exists. An external table's `uri` overrides its name."""
        name = qualified_name(name)
        location = self.branched(uri) if uri else self.location(name)
        return Log(name, self._opened(location, for_step=for_step))

    def named_or_at(self, name: str | os.PathLike[str]) -> Log:
        """A table by name, or by location: text with a slash in it, or a path object."""
        if isinstance(name, str) and not (is_url(name) or "/" in name or os.sep in name):
            return self.named(name)
        return Log(absolute(name), self._opened(absolute(name)))

    def branched(self, uri: str) -> str:
        """For the location of a table of the original, that of the branch's. Others stay."""
        if (original := self.original) is None:
            return uri
        root, *names = _slashed(absolute(original.branched(uri))).rsplit("/", 2)
        name = ".".join(names)
        return (
            self.location(name) if root == _slashed(original.root) and is_table_name(name) else uri
        )

    def contains(self, log: Log) -> bool:
        """Whether a table lies anywhere under the root, with symbolic links resolved."""
        root, uri = _slashed(absolute(self.root)), _slashed(log.store.uri)
        return uri.startswith(root.rstrip("/") + "/") and ".." not in uri.split("/")

    def folders(self, schema: str = "") -> list[str]:
        """The names that could be the root's schemas, or a schema's tables."""
        names = self._store().names(schema)
        return sorted(name for name in names if "." not in name and is_table_name(name))

    def tables(self, schema: str) -> list[Log]:
        """A schema's tables that have a commit or a checkpoint."""
        logs = (self.named(f"{schema}.{name}") for name in self.folders(schema))
        return [log for log in logs if log.listing().latest >= 0]

    def possible_tables(self, schema: str) -> Iterator[Log]:
        """A schema's folders that have a log folder, even a damaged one, or cannot be listed."""
        store = self._store()
        for name in self.folders(schema):
            with suppress(OSError):
                if FOLDER not in store.names(f"{schema}/{name}"):
                    continue
            yield self.named(f"{schema}.{name}")

    def snapshots(self, without: str | None = None) -> Iterator[Snapshot]:
        """The latest snapshot of each table that can be opened, but for the one at `without`."""

        def logs(schema: str) -> list[Log]:
            return [self.named(f"{schema}.{name}") for name in self.folders(schema)]

        def opened(log: Log) -> Snapshot | None:
            with suppress(LakehouseError):
                return None if log.store.uri == without else load_snapshot(log)
            return None

        store = self._store()
        found = chain.from_iterable(fetch_each(store, logs, self.folders()))
        return filter(None, fetch_each(store, opened, found))

    def create_schema(self, schema: str) -> None:
        self._store().write(f"{schema}/{_SCHEMA_MARKER}", b"{}")

    def drop_schema(self, schema: str) -> bool:
        """Remove a schema whose tables are dropped. False if other files keep its folder."""
        store = self._store()
        store.delete(f"{schema}/{_SCHEMA_MARKER}")
        store.prune(schema)
        return not store.names(schema)

    def prune(self, name: str) -> None:
        """Remove a name's folder if it is empty. Its schema stays."""
        schema, table = name.split(".")
        open_store(self.location(schema), self.options).prune(table)

    def _opened(self, location: str, *, for_step: bool = False) -> Store:
        store = open_store(location, self.options, for_step=for_step)
        if self.is_branch and not self.contains(Log("", store)):
            return cast("Store", ReadOnlyStore(store))
        return store

    def _store(self) -> Store:
        return open_store(self.root, self.options)


def catalog_of(log: Log) -> Catalog | None:
    """The catalog in which a table's name gives its location. None for one opened by location."""
    return Catalog.around(log) if log.name == name_at(log) else None


def name_at(log: Log) -> str | None:
    """The name that a table would have under a root two folders above it, if it could have one."""
    root, *names = _slashed(log.store.uri).rsplit("/", 2)
    name = ".".join(names)
    return name if len(names) == 2 and is_table_name(name) and not root.endswith("/") else None


def catalog_above(log: Log) -> Catalog | None:
    """As `catalog_of`, but also for a table opened by location, if it has branches beside it."""
    if (catalog := catalog_of(log)) or name_at(log) is None:
        return catalog
    catalog = Catalog.around(log)
    with suppress(PermissionError):  # The credentials for a table need not reach above it.
        if catalog.is_branch or open_store(catalog.root, catalog.options).names(BRANCHES):
            return catalog
    return None


def sibling(log: Log, suffix: str) -> Log:
    """The table whose name and folder are this one's plus a suffix, such as its quarantine."""
    return Log(log.name + suffix, open_store(log.store.uri + suffix, log.store.options))


def _slashed(location: str) -> str:
    return location.replace("\\", "/")
