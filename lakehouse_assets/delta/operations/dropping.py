"""DROP TABLE: deleting a table's data files, log and state."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import FOLDER, Log
from lakehouse_assets.delta.log.snapshot import Snapshot, existing, load_snapshot
from lakehouse_assets.delta.state import consumers
from lakehouse_assets.delta.state.branches import Branch, all_branches
from lakehouse_assets.delta.state.clones import recorded_clones, shares_files
from lakehouse_assets.delta.state.files import STATE_APP, standing, state_path
from lakehouse_assets.delta.state.views import VIEW_FILE
from lakehouse_assets.errors import DeclarationError, LakehouseError
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.names import is_table_name
from lakehouse_assets.state.records import STATE_FOLDER


def check_droppable(catalog: Catalog, log: Log) -> None:
    if not catalog.contains(log):
        uri = log.store.uri.replace("\\", "/")
        raise DeclarationError(
            f"{log.name}: it lies at {uri}, which is not under the root, so it is not dropped. "
            "Remove that folder yourself if you mean to."
        )
    existing(log)
    for file in log.store.walk():
        inner, found, _ = file.path.partition(f"/{FOLDER}/")
        if found:
            raise DeclarationError(
                f"{log.name}: its folder holds another Delta table, in {inner}. "
                "Move or drop that one first."
            )


def check_unneeded(catalog: Catalog, logs: Sequence[Log], statement: str) -> None:
    """Refuse if a table that stays reads one of these, or shares its files."""
    going = {log.store.uri for log in logs}
    staying = [each for each in catalog.snapshots() if each.log.store.uri not in going]
    for log in logs:
        with explained(log.name):
            needs = [f"{name} reads it" for name in sorted(_readers(log, staying, going))]
            others = [it for it in recorded_clones(log) if it.log.store.uri not in going]
            clones = {it.log.store.uri: it for it in (*others, *staying)}.values()
            needs += [f"{it.name} shares its files" for it in clones if shares_files(it, log)]
            needs += [f"the {it} shares its files" for it in _branches_sharing(catalog, log)]
        if needs:
            raise DeclarationError(
                f"{log.name}: {', '.join(needs)}, so nothing was dropped. Drop those "
                f"first, or add FORCE: {statement} FORCE."
            )


def drop_table(catalog: Catalog, log: Log) -> None:
    with explained(log.name):
        check_droppable(catalog, log)
        # A damaged table can still be dropped.
        with suppress(LakehouseError):
            _release_inputs(catalog, log)
        # The log goes last, and of it the newest version: if this is cut short, no earlier version
        # comes back, and dropping the table again finishes the job.
        paths = sorted(file.path for file in log.store.walk())
        entries = [path for path in paths if path.startswith(f"{FOLDER}/0")]
        newest = f"{FOLDER}/{log.listing().latest:020}"
        log.store.delete_all([path for path in paths if not path.startswith(f"{FOLDER}/0")])
        log.store.delete_all([path for path in entries if not path.startswith(newest)])
        log.store.delete_all([path for path in entries if path.startswith(newest)])
        if not is_url(log.store.uri):
            shutil.rmtree(log.store.uri)


def drop_plain_view(catalog: Catalog, log: Log) -> None:
    log.store.delete(VIEW_FILE)
    catalog.prune(log.name)


def _branches_sharing(catalog: Catalog, log: Log) -> Iterator[Branch]:
    """A branch that has rewritten all the files may still rest on the table's state."""

    def shares(table: Snapshot) -> bool:
        if shares_files(table, log):
            return True
        with suppress(LakehouseError):
            state = standing(table).content
            own = [state_path(table.transactions[STATE_APP])] if state else []
            places = (table.log.store.url(table.log.path_of(it)) for it in (*own, *state.paths))
            return any(place.startswith(log.store.url(STATE_FOLDER)) for place in places)
        return False

    for branch in all_branches(catalog):
        if not branch.is_finished or any(map(shares, branch.catalog.snapshots())):
            yield branch


def _release_inputs(catalog: Catalog, log: Log) -> None:
    """Remove the table's consumer records, so that its inputs stop keeping history for it."""
    snapshot = load_snapshot(log)
    state = standing(snapshot).content
    for read in (*state.tables_read, *state.referenced):
        with suppress(LakehouseError, OSError):  # Under another root, it may be out of reach.
            consumers.release(catalog.named(read.name, read.uri), snapshot)


def _readers(log: Log, staying: Sequence[Snapshot], going: set[str]) -> set[str]:
    """The remaining tables that read this one. Their state is asked too: records may be absent."""
    try:
        identifier = load_snapshot(log).metadata.id
    except LakehouseError:
        identifier = None
    recorded = consumers.recorded_readers(log)
    found = {it for it in recorded - going if not is_table_name(it) and _may_read(log, it)}
    for table in staying:
        reads = _reads(table, identifier)
        if reads or (reads is None and table.name in recorded):
            found.add(table.name)
    return found


def _may_read(source: Log, location: str) -> bool:
    with suppress(LakehouseError, OSError):
        if consumer := consumers.find_consumer(source, location):
            return _reads(consumer, load_snapshot(source).metadata.id) is not False
    return True


def _reads(table: Snapshot, identifier: str | None) -> bool | None:
    """Whether the table's state names the input with this id. None if either is too damaged."""
    with suppress(LakehouseError):
        state = standing(table).content
        read = {each.id for each in (*state.tables_read, *state.referenced)}
        return identifier in read if identifier else None
    return None
