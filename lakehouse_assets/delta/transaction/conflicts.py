"""The conflict check: whether a write may commit after a concurrent commit."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from lakehouse_assets.delta.features.constraints import conditions
from lakehouse_assets.delta.protocol.actions import Commit, DataFile
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.state.files import STATE_APP

COMPACTIONS = ("OPTIMIZE", "REORG")
"""The operations of ours that commit the state again as it was."""
_EDITS = ("WRITE", "DELETE", "UPDATE", "MERGE")
_REDEFINITIONS = ("metaData", "protocol", "domainMetadata")

ReadPredicate = Callable[[Sequence[DataFile]], Sequence[DataFile]]
"""Of some files, those that can hold rows which a write read. `list` stands for the whole table."""


@dataclass(frozen=True)
class Footprint:
    """What a write read and what it changes. A blind append has no `read_predicate`."""

    files_seen: Sequence[DataFile]
    read_predicate: ReadPredicate | None
    removed: Sequence[DataFile]
    applications: Collection[str]
    has_state: bool
    redefines: bool
    takes_files: bool = False
    """It has a state, and files that were written as the table was defined before still fit."""
    takes_appends: bool = False
    """With `takes_files`: a blind append that came first may count as coming just after it."""
    takes_edits: bool = False
    """With `takes_files`: it read no row and removes none, so no change of rows concerns it."""
    can_rebase: bool = False
    """With `takes_files`: its deletes can follow their rows through a compaction."""

    def objection(self, winner: Commit) -> str | None:
        """Why this write cannot follow the concurrent commit `winner`. None if it can."""
        taken = {file.path for file in winner.files("remove")}
        is_moved = self.takes_files and _only_moves_rows(winner)
        if any(file.path in taken for file in self.removed) and not (is_moved and self.can_rebase):
            return "changed a file that this write changes too"
        if self.has_state:
            is_edit = self.takes_edits and winner.operation in _EDITS and _is_plain(winner)
            is_append = self.takes_appends and _is_blind_append(winner)
            if is_moved or (self.takes_files and (is_edit or is_append)):
                return None
            return "came between this refresh and the version that it read"
        if any(winner.of_kind(kind) for kind in _REDEFINITIONS):
            return "changed the table's schema, properties or protocol"
        if any(action["appId"] in self.applications for action in winner.of_kind("txn")):
            return "has the same writer's idempotency key"
        if self.redefines:
            return "came before this change to the table's definition"
        if self.read_predicate is not None:
            if winner.changes_data and self.read_predicate(
                [file for file in self.files_seen if file.path in taken]
            ):
                return "changed rows that this write read"
            fresh = [file for file in winner.files("add") if file.changes_data or taken]
            if self.read_predicate(fresh):
                return "added rows that this write would have read"
        return None


def only_adds_columns(before: Metadata, after: Metadata) -> bool:
    """Whether every data file that is valid under `before` is so under `after`."""
    if before.action == after.action:
        return True
    one, other = ((it.partition_by, it.mapping, conditions(it)) for it in (before, after))
    return one == other and before.with_added_columns(after.schema).struct == after.struct


def _only_moves_rows(commit: Commit) -> bool:
    return commit.is_compaction and (commit.operation in COMPACTIONS or not _has_state(commit))


def _is_blind_append(commit: Commit) -> bool:
    """Whether it adds rows without having read any. delta-rs says so only by its mode."""
    if not _is_plain(commit) or commit.of_kind("remove"):
        return False
    is_append = commit.operation == "WRITE" and commit.parameters.get("mode") == "Append"
    is_blind = commit.info.get("isBlindAppend", is_append) is True
    return is_blind and all(file.changes_data for file in commit.files("add"))


def _is_plain(commit: Commit) -> bool:
    return not (_has_state(commit) or any(map(commit.of_kind, _REDEFINITIONS)))


def _has_state(commit: Commit) -> bool:
    return any(action["appId"] == STATE_APP for action in commit.of_kind("txn"))
