"""Removing erased rows from storage: earlier versions, the log, strays and temporary copies."""

import json
import shutil
import sys
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from functools import partial

from lakehouse_assets.delta.log.files import FOLDER, SIDECARS, Log
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.optimize.optimizing import purge
from lakehouse_assets.delta.state.clones import clones_of
from lakehouse_assets.delta.state.consumers import Hold
from lakehouse_assets.delta.state.files import STATE_APP, standing, state_path
from lakehouse_assets.delta.vacuum.lending import lent_files, shared_paths
from lakehouse_assets.delta.vacuum.log_truncation import truncate_log
from lakehouse_assets.delta.vacuum.removable_files import removable
from lakehouse_assets.delta.vacuum.retained_files import Past
from lakehouse_assets.delta.vacuum.vacuuming import vacuum
from lakehouse_assets.erasure.blocking import alter
from lakehouse_assets.model.locations import original_root
from lakehouse_assets.state.records import STATE_FOLDER
from lakehouse_assets.storage.scratch import own_folders, remove_abandoned

_FENCE = "lakehouse.fencedAt"
_STATE_FILES = (f"{STATE_FOLDER}/state/", f"{STATE_FOLDER}/parts/")


def drop_past(
    log: Log, consumers: Collection[str], cleared: Collection[str] = (), *, force: bool
) -> list[Hold]:
    """Remove all earlier versions, or return the holds of the consumers that still need them.

    Branches, and the clones at the `cleared` locations, have lost the rows. What they use stays.
    """
    max_lag = timedelta(0) if force else None
    purge(log)
    sweep = partial(vacuum, log, timedelta(0), force=True, consumers=consumers, max_lag=max_lag)
    only = cleared if force else None
    holds = [it for it in sweep(only_clones=only).holds if not _is_cleared(it, cleared)]
    if all(hold.is_lapsed for hold in holds):
        _drop_abandoned(log)
        # Statistics and predicates in the log quote values too, and hints quote bad files.
        sidecars = _sidecars(log)
        holds = [*truncate_log(log, consumers=consumers, max_lag=max_lag).holds]
        for path in sidecars - _sidecars(log):  # A clean-up spares those of the last day.
            log.store.delete(path)
        sweep(only_clones=only)
        log.store.delete(f"{STATE_FOLDER}/hints.json")
    return [hold for hold in holds if not hold.is_lapsed]


def strays(log: Log) -> list[str]:
    """Files that are no part of the table, its branches or its clones, and that a vacuum left."""
    snapshot = load_snapshot(log)
    live = {file.path for file in snapshot.files} | set(standing(snapshot).content.paths)
    if STATE_APP in snapshot.transactions:
        live.add(state_path(snapshot.transactions[STATE_APP]))
    stored = [file.path for file in log.store.walk()]
    found = set(filter(_may_hold_values, stored)) - live - _sidecars(log)
    for _, lent in lent_files(log) if found else ():
        found -= found if lent is None else lent
    shared = (shared_paths(it, log) for it in (clones_of(log) if found else ()))
    return sorted(found.difference(*shared))


def remove_temporary_copies(locations: Collection[str]) -> None:
    """Remove the explorer's pages that show these tables, and killed processes' folders."""
    # A page's data is JSON with no `<`.
    spelled = [json.dumps(it).replace("<", "\\u003c").encode() for it in locations]
    for folder in own_folders("explore"):
        with suppress(FileNotFoundError):
            page = (folder / "page.html").read_bytes()
            if any(it in page for it in spelled):
                shutil.rmtree(folder)
    remove_abandoned()


def _is_cleared(hold: Hold, clones: Collection[str]) -> bool:
    return hold.sharer is not None and (hold.sharer in clones or bool(original_root(hold.sharer)))


def _may_hold_values(path: str) -> bool:
    if path.endswith(".crc"):  # Hadoop's checksums.
        return False
    if path.startswith(FOLDER):
        return "#" in path or path.endswith(".tmp") or path.startswith(SIDECARS)
    return ".parquet" in path or path.startswith(_STATE_FILES)


def _sidecars(log: Log) -> set[str]:
    """The sidecar files that the log's checkpoints name."""
    checkpoints = log.listing().checkpoints.values() if log.store.names(SIDECARS) else ()
    return {path for names in checkpoints for name in names for path in log.sidecars(name)}


def _drop_abandoned(log: Log) -> None:
    """Delete the files that killed writers left, however young they are.

    They may be a running writer's instead, so a commit first makes every writer start again.
    """
    if not (suspects := set(strays(log))):
        return
    alter(log, lambda it: it.metadata.with_properties({_FENCE: str(it.version + 1)}))
    stored = log.store.walk()
    past = Past(load_snapshot(log), stored)
    named, metadata = past.data_paths() | past.state_paths(), past.snapshot.metadata
    for file in removable(
        stored,
        needed=named,
        named=named,
        orphans_until_ms=sys.maxsize,
        partition_columns=[metadata.columns[name].physical_name for name in metadata.partition_by],
        knows_state=past.states is not None,
    ):
        if file.path in suspects:
            log.store.delete(file.path)
            log.store.prune(file.path.rpartition("/")[0])
