"""Which of a branch's tables the original's declarations may refresh."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.state.clones import cloned_from
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.properties import MATERIALIZED_VIEW
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.kinds import ViewState
from lakehouse_assets.state.sources import FilesCursor
from lakehouse_assets.state.streaming import StreamingState


def alike_datasets(
    original: Runner,
    datasets: Sequence[Dataset],
    declared: Collection[str],
    tables: Mapping[str, Snapshot],
) -> list[Dataset]:
    """Those that a branch's `tables` have computed as the original has, from inputs that are."""
    alike: dict[str, Dataset] = {}
    for dataset in datasets:
        own = tables.get(dataset.name)
        if dataset.kind == "external":
            is_alike = dataset.name in declared or own is None or _is_untouched(own, original)
        elif own is None or not all(it.name in alike for it in dataset.upstream):
            is_alike = False
        elif MATERIALIZED_VIEW in dataset.properties:
            is_alike = True
        else:
            theirs = original.snapshot(dataset)
            is_alike = theirs is not None and _is_computed_as(own, theirs)
        if is_alike:
            alike[dataset.name] = dataset
    return list(alike.values())


def _is_untouched(table: Snapshot, original: Runner) -> bool:
    """Whether it is the original's table, and no clone, with no rows of the branch's own."""
    with suppress(LakehouseError):
        theirs = find_snapshot(original.catalog.named(table.name))
        is_shared = theirs is not None and theirs.metadata.id == table.metadata.id
        is_borrowed = all(it.path.startswith("../") for it in table.files)
        return is_shared and is_borrowed and not cloned_from(table)
    return False


def _is_computed_as(own: Snapshot, theirs: Snapshot) -> bool:
    if _computed_by(own) != _computed_by(theirs):
        return False
    states = [standing(it).content for it in (own, theirs)]
    # An earlier release recorded no rules, and the erasure has just given the original some.
    if len({it.replay.rules for it in states if isinstance(it, StreamingState) and it.replay}) > 1:
        return False
    if not isinstance(states[0], BronzeState):
        return True
    # No state names a landing folder or a source's options, so go by what they gave. The
    # original has just loaded all that it can.
    has_columns = own.metadata.schema.items() <= theirs.metadata.schema.items()
    return has_columns and _loaded(own) <= _loaded(theirs)


def _computed_by(table: Snapshot) -> object:
    """What tells one declaration from another, as far as the table's state shows."""
    state = standing(table).content
    found: list[object] = [type(state), state.source, [it.name for it in state.tables_read]]
    if isinstance(state, ViewState):
        found += [state.fingerprint, state.rules, state.outside]
    elif isinstance(state, StreamingState):
        found += [state.latest_fingerprint or state.fingerprint, state.write]
    return [*found, table.metadata.partition_by]


def _loaded(bronze: Snapshot) -> set[str]:
    """The hashes of the files that it has ever loaded. Older deliveries have none."""
    state = standing(bronze).content
    assert isinstance(state, BronzeState)
    log = DeliveryLog(bronze.log, state.cursor_as(FilesCursor))
    return {it.digest for it in log.with_retracted(range(state.last_delivery + 1)) if it.digest}
