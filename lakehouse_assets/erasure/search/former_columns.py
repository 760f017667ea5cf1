"""Columns and inputs that a table no longer has, and whose values its files or its past hold."""

from collections.abc import Iterator, Sequence, Set

import pyarrow as pa

from lakehouse_assets.delta.footers import read_footers
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import nested_fields, physical_name
from lakehouse_assets.delta.transaction.rearranging import rearrange
from lakehouse_assets.delta.transaction.rewriting import Batch
from lakehouse_assets.delta.vacuum.retained_files import Past


def may_have_had(snapshot: Snapshot, columns: Set[str]) -> bool:
    """Whether it lacks these columns only since a reset or a DROP COLUMN."""
    if columns <= set(snapshot.metadata.schema):
        return False
    past = Past(snapshot)
    actions = (it for commit in past.commits for it in commit.of_kind("metaData"))
    oldest = load_snapshot(snapshot.log, past.listing.oldest_snapshot).metadata
    earlier = [oldest, *(Metadata(snapshot.name, action) for action in actions)]
    # The files do not say what a dropped column was called.
    return any(columns <= set(it.schema) for it in earlier) or bool(_with_dropped(snapshot))


def ever_read(snapshot: Snapshot) -> set[str]:
    """Its inputs, and those that it had before."""
    return {name for state in Past(snapshot).states or () for name in state.ever_read}


def purge_dropped(log: Log) -> None:
    """Rewrite the files that hold a dropped column, where no condition can find a value."""

    def plan(snapshot: Snapshot) -> list[Batch]:
        return [Batch([file], None) for file in _with_dropped(snapshot)]

    rearrange(log, plan, "REORG", {"applyPurge": "true"})


def _with_dropped(snapshot: Snapshot) -> Sequence[DataFile]:
    if snapshot.metadata.mapping == "none":
        return []
    known = {physical_name(it, mapped=True) for it in nested_fields(snapshot.metadata.struct)}
    footers = read_footers(snapshot.log, snapshot.files)
    return [
        file for file, it in footers.items() if not known.issuperset(_names(pa.struct(it.arrow)))
    ]


def _names(kind: pa.DataType) -> Iterator[str]:
    """The names of the struct fields, at any depth."""
    if isinstance(kind, pa.MapType):
        yield from (*_names(kind.key_type), *_names(kind.item_type))
        return
    for field in map(kind.field, range(kind.num_fields)):
        if isinstance(kind, pa.StructType):
            yield field.name
        yield from _names(field.type)
