"""A commit whose files are staged: its actions, its conflict check, and putting it in the log."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lakehouse_assets.delta.features import clustering
from lakehouse_assets.delta.features.table_features import is_enabled
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, first_snapshot
from lakehouse_assets.delta.protocol.actions import Commit, DataFile, Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.state.files import STATE_APP, StateDraft, state_path
from lakehouse_assets.delta.transaction import committing
from lakehouse_assets.delta.transaction.conflicts import (
    COMPACTIONS,
    Footprint,
    ReadPredicate,
    only_adds_columns,
)
from lakehouse_assets.delta.transaction.rebasing import rebased
from lakehouse_assets.delta.transaction.staging import Staging
from lakehouse_assets.errors import ConflictError
from lakehouse_assets.model.properties import COMMIT_TIMESTAMPS
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.backoff import attempts

_COMMIT_ATTEMPTS = 60
_CATCH_UPS = 4
_REFRESHES = ("REFRESH", "QUARANTINE")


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
        base, footprint = self.read, self._footprint(operation, parameters)
        appends: list[Commit] = []
        self._stage_state(base, appends)
        for _ in attempts(_COMMIT_ATTEMPTS):
            known, base = base, self._caught_up(base, footprint, appends)
            if base is not known or STATE_APP not in self.applications:
                self._stage_state(base, appends)
            info = self._info(operation, parameters, is_reordered=bool(appends))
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
            self._drop_state()  # Now, since the next attempt is a race.
        raise ConflictError(
            f"{self.log.name}: other writers were first {_COMMIT_ATTEMPTS} times. Try again."
        )

    def _footprint(self, operation: str, parameters: Mapping[str, str]) -> Footprint:
        """Erasures and restores have a state too, but must see every row, so they start again."""
        read, state, is_refresh = self.read, self.state, operation in _REFRESHES
        redefines = not read or read.metadata.action != self.metadata.action
        redefines |= self.new_clustering is not None
        may_widen = is_refresh and self.new_clustering is None
        is_wider = bool(may_widen and read and only_adds_columns(read.metadata, self.metadata))
        streaming = StreamingState.of(state.content) if state and is_refresh else None
        is_log = streaming is not None and not streaming.write.keys
        # Readers of an appended table take the commit of its reset for all of its rows.
        starts_log = is_log and parameters.get("mode") == "rebuild"
        return Footprint(
            files_seen=read.files if read else (),
            read_predicate=self.read_predicate,
            removed=self.files.leaving,
            applications=self.applications,
            has_state=state is not None,
            redefines=redefines,
            takes_files=state is not None and (not redefines or is_wider),
            takes_appends=(is_refresh or operation in COMPACTIONS) and not starts_log,
            takes_edits=is_log and not (starts_log or self.files.leaving),
            can_rebase=is_refresh and not (self.files.moved_out or self.files.restored),
        )

    def _caught_up(
        self, base: Snapshot | None, footprint: Footprint, appends: list[Commit]
    ) -> Snapshot | None:
        """Advance to the latest version, and list the changes that a state must own up to."""

        def objection(winner: Commit) -> str | None:
            if self.state and winner.changes_data:
                appends.append(winner)
            return footprint.objection(winner)

        files = self.files
        for _ in range(_CATCH_UPS):
            known, base = base, committing.catch_up(self.log, base, objection)
            if known is None or base is None or base is known:
                break
            removed = files.removed
            if footprint.takes_files and footprint.can_rebase:
                files.removed, files.added = rebased(
                    known, base, self.staging, removed, files.added
                )
            # After more than the least work, a busy writer has probably committed again.
            if base.version == known.version + 1 and files.removed == removed:
                break
        return base

    def _info(self, operation: str, parameters: Mapping[str, str], *, is_reordered: bool) -> Json:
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
            "isolationLevel": "WriteSerializable" if is_reordered else "Serializable",
            "isBlindAppend": self.read_predicate is None and not leaving and self.state is None,
            "engineInfo": "lakehouse-assets",
            "txnId": str(uuid.uuid4()),
        }

    def _stage_state(self, base: Snapshot | None, appends: Sequence[Commit]) -> None:
        """A state records its version and files, so it is staged again after any other commit.

        `appends` count as coming after this commit: as edits of the rows that the state describes.
        """
        if self.state is None:
            return
        self._drop_state()
        state = replace(self.state, edited=str(appends[-1])) if appends else self.state
        files = [*self.files.staying(base), *self.files.coming]
        new_files = [*self.files.added, *self.files.moved_in]
        self.applications[STATE_APP] = state.stage(self.staging.put, base, files, new_files)

    def _drop_state(self) -> None:
        if self.state and (earlier := self.applications.pop(STATE_APP, None)):
            self.staging.drop(state_path(earlier))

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
