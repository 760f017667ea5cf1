"""The conflict check: whether a write may commit after a concurrent commit."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from lakehouse_assets.delta.protocol.actions import Commit, DataFile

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

    def objection(self, winner: Commit) -> str | None:
        """Why this write cannot follow the concurrent commit `winner`. None if it can."""
        taken = {file.path for file in winner.files("remove")}
        if any(file.path in taken for file in self.removed):
            return "changed a file that this write changes too"
        if self.has_state:
            if winner.is_compaction and not self.redefines:
                return None
            return "came between this refresh and the version that it read"
        if any(winner.of_kind(kind) for kind in ("metaData", "protocol", "domainMetadata")):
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
