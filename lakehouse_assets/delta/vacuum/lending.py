"""What a table's branches still need of its files and its log."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from lakehouse_assets.delta.catalog import catalog_above, name_at
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.history import paths_of
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.state.branches import Branch, all_branches, name_of
from lakehouse_assets.delta.state.claims import restore_holds
from lakehouse_assets.delta.state.clones import recorded_clones, shares_files, without_scheme
from lakehouse_assets.delta.state.consumers import Hold, position_of, recorded_positions
from lakehouse_assets.delta.state.files import MissingStateError, newest_state, trace
from lakehouse_assets.delta.vacuum.retained_files import Past
from lakehouse_assets.errors import LakehouseError, StorageError

T = TypeVar("T")


def lent_files(log: Log) -> Iterator[tuple[Branch, set[str] | None]]:
    """Each branch, with the paths that it needs in the table's folder. None stands for all.

    Ask after reading the table and its consumers: a branch that is begun later needs no more.
    """

    def needed(branch: Branch, name: str) -> set[str]:
        place = branch.catalog.named(name)
        restored = [it.version for it in restore_holds(place)]
        own, found = find_snapshot(place), set[str]()
        if own:
            past = Past(own)
            oldest = min([own.log.listing().oldest_own, *restored, *_positions(own)])
            states = past.state_paths(oldest)
            # A state file has the same path in whichever folder it lies.
            found = states | _within(log, own, states | past.data_paths(oldest, math.inf))
        others = (*branch.catalog.snapshots(place.store.uri), *recorded_clones(place))
        return found.union(*(shared_paths(it, log) for it in others if shares_files(it, log)))

    return _of_each_branch(log, needed)


def log_holds(log: Log) -> list[Hold]:
    """A hold for each branch that has yet to read commits which only this log has."""

    def needed(branch: Branch, name: str) -> float:
        if (own := find_snapshot(branch.catalog.named(name))) is None:
            return math.inf
        versions = _positions(own)
        with suppress(KeyError, MissingStateError):
            versions += [newest_state(own).version, trace(own).oldest]
        oldest = min(versions, default=own.version)
        holders = (it.store.uri for it in own.log.lenders(oldest))
        return oldest if log.store.uri in holders else math.inf

    holds = []
    for branch, version in _of_each_branch(log, needed):
        if version is None:
            holds.append(unfinished_hold(branch))
        elif version < math.inf:
            reason = (
                f"The {branch} still reads the log from version {version} on, so that is kept "
                "until the branch is refreshed or dropped."
            )
            holds.append(Hold(str(branch), int(version), reason))
    return holds


def unfinished_hold(branch: Branch) -> Hold:
    reason = (
        f"The {branch} is being made, so everything is kept for now. If its maker was killed, "
        "make it again or drop it."
    )
    return Hold(str(branch), 0, reason)


def _of_each_branch(log: Log, ask: Callable[[Branch, str], T]) -> Iterator[tuple[Branch, T | None]]:
    if (located := catalog_above(log)) is None or (name := name_at(log)) is None:
        return
    for branch in all_branches(located):
        try:
            yield branch, ask(branch, name) if branch.is_finished else None
        except (LakehouseError, OSError) as error:
            if name_of(branch.catalog) is not None:  # Or it has just been dropped.
                raise StorageError(
                    f"{log.name}: there is no telling what the {branch} needs of it, so nothing "
                    f"was deleted. Mend that branch, or drop it. {error}"
                ) from None


def _positions(snapshot: Snapshot) -> list[int]:
    recorded = recorded_positions(snapshot.log).items()
    return [found[0] for name, at in recorded if (found := position_of(snapshot, name, at))]


def shared_paths(table: Snapshot, log: Log) -> set[str]:
    """The paths, in the folder of `log`, of the files that `table` has now."""
    return _within(log, table, {path for file in table.files for path in paths_of(file)})


def _within(log: Log, table: Snapshot, paths: set[str]) -> set[str]:
    inside = f"{without_scheme(log.store.uri)}/"
    places = (without_scheme(table.log.store.url(path)) for path in paths)
    return {place.removeprefix(inside) for place in places if place.startswith(inside)}
