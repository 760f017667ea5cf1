"""Recording the breaks: the reasons why a replay of its input may not give a table's rows.

A position is a delivery of a bronze input, and a version of any other.
"""

from collections.abc import Callable, Iterable, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import COMMIT_VERSION
from lakehouse_assets.delta.scan.changes import IS_ADDED
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.delta.state.expiry_note import last_data_version
from lakehouse_assets.delta.state.removals import is_retraction, trimmed
from lakehouse_assets.ivm.day import day_in
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.ivm.query import Query, digests_for
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.scanned_files import stamps
from lakehouse_assets.refresh.streaming.feeds.function import declared, query_of
from lakehouse_assets.refresh.streaming.files.file_input import FileInput
from lakehouse_assets.refresh.streaming.inputs.new_rows import input_schemas, is_of_mend
from lakehouse_assets.state.inputs import TableVersion
from lakehouse_assets.state.streaming import Feed, ReplayBasis, StreamingState

LOOKUPS, REMOVED, ERASURE = "lookups", "removed", "erased"
CAUSES = {
    "function": "its function, or something that it uses, has changed",
    "unseen": "its function uses something that no fingerprint can follow",
    "rules": "its expectations have changed",
    "day": "it uses the day, which has turned",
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


def basis_of(
    dataset: Dataset, inputs: Sequence[Snapshot], position: int, query: Query | None = None
) -> ReplayBasis:
    """The basis of rows that would be computed now. Pass the `query` if it has been read."""
    own = declared(dataset).function
    assert own is not None
    assert dataset.write is not None
    query = query or query_of(dataset, input_schemas(dataset, inputs))
    digests = digests_for(own)
    mode = [*dataset.write.expressions, dataset.write.snapshot, dataset.reads_feed]
    if (files := FileInput.of(dataset, inputs[0], None)) and files.log.order:
        mode.append(files.log.order)
    logic = dataset.version or [query.fingerprint, sorted(query.outside.values.items())]
    scanned = [stamps(path) for path in sorted(query.outside.files)]
    function = digest_of([logic, scanned, digests.of_value(mode)])
    rules = digests.of_value([(rule.name, rule.action, rule.expr) for rule in dataset.expect])
    is_unseen = not dataset.version and (query.outside.unseen or digests.outside.unseen)
    return ReplayBasis(
        function=function,
        rules=rules,
        lookups=_versions(inputs[1:]),
        days={zone: day_in(zone) for zone in sorted(query.outside.zones | digests.outside.zones)},
        start=position,
        position=position,
        breaks={"unseen": position} if is_unseen else {},
    )


def following(now: ReplayBasis, stored: StreamingState) -> ReplayBasis:
    """Add the stored breaks to `now`, and one for each thing that has changed since."""
    position, earlier = stored.position, stored.replay
    if earlier is None:
        return replace(now, start=position).broken("unrecorded", position)
    basis = replace(
        earlier,
        function=now.function,
        rules=now.rules,
        lookups=now.lookups,
        days=now.days,
        position=now.position,
        breaks={**earlier.breaks, **now.breaks},
    )
    differs = {
        "function": earlier.function != now.function,
        "rules": earlier.rules != now.rules,
        "day": any(now.days.get(zone, day) != day for zone, day in earlier.days.items()),
        LOOKUPS: earlier.lookups != now.lookups,
        # Such a restore takes back all of the state but the cursor.
        "restored": earlier.position != position,
    }
    for cause in filter(differs.get, differs):
        basis = basis.broken(cause, position)
    return basis


def past(basis: ReplayBasis, first: Input, stored: StreamingState) -> ReplayBasis:
    """Add a break if consumed rows were removed from the input, or edited there, since `stored`."""
    position, deliveries = stored.position, stored.deliveries
    if deliveries and (cut := trimmed(first.snapshot)) > stored.input.trimmed:
        basis = basis.broken(REMOVED, cut)  # The change feed does not show it.
    if first.has_same_files and deliveries:
        return basis
    if first.logged_movement().lost:
        return basis if first.has_same_files else basis.broken("history", position)
    changes = first.changes
    if not deliveries:
        return basis if changes.only_adds else basis.broken(REMOVED, first.snapshot.version)
    delivery = pl.col("_delivery")
    is_old = (delivery <= position) | delivery.is_null()
    added = [file for commit in changes.data_commits for file in commit.files("add")]
    if changes.only_adds and not files_matching(first.snapshot.metadata, added, is_old):
        return basis
    old = changes.scan(["_delivery"]).filter(
        is_old & ~delivery.is_in(deliveries.gaps).fill_null(False)
    )
    # Half rows and retracted ones are taken out of the table too, or it stops.
    retracting = [it.version for it in changes.data_commits if is_retraction(it)]
    old = old.remove(is_of_mend(changes) | pl.col(COMMIT_VERSION).is_in(retracting))
    newest = old.group_by(IS_ADDED).agg(delivery.fill_null(position).max())
    for is_added, last in newest.collect().rows():
        basis = basis.broken("edited" if is_added else REMOVED, last)
    return basis


def in_words(causes: Iterable[str]) -> str:
    return ", and ".join(CAUSES[cause] for cause in causes)


def after_erasure(state: StreamingState) -> StreamingState:
    """The state with a break for the rows that are being erased."""
    return _each(state, lambda feed, it: replace(it, erased=()).broken(ERASURE, feed.position))


def without_erasure(
    before: StreamingState, after: StreamingState, lookups: Sequence[Snapshot]
) -> StreamingState:
    """The state `after` an erasure, as if the inputs had never had the erased rows."""
    earlier = {it.input.id: it.replay.breaks for it in before.all_feeds if it.replay}
    caused = (ERASURE, REMOVED, "edited", LOOKUPS)

    def strict(feed: Feed, basis: ReplayBasis) -> ReplayBasis:
        breaks = {cause: at for cause, at in basis.breaks.items() if cause not in caused}
        breaks |= {k: at for k, at in earlier.get(feed.input.id, {}).items() if k in caused}
        return (
            basis if feed.is_former else replace(basis, breaks=breaks, lookups=_versions(lookups))
        )

    return _each(after, strict)


def excusing(state: StreamingState, digests: Iterable[int]) -> StreamingState:
    """The state in which an erasure explains these keys or rows."""
    erased = tuple(sorted(digests))
    return _each(state, lambda _, it: replace(it, erased=erased, erased_at=it.position))


def _each(
    state: StreamingState, change: Callable[[Feed, ReplayBasis], ReplayBasis]
) -> StreamingState:
    return state.with_feeds(
        [replace(it, replay=it.replay and change(it, it.replay)) for it in state.all_feeds]
    )


def _versions(lookups: Sequence[Snapshot]) -> tuple[TableVersion, ...]:
    return tuple(TableVersion(id=it.metadata.id, version=last_data_version(it)) for it in lookups)
