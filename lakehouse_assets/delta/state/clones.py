"""Finding shallow clones: tables, made by other engines, that reference another table's files."""

from lakehouse_assets.delta.catalog import catalog_of
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.model.locations import absolute, is_url


def clones_of(log: Log) -> list[Snapshot]:
    """The table's shallow clones in its catalog. A table opened by location has no catalog."""
    tables = catalog.snapshots(log.store.uri) if (catalog := catalog_of(log)) else ()
    return [it for it in tables if shares_files(it, log)]


def shares_files(table: Snapshot, log: Log) -> bool:
    """Whether `table` references data files in the folder of `log`."""
    paths = (file.path for file in table.files)
    folders = {it.rpartition("/")[0] for it in paths if is_url(it) or it.startswith(("/", ".."))}
    inside = f"{_without_scheme(log.store.uri)}/"
    places = (absolute(table.log.store.url(it) if it.startswith("..") else it) for it in folders)
    return any(f"{_without_scheme(place)}/".startswith(inside) for place in places)


def _without_scheme(location: str) -> str:
    """The location without its URL scheme, since Spark writes s3a where we write s3."""
    return location.replace("\\", "/").rpartition("://")[2]
