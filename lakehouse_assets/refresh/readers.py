"""What a refresh leaves on record about its inputs, for their vacuums and for later commands."""

from collections.abc import Iterator, Sequence

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.consumers import is_beside, is_ours, record_position
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.inputs.retained import retained
from lakehouse_assets.state.inputs import TableRef
from lakehouse_assets.state.tables import StreamingState


def note_inputs(
    target: Target, read: Sequence[Input], pinned: Sequence[Snapshot], *, is_erasing: bool
) -> None:
    """Add to the cursors, before the commit. The inputs after those that are `read` are lookups."""
    for each, snapshot in zip(read, pinned, strict=False):
        each.note(uri=_uri(target, snapshot))
    if target.dataset.kind != "streaming":
        return
    if lookups := pinned[len(read) :]:
        named = (TableRef(name=it.name, id=it.metadata.id, uri=_uri(target, it)) for it in lookups)
        read[0].note(lookups=tuple(named))
    if not target.dataset.reads_feed:
        stored = StreamingState.of(target.standing.content) if read[0].stored else None
        deliveries = stored.deliveries if stored else None
        read[0].note(retained=retained(read[0], deliveries, is_erasing=is_erasing))


def record_reads(
    target: Target, built: Snapshot, pinned: Sequence[Snapshot], versions: Sequence[int | None]
) -> Iterator[str]:
    """Record on each input of ours how far it has been consumed. Gives warnings."""
    done = set()
    for number, (source, snapshot) in enumerate(zip(target.dataset.inputs, pinned, strict=True)):
        is_lookup = number >= len(versions)
        version = None if is_lookup else versions[number]
        is_due = not is_beside(snapshot.log, target.log) if is_lookup else version is not None
        if not is_due or snapshot.log.store.uri in done:
            continue
        done.add(snapshot.log.store.uri)
        try:
            if source.kind != "external" or is_ours(snapshot):
                record_position(snapshot, built, version)
        except (OSError, LakehouseError) as error:  # The commit stands; the next refresh retries.
            yield (
                f"{target.name}: its position was not recorded on {source.name}, whose vacuum may "
                f"not wait for it: {foreign(error)}"
            )


def _uri(target: Target, source: Snapshot) -> str | None:
    """The input's location, if its name does not lead to it."""
    uri = source.log.store.uri
    by_name = uri.replace("\\", "/").endswith("/" + source.name.replace(".", "/"))
    return None if by_name and is_beside(source.log, target.log) else uri
