"""VACUUM: deleting the files that no retained version, consumer, branch or clone needs."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import groupby

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.features.table_features import check_writable
from lakehouse_assets.delta.iceberg.expiring import expire, expired, is_expirable
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.history import paths_of
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.state import claims
from lakehouse_assets.delta.state.clones import clones_of
from lakehouse_assets.delta.state.consumers import Hold, consumer_holds
from lakehouse_assets.delta.state.files import state_path
from lakehouse_assets.delta.vacuum.lending import lent_files, unfinished_hold
from lakehouse_assets.delta.vacuum.removable_files import bare_name, removable
from lakehouse_assets.delta.vacuum.retained_files import Past, version_at
from lakehouse_assets.model.properties import FILE_RETENTION, MAX_LAG
from lakehouse_assets.state.records import STATE_FOLDER
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store_protocol import StoredFile


@dataclass(frozen=True)
class Vacuum:
    """What a vacuum deletes, or would delete in a dry run."""

    snapshot: Snapshot
    """The snapshot that it was planned on."""
    retain: timedelta
    oldest_kept: int
    files: Sequence[StoredFile]
    """The files to delete, in order."""
    holds: Sequence[Hold]
    """The consumers and others that need more than the retention keeps, slowest first."""
    stored: Sequence[StoredFile]
    """Every file in the table's folder before the vacuum."""


def vacuum(
    log: Log,
    retain: timedelta | None = None,
    *,
    force: bool = False,
    dry_run: bool = False,
    consumers: Collection[str] = (),
    max_lag: timedelta | None = None,
    declared: Mapping[str, str] | None = None,
    only_clones: Collection[str] | None = None,
) -> Vacuum:
    """Delete the files that are past the retention, without making a commit.

    `consumers` names tables that may read this one, besides those that have left a record.
    `declared` has properties that count although no refresh may have set them yet.
    `only_clones` has the locations of the clones to keep files for, if not for all.
    """
    retention.check_retain(log.name, retain, force=force)

    def decide(claimed: int | None = None) -> Vacuum:
        return _decide(log, retain, consumers, max_lag, declared or {}, claimed)

    def sparing(plan: Vacuum) -> Vacuum:
        return _sparing_branches(_sparing_clones(plan, only_clones))

    with explained(log.name):
        plan = decide()
        if dry_run or not plan.files:
            return sparing(plan)
        with claims.vacuuming(log, plan.oldest_kept):
            version = plan.snapshot.version
            if claims.restore_holds(log) or log.listing(version).latest != version:
                claimed = set(plan.files)
                plan = decide(plan.oldest_kept)
                plan = replace(plan, files=[file for file in plan.files if file in claimed])
            plan = sparing(plan)  # Under the claim, so that no clone is made unseen.
            expire(plan.snapshot, plan.oldest_kept, plan.stored)
            paths = (file.path for file in plan.files if not is_expirable(file))
            for _, alike in groupby(paths, lambda it: it.startswith(f"{STATE_FOLDER}/state/")):
                log.store.delete_all(list(alike))
        for folder in {file.path.rpartition("/")[0] for file in plan.files}:
            log.store.prune(folder)
        return plan


def _sparing_branches(plan: Vacuum) -> Vacuum:
    """The plan without the files that a branch starts from, or has yet to read the changes of."""
    going, spared, holds = {it.path for it in plan.files if not is_expirable(it)}, set[str](), []
    for branch, needed in lent_files(plan.snapshot.log) if going else ():
        if needed is None:
            spared = going
            holds.append(unfinished_hold(branch))
        elif shared := going & needed:
            spared = spared | shared
            reason = f"{len(shared):,} old file(s) are kept for the {branch} until it is dropped."
            holds.append(Hold(str(branch), plan.oldest_kept, reason, sharer=branch.catalog.root))
    files = [file for file in plan.files if file.path not in spared]
    return replace(plan, files=files, holds=[*plan.holds, *holds])


def _sparing_clones(plan: Vacuum, only: Collection[str] | None) -> Vacuum:
    """The plan without the files that shallow clones reference. They need no history."""
    # Finding one means opening every table.
    if all(file.path.startswith((f"{STATE_FOLDER}/", "_change_data/")) for file in plan.files):
        return plan
    going, spared, holds = {bare_name(file.path) for file in plan.files}, set[str](), []
    clones = clones_of(plan.snapshot.log)
    for clone in (it for it in clones if only is None or it.log.store.uri in only):
        if shared := going & {bare_name(path) for it in clone.files for path in paths_of(it)}:
            spared |= shared
            reason = (
                f"{clone.name} is a shallow clone, so {len(shared):,} old file(s) are kept for it "
                "until it is dropped or rewritten."
            )
            holds.append(Hold(clone.name, plan.oldest_kept, reason, sharer=clone.log.store.uri))
    files = [file for file in plan.files if bare_name(file.path) not in spared]
    return replace(plan, files=files, holds=[*plan.holds, *holds])


def _decide(
    log: Log,
    retain: timedelta | None,
    consumers: Collection[str],
    max_lag: timedelta | None,
    declared: Mapping[str, str],
    claimed: int | None,
) -> Vacuum:
    # In this order, a file that is committed meanwhile is either not listed or known to be live.
    now, stored, restores = clock.now_ms(), log.store.walk(), claims.restore_holds(log)
    snapshot = load_snapshot(log)
    # A writer feature that we do not know may keep files that we cannot tell from strays.
    check_writable(snapshot.protocol, snapshot.metadata)
    past, metadata = Past(snapshot, stored), snapshot.metadata.with_properties(declared)
    max_lag = retention.stated(metadata, MAX_LAG) if max_lag is None else max_lag
    retain = retention.stated(metadata, FILE_RETENTION) if retain is None else retain
    # Commit times only grow, so they can be a little ahead of the clock.
    cutoff = now - retention.in_ms(retain) if retain else math.inf
    by_age = version_at(snapshot, past.listing, cutoff, lambda: stored)
    holds = [*restores, *consumer_holds(snapshot, consumers, max_lag)]
    holds = sorted((it for it in holds if it.version < by_age), key=lambda it: it.version)
    oldest = min([by_age, *(it.version for it in holds if not it.is_lapsed)])
    oldest = oldest if claimed is None else min(oldest, claimed)
    # An older version that loses no data file can still be restored, which takes its state.
    oldest_state = past.whole_since(oldest) if retain and past.states else oldest
    # Data first: it fetches in parallel the commits that the states are then checked against.
    needed = past.data_paths(oldest, cutoff) | past.state_paths(oldest_state)
    choose = partial(
        removable,
        stored,
        needed=needed,
        orphans_until_ms=now - retention.in_ms(max(retain, retention.GRACE)),
        partition_columns=[metadata.columns[name].physical_name for name in metadata.partition_by],
        knows_state=past.states is not None,
    )
    # More of the log is read only while a file is left that could go if a commit named it.
    named, most = needed | past.state_paths(), len(choose(named={file.path for file in stored}))
    files = choose(named=named)
    for more in (past.recent_paths, past.data_paths):
        if len(files) < most:
            files = choose(named=(named := named | more()))
    # States go last and oldest first, so that a vacuum that is killed leaves them reachable. One
    # that a batch leaves behind is an orphan, and goes with the others of its age.
    versions = {state_path(state.id): state.version for state in past.states or ()}
    files.sort(key=lambda file: (versions.get(file.path, -1), file.path))
    files = [*expired(snapshot, oldest, stored), *files]
    return Vacuum(snapshot, retain, max(oldest, 0), files, holds, stored)
