"""What would be lost for good if a table's rows were replaced by what its declaration gives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.operations.overwriting import differences
from lakehouse_assets.delta.operations.retyping import is_retyping
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import STATE_APP, MissingStateError, standing
from lakehouse_assets.delta.state.removals import is_retraction, retractions
from lakehouse_assets.errors import DeclarationError, HistoryError, LakehouseError
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.writes import VALID_FROM, Append, Upsert
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.resets.feed_order import contested_keys
from lakehouse_assets.refresh.resets.revivals import revived_keys
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.feeds.flows import flows_of
from lakehouse_assets.refresh.streaming.feeds.turns import loses_order
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.inputs.retained import (
    FORCED,
    WITH_NEW_ROWS,
    retained,
    stored_kind,
)
from lakehouse_assets.state.inputs import Cursor, Retained
from lakehouse_assets.state.kinds import QuarantineState
from lakehouse_assets.state.streaming import StreamingState, WriteSignature

# The same file gives other values each time that it is loaded.
_OF_THE_LOAD = ("_delivery", "_ingested_at")
_TRUNCATION = "lakehouse.truncation"


class LossError(DeclarationError):
    """It would destroy rows that cannot be rebuilt, and was not forced."""


def guarded(
    decision: Decision,
    target: Target,
    inputs: Sequence[Snapshot],
    catalog: Catalog,
    *,
    reset: bool,
    force: bool,
) -> Decision:
    """Return the decision to rebuild, or raise if that would lose rows and is not forced."""
    if (loss := loss_of(target, inputs, catalog)) is None:
        if reset and inputs and _may_overwrite(target, inputs):
            return replace(decision, reason=f"{decision.reason} {WITH_NEW_ROWS}")
        return decision
    if reset and force:
        return replace(decision, reason=f"{FORCED}, although {loss}.")
    name = target.name
    if reset:
        act, instead = "a reset", "Leave the reset out, or build it under another name."
    else:
        act, instead = "building this view", "Declare it as it was, or under another name."
    raise LossError(
        f"{name}: {act} would destroy rows that cannot be rebuilt: {loss}. It was left as it is. "
        f'{instead} To give those rows up, refresh with reset=["{name}"], force=True '
        f"(lakehouse run --reset {name} --force)."
    )


@contextmanager
def advising(
    target: Target, inputs: Sequence[Snapshot], catalog: Catalog, *, reset: bool
) -> Iterator[None]:
    """Amend an error that advises a reset, where a plain reset would be refused."""
    try:
        yield
    except LakehouseError as error:
        if target.dataset.kind == "bronze":
            instead = f"DROP TABLE {target.name} FORCE to load what its source still holds"
            error.args = (str(error).replace("reset the table", instead), *error.args[1:])
        elif target.dataset.kind == "streaming" and not reset and advises_reset(error):
            with suppress(Exception):  # The error at hand matters more.
                if loss := loss_of(target, inputs, catalog):
                    more = f"A reset also needs force=True (--force), since {loss}."
                    error.args = (f"{error} {more}", *error.args[1:])
        raise


def advises_reset(error: Exception) -> bool:
    return any(words in str(error) for words in ("--reset ", "reset the table"))


def loss_of(target: Target, inputs: Sequence[Snapshot], catalog: Catalog) -> str | None:
    """Why starting the table over would lose rows, or None if it would not."""
    if target.snapshot is None:
        return None
    if STATE_APP not in target.snapshot.transactions:
        return "no refresh wrote the table that lies there" if target.snapshot.files else None
    is_view = target.dataset.kind == "view"
    try:
        stored = standing(target.snapshot).content
    except MissingStateError:
        if is_view:
            return None
        return _compared(
            target, inputs, None, Retained(level="unknown", cause="its state is missing")
        )
    if isinstance(stored, QuarantineState):
        return "it is the quarantine of another table"
    if not isinstance(stored, StreamingState):
        return None
    if target.dataset.by_key and stored.erased and not ErasedEvents.of(target).parts:
        return (
            "it knows its erased events only by its former keys and sequence_by, so older events "
            "could take their place (erasing by the key takes those too)"
        )
    for feed in stored.all_feeds:
        found = _retained(stored.of_feed(feed), inputs, catalog)
        if found.level == "all" or (feed.is_former and not is_view):
            continue  # A reset is the way to be rid of a former feed's rows.
        if is_view:
            return f"it was built with write=, and {found.cause}"
        if found.level == "less":
            return found.cause
        if loss := _compared(target, inputs, stored, found, feed.input):
            return loss
    return loss_of_order(target, inputs, stored)


def possible_loss(table: Snapshot, catalog: Catalog) -> str | None:
    """As `loss_of`, where the table's function is not at hand and only its state can tell."""
    if (stored := StreamingState.of(standing(table).content)) is None:
        return None
    for feed in (it for it in stored.all_feeds if not it.is_former):
        if (source := find_snapshot(catalog.named(feed.input.name, feed.input.uri))) is None:
            return f"{feed.input.name} is gone"
        found = _retained(stored.of_feed(feed), [source], catalog)
        if found.level == "less" or (found.level != "all" and stored.write.kind.keeps_every_image):
            return found.cause
    return None


def loss_of_order(target: Target, inputs: Sequence[Snapshot], stored: StreamingState) -> str | None:
    """Why starting over could give a key another feed's row, or None if it could not."""
    if (write := target.dataset.by_key) and stored.feeds:
        flows = flows_of(target, inputs, stored)
        fed = ((it, _from_the_start(it.target.dataset, it.source)) for it in flows)
        if loses_order(flows, stored) and (count := contested_keys(write, [*fed])):
            return (
                f"{count:,} key(s) have events in several feeds that no sequence_by tells apart, "
                "and it would take those in another order"
            )
    return None


def _may_overwrite(target: Target, inputs: Sequence[Snapshot]) -> bool:
    """Whether a reset by key takes in events that the table has not seen."""
    if not target.dataset.by_key:
        return False
    with suppress(MissingStateError):
        if stored := StreamingState.of(target.standing.content):
            # Without a sequence, it also matters that a reset takes the feeds in another order.
            if stored.feeds and not stored.write.sequence_by:
                return True
            flows = flows_of(target, inputs, stored)
            return not all(
                it.stored and Input(it.source, it.stored.input).has_same_files for it in flows
            )
    return False


def _retained(stored: StreamingState, inputs: Sequence[Snapshot], catalog: Catalog) -> Retained:
    """What the table's stored input still holds. It may now declare another input."""
    cursor = stored.input
    source = next((each for each in inputs if each.metadata.id == cursor.id), None)
    source = source or find_snapshot(catalog.named(cursor.name)) or inputs[0]
    read = Input(source, cursor)
    if stored.write.input != "changes" or not read.is_same_table:
        return retained(read, stored.deliveries)
    if _has_whole_feed(source) or _has_lost_no_row(source):
        return Retained()
    cause = f"the earliest changes of {source.name} are gone"
    return Retained(level="less" if stored.write.kind.keeps_every_image else "changed", cause=cause)


def _has_whole_feed(snapshot: Snapshot) -> bool:
    """Whether a first load would take all of it."""
    if retractions(snapshot):
        return False
    try:
        Changes(snapshot, 0).check()
    except HistoryError:
        return False
    return True


def _has_lost_no_row(snapshot: Snapshot) -> bool:
    """Whether its only removals are rewrites that changed a type, or retractions from a log."""
    with suppress(HistoryError):
        commits = Changes(snapshot, 0).data_commits
        removals = [it for it in commits if it.of_kind("remove")]
        is_log = stored_kind(snapshot) in ("bronze", "log")
        harmless = (is_retyping(it) or (is_log and is_retraction(it)) for it in removals)
        return bool(removals) and all(harmless)
    return False


def _compared(
    target: Target,
    inputs: Sequence[Snapshot],
    stored: StreamingState | None,
    found: Retained,
    cursor: Cursor | None = None,
) -> str | None:
    """Where the log cannot tell, check that the function gives every stored row again.

    `found` is about the feed with that `cursor`.
    """
    assert target.snapshot is not None
    dataset, flows = target.dataset, flows_of(target, inputs, stored)
    doubted = next((it for it in flows if it.stored and it.stored.input == cursor), flows[0])
    first, own = doubted.source, doubted.stored
    is_same = own is not None and Input(first, own.input).is_same_table
    if doubted.target.dataset.reads_feed and is_same and _has_whole_feed(first):
        return None
    fed = [(it, _from_the_start(it.target.dataset, it.source)) for it in flows]
    given = pl.concat(
        it.target.dataset(rows.drop(ARRIVAL), *map(scan, it.lookups)).lazy() for it, rows in fed
    )
    write = stored.write if stored else _assumed(dataset)
    keys, sequence, is_history = write.keys, write.sequence_by, write.kind.keeps_history
    if is_history and sequence and {*sequence} <= {*given.collect_schema()}:
        moment = pl.col(sequence[0]) if len(sequence) == 1 else pl.struct(sequence)
        given = given.with_columns(moment.alias(VALID_FROM))
    # A reset usually follows a changed function, so values count only where they may be lost.
    kind = stored_kind(first)
    comparisons: list[Sequence[str] | None] = []
    if is_same and kind != "bronze" and not write.kind.keeps_every_image:
        comparisons.append(keys)
    elif found.level == "unknown" and kind in ("bronze", "log") and not _is_cut(first, own):
        comparisons.append([*keys, VALID_FROM] if is_history else [*keys, *sequence])
    else:
        comparisons += [None, [*keys, VALID_FROM]] if is_history else [None]
    if lost := max(lacking(target.snapshot, given, each) for each in comparisons):
        return f"{found.cause}, and {lost:,} of the table's rows would not come back"
    held = Quarantine.of(target).table.snapshot if stored and stored.quarantine else None
    by = None if found.level == "changed" else keys
    if held and (lost := lacking(held, given, by)):
        return f"{found.cause}, and {lost:,} of the rows of {held.name} would not come back"
    if stored and (back := revived_keys(target, stored, fed, is_same_input=is_same)):
        return f"{found.cause}, and {back:,} key(s) could come back, whose deletes it lacks"
    return None


def _from_the_start(dataset: Dataset, first: Snapshot) -> pl.LazyFrame:
    """The rows that a reset would take of a feed, with `ARRIVAL`."""
    if not dataset.reads_feed:
        return (_with_earlier_images(dataset, first) or new_rows.from_snapshot(first)).rows
    if _has_whole_feed(first):
        return new_rows.the_feed(Changes(first, 0, as_feed=True)).rows
    return new_rows.as_inserts(first).rows


def _with_earlier_images(dataset: Dataset, first: Snapshot) -> new_rows.NewRows | None:
    """The rows that an append or a history starts from, if the input's updates can be read."""
    keeps_images = dataset.write and dataset.write.keeps_every_image
    if not keeps_images or stored_kind(first) not in (None, "log"):
        return None
    if (changes := new_rows.usable_history(first, if_edited=True)) is None:
        return None
    new = new_rows.from_feed(changes, every_image=True)
    return new if new.lasting is None else None


def _assumed(dataset: Dataset) -> WriteSignature:
    """In place of a missing state. Only the keys are taken from the declaration."""
    keys = dataset.write.keys if dataset.write else ()
    return WriteSignature(mode=Upsert.name if keys else Append.name, keys=keys)


def _is_cut(bronze: Snapshot, stored: StreamingState | None) -> bool:
    """Whether a delivery is gone or has a gap, with no erasure to account for it."""
    if not (taken := stored and stored.deliveries) or _TRUNCATION in bronze.transactions:
        return False
    row = pl.col("_row")
    found = scan(bronze).group_by("_delivery").agg(is_whole=row.max() - row.min() < pl.len())
    whole = found.filter("is_whole").collect()["_delivery"]
    return bool({*range(1, taken.last + 1)} - {*taken.gaps, *whole})


def lacking(table: Snapshot, given: pl.LazyFrame, by: Sequence[str] | None) -> int:
    """Count the table's rows that `given` lacks, comparing the columns `by`, or all."""
    types, offered = table.metadata.schema, given.collect_schema()
    names = [it for it in types if it not in (*_OF_THE_LOAD, VALID_FROM)] if by is None else by
    shared = [name for name in dict.fromkeys(names) if name in types and name in offered]
    held = scan(table)
    if not shared:
        counts = [each.select(pl.len()).collect().item() for each in (held, given)]
        return int(max(counts[0] - counts[1], 0))
    given = given.select(pl.col(name).cast(types[name], strict=False) for name in shared)
    try:
        return sum(it.removed.height for it in differences(given, held.select(shared)))
    except pl.exceptions.PolarsError:  # A column's type has changed beyond comparing.
        return int(held.select(pl.len()).collect().item())
