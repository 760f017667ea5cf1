"""Making a branch, whole or not at all, and dropping one."""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import msgspec

from lakehouse_assets.delta.branching.pinning import Pinned, cursors_of, pin_tables
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.borrowing import borrowed, original_table
from lakehouse_assets.delta.log.checkpoints import encode_checkpoint
from lakehouse_assets.delta.log.files import FOLDER, LAST_CHECKPOINT, Log, commit_path
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.state.branches import (
    LEASE,
    Record,
    Records,
    checked_name,
    key_of,
    name_of,
)
from lakehouse_assets.delta.state.clones import recorded_clones, shares_files
from lakehouse_assets.delta.state.consumers import first_record
from lakehouse_assets.delta.state.expiry_note import EXPIRED
from lakehouse_assets.delta.state.views import VIEW_FILE
from lakehouse_assets.errors import ConflictError, DeclarationError, LakehouseError
from lakehouse_assets.model.locations import absolute, is_url, original_root
from lakehouse_assets.state.records import STATE_FOLDER
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.backoff import attempts
from lakehouse_assets.storage.store import fetch_each, open_store

_Files = dict[str, bytes]


def find_branch(catalog: Catalog, name: str) -> Catalog | None:
    name, records = checked_name(name), Records(catalog)
    with explained(f'branch "{name}"'):
        folder = records.current(key_of(name))
    return records.opened(folder) if folder else None


def open_branch(catalog: Catalog, name: str) -> Catalog:
    """The catalog of the branch with this name, which is made if there is none."""
    name, records = checked_name(name), Records(catalog)
    with explained(f'branch "{name}"'):
        for _ in attempts(3):
            if folder := records.current(key_of(name)) or _make(records, name):
                return records.opened(folder)
    raise ConflictError(f'The branch "{name}" was dropped while it was being made. Try again.')


def branch_names(catalog: Catalog) -> list[str]:
    with explained(catalog.root):
        return sorted(it.name for it in Records(catalog).branches() if it.is_finished)


def drop_branch(catalog: Catalog, name: str) -> None:
    """Run again, it finishes a drop that was cut short."""
    name, records = checked_name(name), Records(catalog)
    key = key_of(name)
    with explained(f'branch "{name}"'):
        folders = [it for it in records.folders() if it.startswith(f"{key}.")]
        if not folders:
            known = ", ".join(f'"{it}"' for it in branch_names(catalog))
            raise DeclarationError(
                f'There is no branch "{name}" of {catalog.root}. It has {known or "none"}.'
            )
        for folder in folders:
            for sharer in _sharers(records.opened(folder)):
                raise DeclarationError(
                    f'The branch "{name}" has {sharer}, which shares its files. Drop that first.'
                )
        records.store.delete_all([*(f"{it}.json" for it in folders), f"{key}.json"])
        for folder in folders:
            _remove(records, folder)


def _sharers(branch: Catalog) -> Iterator[str]:
    yield from (f'a branch of its own, "{it}"' for it in branch_names(branch))
    for log in (it for schema in branch.folders() for it in branch.possible_tables(schema)):
        for clone in recorded_clones(log):
            if not branch.contains(clone.log) and shares_files(clone, log):
                yield f"a shallow clone of {log.name} at {clone.log.store.uri}"


def remove_leftovers(catalog: Catalog, key: str = "") -> None:
    """Remove what killed makers and drops have left, of one key or of all."""
    records = Records(catalog)
    for folder in records.folders():
        if folder.startswith(key) and records.branch(folder) is None:
            _remove(records, folder)


def _make(records: Records, name: str) -> str | None:
    """Try once. Gives the branch's folder, which is another maker's if that one was first."""
    catalog, key, store = records.catalog, key_of(name), records.store
    if catalog.is_branch and name_of(catalog) is None:
        raise DeclarationError(f'"{name}" would be a branch of a branch that has been dropped.')
    folder, record = f"{key}.{secrets.token_hex(6)}", Record(name=name, at=clock.now_ms())
    if original_root(absolute(records.opened(folder).root)) != catalog.root:
        raise DeclarationError(
            f"{catalog.root}: its folder of branches is a link to {store.uri}, from where they "
            "would not find its files, so none was made. Remove the link."
        )
    # From here on, a vacuum keeps everything. One that has looked already keeps what we will read.
    store.replace(f"{folder}.json", msgspec.json.encode(record))
    try:
        _fill(catalog, records.opened(folder), pin_tables(catalog))
        if clock.now_ms() - record.at > retention.in_ms(LEASE / 2):
            raise ConflictError(
                f'The branch "{name}" took over {retention.in_words(LEASE / 2)} to make, which is '
                "more than a vacuum waits, so it was given up. Try again."
            )
    except BaseException:
        with suppress(OSError, LakehouseError):
            _remove(records, folder)
        raise
    pointer = json.dumps(folder).encode()
    store.replace_if(f"{key}.json", pointer, lambda it: records.named_by(key, it) is None)
    if (current := records.current(key)) != folder:
        _remove(records, folder)
    return current


def _fill(original: Catalog, branch: Catalog, pinned: Pinned) -> None:
    def files_of(name: str) -> _Files:
        log, folder = original.named(name), name.replace(".", "/")
        if snapshot := pinned[name]:
            notes = (it for it in log.store.names(EXPIRED) if it.endswith(".json"))
            copied = [f"{STATE_FOLDER}/hints.json", *(f"{EXPIRED}/{it}" for it in notes)]
            files = _log_files(snapshot, branch.named(name))
        else:
            copied, files = [VIEW_FILE], {}
        for path in copied:
            with suppress(FileNotFoundError, NotADirectoryError):
                files[path] = log.store.read(path)
        return {f"{folder}/{path}": content for path, content in files.items()}

    store, files = open_store(branch.root, branch.options), dict(_consumer_records(pinned))
    for each in fetch_each(store, files_of, pinned):
        files |= each
    list(fetch_each(store, lambda path: store.write(path, files[path]), files))
    for path in files:
        store.sync(path)
    used = {path.partition("/")[0] for path in files}
    for schema in set(original.folders()) - used:
        branch.create_schema(schema)


def _log_files(snapshot: Snapshot, log: Log) -> _Files:
    """A log that starts at the snapshot's version, with its checkpoint and its commit."""
    version, files, original = snapshot.version, {}, original_table(log.store.uri)
    assert original is not None
    borrow = partial(borrowed, prefix=original[1])
    if snapshot.commit:
        lines = (json.dumps(borrow(it), separators=(",", ":")) for it in snapshot.commit.actions)
        files[commit_path(version)] = "".join(f"{line}\n" for line in lines).encode()
    if version or not snapshot.commit:
        actions = [borrow(it) for it in _actions(snapshot)]
        files[f"{FOLDER}/{version:020}.checkpoint.parquet"] = encode_checkpoint(actions)
        files[LAST_CHECKPOINT] = json.dumps({"version": version, "size": len(actions)}).encode()
    return files


def _actions(snapshot: Snapshot) -> Iterator[Json]:
    yield {"protocol": snapshot.protocol}
    yield {"metaData": snapshot.metadata.action}
    for name, number in snapshot.transactions.items():
        yield {"txn": {"appId": name, "version": number}}
    for name, content in snapshot.domains.items():
        yield {"domainMetadata": {"domain": name, "configuration": content, "removed": False}}
    yield from (file.added(changes_data=False) for file in snapshot.files)


def _consumer_records(pinned: Pinned) -> Iterator[tuple[str, bytes]]:
    """From the states, not from the original's records, which may have moved on."""
    tables = [it for it in pinned.values() if it]
    for consumer in tables:
        for cursor in cursors_of(consumer):
            for source in (it for it in tables if it.metadata.id == cursor.id):
                path, content = first_record(consumer, cursor.version)
                yield f"{source.name.replace('.', '/')}/{path}", content


def _remove(records: Records, folder: str) -> None:
    store = records.store
    store.delete(f"{folder}.json")
    if is_url(store.uri):
        store.delete_all([file.path for file in store.walk(folder)])
    else:
        with suppress(FileNotFoundError):
            shutil.rmtree(store.url(folder))
