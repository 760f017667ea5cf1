"""Finding shallow clones: tables that reference another table's files."""

from contextlib import suppress

import msgspec

from lakehouse_assets.delta.catalog import Catalog, catalog_of
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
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
    """The recorded clones that still exist, and the clones of those."""
    found: dict[str, Snapshot] = {}
    sources = [log]
    for source in sources:
        for name in (it for it in source.store.names(CONSUMERS) if it.endswith(_SUFFIX)):
            with suppress(LakehouseError, FileNotFoundError, msgspec.DecodeError):
                record = msgspec.json.decode(source.store.read(f"{CONSUMERS}/{name}"), type=_Record)
                if record.source != source.store.uri or record.clone in (*found, log.store.uri):
                    continue
                clone = find_snapshot(Catalog.around(log).named_or_at(record.clone))
                if clone and cloned_from(clone):
                    found[record.clone] = clone
                    sources.append(clone.log)
    return list(found.values())


def shares_files(table: Snapshot, log: Log) -> bool:
    """Whether `table` references data files in the folder of `log`."""
    paths = (file.path for file in table.files)
    folders = {it.rpartition("/")[0] for it in paths if is_url(it) or it.startswith(("/", ".."))}
    inside = f"{without_scheme(log.store.uri)}/"
    places = (absolute(table.log.store.url(it) if ".." in it else it) for it in folders)
    return any(f"{without_scheme(place)}/".startswith(inside) for place in places)


def without_scheme(location: str) -> str:
    """The location without its URL scheme, since Spark writes s3a where we write s3."""
    return location.replace("\\", "/").rpartition("://")[2]
