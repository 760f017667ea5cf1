"""A commit whose files are staged: its actions, its conflict check, and putting it in the log."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from lakehouse_assets.delta.features import clustering
from lakehouse_assets.delta.features.table_features import is_enabled
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, first_snapshot
from lakehouse_assets.delta.protocol.actions import DataFile, Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.state.files import STATE_APP, StateDraft, state_path
from lakehouse_assets.delta.transaction import committing
from lakehouse_assets.delta.transaction.conflicts import Footprint, ReadPredicate
from lakehouse_assets.delta.transaction.staging import Staging
from lakehouse_assets.errors import ConflictError
from lakehouse_assets.model.properties import COMMIT_TIMESTAMPS
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.backoff import attempts

_COMMIT_ATTEMPTS = 60


@dataclass
class FileActions:
    """The files that a commit adds and removes."""

    added: list[DataFile] = field(default_factory=list)
    restored: list[DataFile] = field(default_factory=list)
    """Added too, but whole and from elsewhere, such as an earlier version."""
    removed: list[DataFile] = field(default_factory=list)
    moved_in: list[DataFile] = field(default_factory=list)
    """These hold the rows of `moved_out`, so neither is a change of data."""
    moved_out: list[DataFile] = field(default_factory=list)
    restated: list[DataFile] = field(default_factory=list)
    """Files that stay, with more statistics."""
    change_files: list[DataFile] = field(default_factory=list)

    @property
    def coming(self) -> list[DataFile]:
        return [*self.restored, *self.added, *self.moved_in]

    @property
    def leaving(self) -> list[DataFile]:
        return [*self.removed, *self.moved_out]

    def staying(self, snapshot: Snapshot | None) -> list[DataFile]:
        gone = {file.path for file in self.leaving}
        return [file for file in (snapshot.files if snapshot else ()) if file.path not in gone]

    def move(self, removed: Iterable[DataFile], added: Iterable[DataFile]) -> None:
        """Exchange files for others that hold the same rows."""
        self.moved_out += removed
        self.moved_in += added

    def actions(self, now: int) -> list[Json]:
        return [
            *(file.removed(now) for file in self.removed),
            *(file.added() for file in (*self.restored, *self.added)),
            *(file.removed(now, changes_data=False) for file in self.moved_out),
            *(file.added(changes_data=False) for file in (*self.moved_in, *self.restated)),
            *({"cdc": {**file.action, "dataChange": False}} for file in self.change_files),
        ]


@dataclass(frozen=True)
class Draft:
    """A change to the snapshot `read`, which is None for a new table."""

    log: Log
    read: Snapshot | None
    protocol: Json
    metadata: Metadata
    staging: Staging
    files: FileActions
    state: StateDraft | None
    applications: dict[str, int] = field(default_factory=dict)
    read_predicate: ReadPredicate | None = None
    new_clustering: clustering.Keys | None = None
    """None if the clustering columns stay."""
    rows_added: int = 0
    rows_removed: int = 0

    def commit(self, operation: str, parameters: Mapping[str, str]) -> Snapshot:
        """Commit after any concurrent commits that do not conflict, and return the new snapshot."""
        base = self.read
        self._stage_state(base)
        info = self._info(operation, parameters)
        redefines = not base or base.metadata.action != self.metadata.action
        footprint = Footprint(
            files_seen=base.files if base else (),
            read_predicate=self.read_predicate,
            removed=self.files.leaving,
            applications=self.applications,
            has_state=self.state is not None,
            redefines=redefines or self.new_clustering is not None,
        )
        for _ in attempts(_COMMIT_ATTEMPTS):
            known = base
            base = committing.catch_up(self.log, base, footprint.objection)
            if base is not known:
                self._stage_state(base)
            previous = self.log.commit_time_ms(base.commit) if base and base.commit else 0
            version, now = base.version + 1 if base else 0, max(clock.now_ms(), previous + 1)
            stamps = {"timestamp": now}
            if is_enabled("inCommitTimestamp", self.protocol, self.metadata):
                stamps["inCommitTimestamp"] = now
            actions = [
                {"commitInfo": stamps | info},
                *(self._definition(version, now) if footprint.redefines else ()),
                *(
                    {"txn": {"appId": name, "version": number, "lastUpdated": now}}
                    for name, number in self.applications.items()
                ),
                *self.files.actions(now),
            ]
            self.staging.make_durable()
            self.staging.may_be_committed = True
            if commit := committing.put_commit(self.log, version, actions):
                if base:
                    committing.check_seen(base)
                result = base.after(commit) if base else first_snapshot(self.log, commit)
                committing.checkpoint_if_due(result)
                return result
            self.staging.may_be_committed = False
        raise ConflictError(
            f"{self.log.name}: other writers were first {_COMMIT_ATTEMPTS} times. Try again."
        )

    def _info(self, operation: str, parameters: Mapping[str, str]) -> Json:
        coming, leaving = self.files.coming, self.files.leaving
        written = sum(self.staging.sizes.values()) + sum(it.size for it in self.files.moved_in)
        written += sum(self.staging.adopted.values()) if coming else 0
        return {
            "operation": operation,
            "operationParameters": dict(parameters),
            "operationMetrics": {
                "numRowsAdded": str(self.rows_added),
                "numOutputRows": str(self.rows_added),  # Spark's name for it.
                "numRowsRemoved": str(self.rows_removed),
                "numAddedFiles": str(len(coming)),
                "numRemovedFiles": str(len(leaving)),
                "numOutputBytes": str(written),
            },
            **({"readVersion": self.read.version} if self.read else {}),
            "isolationLevel": "Serializable",
            "isBlindAppend": self.read_predicate is None and not leaving and self.state is None,
            "engineInfo": "lakehouse-assets",
            "txnId": str(uuid.uuid4()),
        }

    def _stage_state(self, base: Snapshot | None) -> None:
        """A state records its version and files, so it is staged again after a compaction."""
        if self.state is None:
            return
        if earlier := self.applications.get(STATE_APP):
            self.staging.drop(state_path(earlier))
        files = [*self.files.staying(base), *self.files.coming]
        new_files = [*self.files.added, *self.files.moved_in]
        self.applications[STATE_APP] = self.state.stage(self.staging.put, base, files, new_files)

    def _definition(self, version: int, now: int) -> Iterator[Json]:
        metadata, before, switch = self.metadata, self.read, COMMIT_TIMESTAMPS
        if before and metadata.is_on(switch) and not before.metadata.is_on(switch):
            metadata = metadata.with_properties(
                {
                    "delta.inCommitTimestampEnablementVersion": str(version),
                    "delta.inCommitTimestampEnablementTimestamp": str(now),
                }
            )
        if before is None or before.protocol != self.protocol:
            yield {"protocol": self.protocol}
        yield {"metaData": {k: v for k, v in metadata.action.items() if v is not None}}
        if self.new_clustering is not None:
            yield clustering.domain_action(self.new_clustering)
