"""Recording where a table's inputs lie and how far it has read them, for vacuum and DROP TABLE."""

from collections.abc import Sequence

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.consumers import is_beside, record_position
from lakehouse_assets.delta.state.removals import retractions, trimmed
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.inputs import TableRef
from lakehouse_assets.storage.store import fetch_each


def note_locations(target: Target, read: Sequence[Input], pinned: Sequence[Snapshot]) -> None:
    """Add locations and lookups to the cursors. The inputs after those `read` are lookups."""
    for each in read:
        each.note(uri=_uri(target, each.snapshot))
    if lookups := pinned[len(read) :]:
        named = (
            TableRef(
                name=it.name,
                id=it.metadata.id,
                uri=_uri(target, it),
                retractions=retractions(it),
                trimmed=trimmed(it),
            )
            for it in lookups
        )
        read[0].note(lookups=tuple(named))


def record_reads(
    target: Target, built: Snapshot, pinned: Sequence[Snapshot], versions: Sequence[int | None]
) -> list[str]:
    """Write a consumer record in the folder of each input of ours, and give any warnings."""
    due: dict[str, int] = {}
    for number, snapshot in enumerate(pinned):
        is_lookup = number >= len(versions)
        if target.is_on_branch and not is_beside(snapshot.log, target.log):
            continue  # A branch leaves no trace outside itself.
        if not is_beside(snapshot.log, target.log) if is_lookup else versions[number] is not None:
            due.setdefault(snapshot.log.store.uri, number)

    def record(number: int) -> str | None:
        source = target.dataset.inputs[number]
        version = versions[number] if number < len(versions) else None
        try:
            record_position(pinned[number], built, version, is_external=source.kind == "external")
        except (OSError, LakehouseError) as error:  # The commit stands; the next refresh retries.
            return (
                f"{target.name}: its position was not recorded on {source.name}, whose vacuum may "
                f"not wait for it: {foreign(error)}"
            )
        return None

    return list(filter(None, fetch_each(target.log.store, record, due.values())))


def _uri(target: Target, source: Snapshot) -> str | None:
    """The input's location, if its name does not lead to it."""
    uri = source.log.store.uri
    by_name = uri.replace("\\", "/").endswith("/" + source.name.replace(".", "/"))
    return None if by_name and is_beside(source.log, target.log) else uri
