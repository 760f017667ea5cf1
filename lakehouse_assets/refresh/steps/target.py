"""The table that a dataset writes: its snapshot, its state, and transactions on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.features.constraints import check_rows, conditions
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.comments import with_comments_of, with_descriptions
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import MissingStateError, Standing, standing
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import Dataset, RetentionPolicy
from lakehouse_assets.model.properties import (
    CHANGE_FEED,
    COMMIT_TIMESTAMPS,
    DELETION_VECTORS,
    ICEBERG,
    TUNED_FOR_REWRITES,
    check_properties,
)
from lakehouse_assets.refresh.steps.ownership import PROJECT
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.tables import NoState


@dataclass(frozen=True, eq=False)
class Target:
    dataset: Dataset
    log: Log
    snapshot: Snapshot | None
    retention: RetentionPolicy | None
    project: str | None = None
    before_commit: Callable[[Transaction], None] | None = None
    """For each of its transactions."""
    in_one_commit: bool = False
    """A retraction may not be committed before the new rows."""

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def is_on_branch(self) -> bool:
        """If so, the step may read the outside world, but must not change it."""
        return Catalog.around(self.log).is_branch

    @cached_property
    def standing(self) -> Standing:
        """The state in force. Raises if it is in doubt, or if bronze would be overwritten."""
        found = standing(self.snapshot)
        if isinstance(found.content, BronzeState) and self.dataset.kind != "bronze":
            raise DeclarationError(
                f"{self.name}: a bronze table lies there, and nothing empties bronze. "
                "Give this dataset another name."
            )
        if found.doubt:
            raise MissingStateError(found.doubt)
        return found

    @property
    def standing_or_blank(self) -> Standing:
        """As `standing`, but a missing or doubtful state counts as none."""
        try:
            return self.standing
        except MissingStateError:
            return Standing(NoState())

    @cached_property
    def properties(self) -> dict[str, str]:
        dataset = self.dataset
        kept = self.retention.properties(self.name, dataset.layer) if self.retention else {}
        wanted = {CHANGE_FEED: "true", COMMIT_TIMESTAMPS: "true"}
        wanted |= check_properties(self.name, kept) | dict(dataset.properties)
        stated = self.snapshot.metadata.properties if self.snapshot else {}
        switches = {DELETION_VECTORS: dataset.deletion_vectors, ICEBERG: dataset.iceberg}
        for switch, is_on in switches.items():
            if is_on or switch in stated or switch in wanted:
                wanted[switch] = str(is_on).lower()
        return wanted

    def sync_properties(self) -> Snapshot | None:
        """Commit the declared properties, comments and clustering, if the table has others."""
        if (now := self.snapshot) is None:
            return None
        has_properties = self.properties.items() <= now.metadata.properties.items()
        has_comments = self.described(now.metadata) == now.metadata
        if has_properties and has_comments and now.cluster_by == self.dataset.cluster_by:
            return now
        with self.extending({}) as transaction:
            return transaction.commit("SET TBLPROPERTIES")

    def described(self, metadata: Metadata) -> Metadata:
        return with_descriptions(metadata, self.dataset.descriptions)

    @property
    def has_other_partitioning(self) -> bool:
        stored = self.snapshot.metadata.partition_by if self.snapshot else self.dataset.partition_by
        return stored != self.dataset.partition_by

    def replacing(self, schema: Mapping[str, Any], order_by: Sequence[str] = ()) -> Transaction:
        """A transaction that gives the table exactly these columns."""
        wanted = Metadata.new(self.name, schema, self.dataset.partition_by, self.properties)
        if self.snapshot is None:
            wanted = self._owned(wanted)
        else:
            metadata = self._owned(self.snapshot.metadata.with_properties(self.properties))
            same = list(metadata.schema.items()) == list(wanted.schema.items())
            if same and not self.has_other_partitioning:
                wanted = metadata
            else:
                reshaped = metadata.with_schema(schema, self.dataset.partition_by)
                wanted = with_comments_of(metadata, reshaped)
        wanted = self.described(wanted)
        return self._prepared(Transaction(self.log, self.snapshot, wanted, order_by=order_by))

    def extending(self, schema: Mapping[str, Any], order_by: Sequence[str] = ()) -> Transaction:
        """A transaction that keeps the rows, and adds any of these columns that are new."""
        if self.snapshot is None:
            return self.replacing(schema, order_by)
        metadata = self._owned(self.snapshot.metadata.with_properties(self.properties))
        if conditions(metadata) != conditions(self.snapshot.metadata):
            for rows in batches(scan(self.snapshot)):
                check_rows(metadata, rows)
        metadata = self.described(metadata.with_added_columns(schema))
        return self._prepared(
            Transaction(self.log, self.snapshot, metadata, order_by=order_by, may_rewrite=True)
        )

    def _owned(self, metadata: Metadata) -> Metadata:
        """Set what is not in `properties`, and so never causes a commit of its own."""
        dataset = self.dataset
        if TUNED_FOR_REWRITES not in self.properties:
            if (dataset.kind == "view" or dataset.by_key) and not dataset.deletion_vectors:
                metadata = metadata.with_properties({TUNED_FOR_REWRITES: "true"})
            else:
                metadata = metadata.without_properties([TUNED_FOR_REWRITES])
        if self.project is None:
            return metadata.without_properties([PROJECT])
        return metadata.with_properties({PROJECT: self.project})

    def _prepared(self, transaction: Transaction) -> Transaction:
        transaction.cluster_by(self.dataset.cluster_by)
        transaction.before_commit = self.before_commit
        return transaction
