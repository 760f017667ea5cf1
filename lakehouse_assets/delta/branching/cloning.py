"""SHALLOW CLONE and DEEP CLONE: a table that starts with another's files, or with copies."""

import posixpath
import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

from lakehouse_assets.delta.catalog import Catalog, name_at
from lakehouse_assets.delta.features.table_features import (
    check_writable,
    protocol_for,
    writer_features,
)
from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.log.borrowing import borrowed_file
from lakehouse_assets.delta.log.deletion_vectors import dead_positions, encode_vectors
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.history import check_whole
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.protocol import statistics
from lakehouse_assets.delta.protocol.actions import OUR_DATA_FILE, DataFile
from lakehouse_assets.delta.protocol.metadata import MAX_COLUMN_ID, Metadata
from lakehouse_assets.delta.protocol.schema import nested_fields, physical_name
from lakehouse_assets.delta.state import claims
from lakehouse_assets.delta.state.clones import CLONED_FROM, cloned_from, lenders, record_clone
from lakehouse_assets.delta.state.consumers import is_ours
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import ConflictError, DeclarationError, LakehouseError
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.properties import ERASING
from lakehouse_assets.storage.connection import provider_of
from lakehouse_assets.storage.read_only import ReadOnlyStore

_ENABLEMENT = "delta.inCommitTimestampEnablement"
_ID = re.compile(r"[0-9a-f-]{36}(?=\.\w+\.parquet$)")


def clone_table(
    catalog: Catalog,
    source: Snapshot,
    log: Log,
    current: Snapshot | None,
    properties: Mapping[str, str],
    *,
    is_deep: bool,
) -> Snapshot:
    """Create the table at `log` as a clone, or replace `current`. No pipeline state is cloned."""
    if log.store.uri == source.log.store.uri:
        raise DeclarationError(f"{log.name}: a table cannot be a clone of itself. Use RESTORE.")
    if ERASING in source.metadata.properties:
        raise ConflictError(
            f"{log.name}: an erasure of {source.name} was unfinished at that version."
        )
    check_writable(source.protocol, source.metadata)
    metadata = _metadata(source, log, current, properties)
    prefix = None if is_deep else _prefix(source.log, log)
    with ExitStack() as stack:
        transaction = stack.enter_context(Transaction(log, current, metadata))
        is_told = _may_tell(source)
        if is_told:
            stack.enter_context(claims.restoring(source.log, source.version, "cloned"))
        check_whole(source)  # Now that no vacuum can take its files.
        if prefix is None:
            files = _copies(source, transaction)
        else:
            files = [DataFile(borrowed_file(_counted(source, it), prefix)) for it in source.files]
        had = current.files if current else ()
        staying = {it.identity for it in had} & {it.identity for it in files}
        transaction.swap_files(
            (it for it in had if it.identity not in staying),
            (it for it in files if it.identity not in staying),
        )
        transaction.read_predicate = list
        transaction.protocol = protocol_for(
            metadata,
            current.protocol if current else source.protocol,
            writer_features(source.protocol),
        )
        transaction.cluster_by(source.cluster_by)
        if is_told:
            record_clone(source.log, log)
        # The source may borrow files itself, and be dropped before this clone is.
        for lender in () if is_deep else lenders(source, catalog):
            with suppress(LakehouseError):
                if _may_tell(find_snapshot(lender)) and lender.store.uri != log.store.uri:
                    record_clone(lender, log)
        stated = {"sourceVersion": str(source.version), "isShallow": str(not is_deep).lower()}
        return transaction.commit("CLONE", {"source": source.name, **stated})


def _may_tell(table: Snapshot | None) -> bool:
    return table is not None and is_ours(table) and not isinstance(table.log.store, ReadOnlyStore)


def _metadata(
    source: Snapshot, log: Log, current: Snapshot | None, given: Mapping[str, str]
) -> Metadata:
    stated = source.metadata.properties.items()
    kept = {k: v for k, v in stated if not k.startswith(("lakehouse.", _ENABLEMENT))}
    names = dict.fromkeys([*cloned_from(source), name_at(source.log) or "-"])
    blank = Metadata.blank(log.name, {**kept, CLONED_FROM: ",".join(names)})
    own = {key: blank.action[key] for key in ("id", "createdTime", "configuration")}
    metadata = Metadata(log.name, source.metadata.action | own | {"name": None}).with_properties(
        given
    )
    return _replacing(current.metadata, metadata) if current else metadata


def _replacing(old: Metadata, new: Metadata) -> Metadata:
    """With the id of the table that it replaces, whose change feed must be able to span this."""

    def stored_as(metadata: Metadata) -> dict[str, str]:
        fields = nested_fields(metadata.struct) if metadata.mapping != "none" else ()
        return {it["name"]: physical_name(it, mapped=True) for it in fields}

    before, after = stored_as(old), stored_as(new)
    if old.mapping != new.mapping or any(before[it] != after[it] for it in before if it in after):
        raise DeclarationError(
            f"{old.table}: its files name their columns otherwise than the source's do, so a clone "
            "cannot replace it. Drop it first."
        )
    kept = {k: v for k, v in old.properties.items() if k.startswith(_ENABLEMENT)}
    if ids := [
        int(it.properties[MAX_COLUMN_ID]) for it in (old, new) if MAX_COLUMN_ID in it.properties
    ]:
        kept[MAX_COLUMN_ID] = str(max(ids))
    stated = {"id": old.id, "configuration": {**new.properties, **kept}}
    return Metadata(old.table, new.action | stated)


def _prefix(source: Log, clone: Log) -> str:
    """The way from the clone's folder to the source's: relative under one root, which may move."""
    ours, theirs = (it.store.uri.replace("\\", "/") for it in (clone, source))
    if provider_of(ours) != provider_of(theirs):
        raise DeclarationError(
            f"{clone.name}: a shallow clone must lie on the same kind of store as {source.name}. "
            "Use DEEP CLONE."
        )
    if name_at(source) and name_at(clone) and _top(source) == _top(clone):
        return posixpath.relpath(f"/{theirs}", f"/{ours}") + "/"
    return (quote(theirs, safe=":/@") if is_url(theirs) else Path(theirs).as_uri()) + "/"


def _top(log: Log) -> str:
    catalog = Catalog.around(log)
    while original := catalog.original:
        catalog = original
    return catalog.root


def _counted(source: Snapshot, file: DataFile) -> Mapping[str, object]:
    """The file's action with `numRecords`, which a deletion vector needs."""
    if not file.vector or file.stored_rows is not None:
        return file.action
    return {**file.action, "stats": statistics.widened(file, stored_rows(source.log, file))}


def _copies(source: Snapshot, transaction: Transaction) -> Sequence[DataFile]:
    """Stage each file under a new name, so that a failure removes no file of an earlier clone."""
    vectors = {it: dead_positions(source.log, it) for it in source.files if it.vector}
    path, content, descriptors = encode_vectors(list(vectors.values()))
    if vectors:
        transaction.put(path, content)
    described, copies = dict(zip(vectors, descriptors, strict=True)), []
    for file in source.files:
        *folders, name = file.path.split("/")
        fresh = str(uuid.uuid4())
        name = _ID.sub(fresh, name) if OUR_DATA_FILE.fullmatch(name) else f"clone-{fresh}.parquet"
        depth = len(source.metadata.partition_by)
        partitions = [it for it in folders[-depth:] if "=" in it] if depth else []
        transaction.put(path := "/".join([*partitions, name]), source.log.store.read(file.path))
        placed = {"path": quote(path, safe="/="), "deletionVector": described.get(file)}
        copies.append(DataFile({**_counted(source, file), **placed}))
    return copies
