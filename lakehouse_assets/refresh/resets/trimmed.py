"""Refusing to compute a table from a bronze table whose older rows `keep=` has trimmed."""

from __future__ import annotations

from collections.abc import Sequence

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.removals import trimmed
from lakehouse_assets.refresh.resets.losses import LossError
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import TableState


def check_untrimmed(target: Target, inputs: Sequence[Snapshot]) -> None:
    """Raise if the table would lack trimmed rows, and was not forced to do without them before."""
    dataset, name = target.dataset, target.name
    for place, source in enumerate(inputs):
        if not (last := trimmed(source)):
            continue
        is_whole = dataset.kind == "view" or (dataset.write and place not in dataset.feed_places)
        if not _has_had(target.standing_or_blank.content, source, last, is_whole=bool(is_whole)):
            raise LossError(
                f"{name}: keep= has trimmed the deliveries of {source.name} up to {last:,}, so it "
                "would lack their rows. It was left as it is. Have it read a table that has "
                f'taken them all. To do without them, refresh with reset=["{name}"], force=True '
                f"(lakehouse run --reset {name} --force)."
            )


def _has_had(state: TableState, source: Snapshot, last: int, *, is_whole: bool) -> bool:
    """`is_whole` is for a view or a lookup, which needs all rows each time."""
    own = source.metadata.id
    feeds = (
        [it for it in state.all_feeds if it.input.id == own]
        if isinstance(state, StreamingState)
        else []
    )
    if is_whole:
        fed = [it.input for it in feeds]
        return any(
            it.id == own and it.trimmed >= last and it not in fed for it in state.tables_read
        )
    if taken := [it.deliveries.last for it in feeds if it.deliveries]:
        return taken[0] >= last or feeds[0].input.trimmed >= last
    return any(it.id == own for it in state.cursors)  # Its changes are kept until it has read them.
