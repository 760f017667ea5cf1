"""Finding shallow clones: tables that reference another table's files."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from lakehouse_assets.delta.catalog import Catalog, catalog_above, catalog_of, name_at
from lakehouse_assets.delta.log.files import FOLDER, Log
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.state.branches import all_branches
from lakehouse_assets.delta.state.consumers import CONSUMERS
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.model.locations import absolute, is_url

CLONED_FROM = "lakehouse.clonedFrom"
"""A table property: the names of the tables whose rows it began with, separated by commas."""

_SUFFIX = ".clone"


class _Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    clone: str
    source: str
    """In a copy of the source, the record is of another table's clone."""


def clones_of(log: Log) -> list[Snapshot]:
    """The table's shallow clones: those in its catalog, and those that left a record."""
    tables = catalog.snapshots(log.store.uri) if (catalog := catalog_of(log)) else ()
    found = {it.log.store.uri: it for it in (*recorded_clones(log), *tables)}
    return [it for it in found.values() if shares_files(it, log)]


def cloned_from(snapshot: Snapshot) -> list[str]:
    return list(filter(None, snapshot.metadata.properties.get(CLONED_FROM, "").split(",")))


def record_clone(source: Log, clone: Log) -> None:
    """Leave word in the source's folder of a clone that no listing of its catalog would find."""
    record = _Record(clone=clone.store.uri, source=source.store.uri)
    path = f"{CONSUMERS}/{digest_of(clone.store.uri)}{_SUFFIX}"
    source.store.replace(path, msgspec.json.encode(record))


def recorded_clones(log: Log) -> list[Snapshot]:
    """The recorded clones that still exist, their branches, and the clones of those."""
    found: dict[str, Snapshot] = {}
    sources = [log]
    for source in sources:
        for name in (it for it in source.store.names(CONSUMERS) if it.endswith(_SUFFIX)):
            with suppress(LakehouseError, FileNotFoundError, msgspec.DecodeError):
                record = msgspec.json.decode(source.store.read(f"{CONSUMERS}/{name}"), type=_Record)
                if record.source != source.store.uri or record.clone in (*found, log.store.uri):
                    continue
                recorded = Catalog.around(log).named_or_at(record.clone)
                for place in (*_in_branches(recorded, log), recorded):
                    with suppress(LakehouseError):
                        clone = None if place.store.uri in found else find_snapshot(place)
                        if clone and cloned_from(clone):
                            found[place.store.uri] = clone
                            sources.append(place)
    return list(found.values())


def _in_branches(clone: Log, source: Log) -> list[Log]:
    """The clone in each branch of its root, innermost first. The source's root knows its own."""
    catalog, name = catalog_above(clone), name_at(clone)
    if catalog is None or name is None or catalog.contains(source):
        return []
    roots = [it.catalog for it in all_branches(catalog) if it.is_finished]
    return [Catalog.around(source).named_or_at(it.location(name)) for it in reversed(roots)]


def lenders(table: Snapshot, catalog: Catalog) -> Iterator[Log]:
    """The other tables in whose folders its data files lie."""
    places, seen = [*_foreign_folders(table)], set[str]()
    for place in places:
        if place not in seen:
            seen.add(place)
            log, above = catalog.named_or_at(place), without_scheme(place).rpartition("/")[0]
            if log.store.names(FOLDER):
                yield log
            elif above:
                places.append(place.replace("\\", "/").rpartition("/")[0])


def shares_files(table: Snapshot, log: Log) -> bool:
    """Whether `table` references data files in the folder of `log`."""
    inside = f"{without_scheme(log.store.uri)}/"
    return any(f"{without_scheme(it)}/".startswith(inside) for it in _foreign_folders(table))


def _foreign_folders(table: Snapshot) -> Iterator[str]:
    paths = (file.path for file in table.files)
    folders = {it.rpartition("/")[0] for it in paths if is_url(it) or it.startswith(("/", ".."))}
    return (absolute(table.log.store.url(it) if ".." in it else it) for it in folders)


def without_scheme(location: str) -> str:
    """The location without its URL scheme, since Spark writes s3a where we write s3."""
    return location.replace("\\", "/").rpartition("://")[2]
