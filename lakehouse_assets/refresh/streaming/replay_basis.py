"""What a streaming table remembers of why a replay of its input may not give its rows.

A position is a delivery of a bronze input, and a version of any other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.schema import COMMIT_VERSION
from lakehouse_assets.delta.scan.changes import IS_ADDED
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.delta.state.expiry_note import last_data_version
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.ivm.query import digests_for, read_query
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.bronze.files.delivery_log import is_mend
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.scanned_files import stamps
from lakehouse_assets.refresh.streaming.files.landed import Landed
from lakehouse_assets.refresh.streaming.inputs.new_rows import feed_schema

KEY = "replay"
LOOKUPS, REMOVED, ERASURE = "lookups", "removed", "erased"
CAUSES = {
    "function": "its function, or something that it uses, has changed",
    "unseen": "its function uses something that no fingerprint can follow",
    "rules": "its expectations have changed",
    LOOKUPS: "a lookup has changed",
    REMOVED: "its input has lost rows that it took in",
    "edited": "rows that it took in were changed in its input",
    "history": "the history of its input is gone",
    "restored": "it was restored, and did not take its input in again",
    ERASURE: "rows were erased from it",
    "unrecorded": "an earlier release did not record how it computed them",
    "cleared": "rows were deleted from it by hand",
    "unsteady": "its function gives other rows each time",
    "replaced": "its input has replaced rows, or no longer shows in which order they came",
}


@dataclass(frozen=True)
class Basis:
    function: str
    rules: str
    lookups: list[Json]
    """Each one's `id`, and the last `version` that had changed its rows."""
    start: int
    """The position of the first load."""
    position: int
    breaks: dict[str, int] = field(default_factory=dict)
    """For each of `CAUSES` that has occurred, the last position that it affects."""
    took_images: bool = False
    """The first load also took rows that its input had replaced by then."""
    erased: list[int] = field(default_factory=list)
    """Digests of the keys, or an append's rows, that differ from a replay through an erasure."""
    erased_at: int = 0
    """The position of the last erasure. Unlike a break, it affects only those."""

    @classmethod
    def of(cls, dataset: Dataset, inputs: Sequence[Snapshot], position: int) -> Self:
        """For rows that would be computed now."""
        assert dataset.function is not None
        schemas, write = [each.metadata.schema for each in inputs], dataset.write
        if dataset.reads_feed:
            schemas[0] = feed_schema(inputs[0])
        query, digests = read_query(dataset.function, schemas), digests_for(dataset.function)
        mode: list[object] = [*write.expressions] if isinstance(write, ByKey) else []
        mode += [isinstance(write, ByKey) and write.snapshot, dataset.reads_feed]
        if (landed := Landed.of(dataset, inputs[0], {})) and landed.log.order:
            mode.append(landed.log.order)
        logic = dataset.version or [query.fingerprint, sorted(query.outside.values.items())]
        files = [stamps(path) for path in sorted(query.outside.files)]
        function = digest_of([logic, files, digests.of_value(mode)])
        rules = digests.of_value([(rule.name, rule.action, rule.expr) for rule in dataset.expect])
        is_unseen = not dataset.version and (query.outside.unseen or digests.outside.unseen)
        breaks = {"unseen": position} if is_unseen else {}
        return cls(function, rules, _versions(inputs[1:]), position, position, breaks)

    def following(self, stored: Json) -> Self:
        """With the breaks of the state `stored`, and those that lie between that and this."""
        position = position_of(stored)
        if KEY not in stored:
            return replace(self, start=position).broken("unrecorded", position)
        earlier = Basis(**stored[KEY])
        breaks = earlier.breaks | self.breaks
        basis = replace(self, start=earlier.start, breaks=breaks, took_images=earlier.took_images)
        basis = replace(basis, erased=earlier.erased, erased_at=earlier.erased_at)
        differs = {
            "function": earlier.function != self.function,
            "rules": earlier.rules != self.rules,
            LOOKUPS: earlier.lookups != self.lookups,
            # Such a restore takes back all of the state but the cursor.
            "restored": earlier.position != position,
        }
        for cause in filter(differs.get, differs):
            basis = basis.broken(cause, position)
        return basis

    def past(self, first: Input, stored: Json) -> Self:
        """With what has happened, since `stored`, to the input's rows that were consumed."""
        position, deliveries = position_of(stored), stored.get("deliveries")
        if first.has_same_files and deliveries:
            return self
        if first.logged_movement().lost:
            return self if first.has_same_files else self.broken("history", position)
        changes = first.changes
        if not deliveries:
            return self if changes.only_adds else self.broken(REMOVED, first.snapshot.version)
        delivery = pl.col("_delivery")
        is_old = (delivery <= position) | delivery.is_null()
        added = [file for commit in changes.data_commits for file in commit.files("add")]
        if changes.only_adds and not files_matching(first.snapshot.metadata, added, is_old):
            return self
        old = changes.scan(["_delivery"]).filter(
            is_old & ~delivery.is_in(deliveries["gaps"]).fill_null(False)
        )
        # Half rows are taken out of the table too, or it stops.
        mends = [commit.version for commit in changes.data_commits if is_mend(commit)]
        old = old.remove(pl.col(COMMIT_VERSION).is_in(mends))
        newest = old.group_by(IS_ADDED).agg(delivery.fill_null(position).max())
        basis = self
        for is_added, last in newest.collect().rows():
            basis = basis.broken("edited" if is_added else REMOVED, last)
        return basis

    def broken(self, cause: str, position: int) -> Self:
        last = max(position, self.breaks.get(cause, position))
        return replace(self, breaks=self.breaks | {cause: last})


def in_words(causes: Iterable[str]) -> str:
    return ", and ".join(CAUSES[cause] for cause in causes)


def position_of(state: Json) -> int:
    return int((state.get("deliveries") or {}).get("last", state["input"]["version"]))


def recorded(
    dataset: Dataset,
    stored: Json,
    first: Input,
    lookups: Sequence[Snapshot],
    own: Json,
    *,
    took_images: bool,
) -> Json:
    """Its part of the state of a refresh that builds on `stored`, and has `own` besides."""
    position = position_of({"input": first.cursor, **own})
    basis = Basis.of(dataset, [first.snapshot, *lookups], position)
    basis = basis.following(stored).past(first, stored) if stored else basis
    if took_images:
        basis = replace(basis, took_images=True).broken(REMOVED, position)
    return {KEY: asdict(basis)}


def after_erasure(content: Json) -> Json:
    """Its part of the state of a table from which rows are being erased."""
    if KEY not in content:
        return {}
    basis = replace(Basis(**content[KEY]), erased=[])
    return {KEY: asdict(basis.broken(ERASURE, position_of(content)))}


def without_erasure(before: Json, after: Json, lookups: Sequence[Snapshot]) -> Basis:
    """That of the state `after` an erasure, as if the inputs had never had the erased rows."""
    basis, earlier = Basis(**after[KEY]), before.get(KEY, {}).get("breaks", {})
    caused = (ERASURE, REMOVED, "edited", LOOKUPS)
    breaks = {cause: at for cause, at in basis.breaks.items() if cause not in caused}
    breaks |= {cause: at for cause, at in earlier.items() if cause in caused}
    return replace(basis, breaks=breaks, lookups=_versions(lookups))


def _versions(lookups: Sequence[Snapshot]) -> list[Json]:
    return [{"id": it.metadata.id, "version": last_data_version(it)} for it in lookups]
