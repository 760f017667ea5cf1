"""Deleting the rows from a bronze or streaming table, and from its state."""

import dataclasses
import uuid
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import assert_never

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.operations.delete_update import delete_where, update_where
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.erasure.keys import without_events, without_keys
from lakehouse_assets.erasure.search.copies import Search
from lakehouse_assets.ingest.names.moved_names import MOVES, relation
from lakehouse_assets.refresh.bronze.database.ranges import without_values
from lakehouse_assets.refresh.bronze.event_order import EventOrder
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.bronze.files.ledger import Ledger
from lakehouse_assets.refresh.bronze.files.undone_loads import UndoneLoads
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.expectations.outbox import Outbox
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.steps.erasing import ERASE
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import replay_basis
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.kinds import QuarantineState, SinkState, ViewState
from lakehouse_assets.state.polling import DatabaseCursor
from lakehouse_assets.state.sources import FilesCursor
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import NoState


def erase_rows(target: Target, search: Search, landed: Collection[str] | None) -> None:
    """Erase in one commit, whose state names no part and has no sample that holds the rows.

    `landed` names the files that a bronze table's source still has.
    """
    assert target.snapshot is not None
    state, undone = target.standing.content, target.standing.undone
    with Transaction(target.log, target.snapshot, target.snapshot.metadata) as transaction:
        match state:
            case StreamingState():
                state = _erase_streaming(transaction, target, state, search)
            case BronzeState():
                delete_and_redact(transaction, search)
                if renamed := _without_names(transaction, target, state, search, landed):
                    state, undone = renamed, None
                elif (polled := state.cursor_as(DatabaseCursor)).column:
                    last = ((undone and BronzeState.of(undone.content)) or state).last_delivery
                    state, undone = state.with_cursor(without_values(polled), last), None
            case QuarantineState() | NoState() | ViewState():  # A view is rebuilt instead.
                delete_and_redact(transaction, search)
            case SinkState():
                return  # See `sinks`.
            case _:
                assert_never(state)
        # Another source needs that state, which has no values, to read undone deliveries again.
        kept = undone.id if undone and target.dataset.write is None else None
        transaction.state = StateDraft(state, undone=kept)
        transaction.commit(ERASE)


def _erase_streaming(
    transaction: Transaction, target: Target, state: StreamingState, search: Search
) -> StreamingState:
    """`row_order` and `truncates` are left alone, since they hold no values of a key's rows."""
    write, state = target.dataset.by_key, replay_basis.after_erasure(state)
    if write and write.keeps_history:
        state = without_events(transaction, write, state, search)
    else:
        delete_and_redact(transaction, search)
    if write and search.where is not None:
        state = without_keys(transaction, target, state, search.where)
    checks = {name: dataclasses.replace(it, sample=()) for name, it in state.checks.items()}
    if state.quarantine and (held := Quarantine.of(target).table.snapshot):
        outbox = Outbox(target, replaces=False)
        outbox.add(pl.DataFrame(schema=held.metadata.schema))
        state = replace(state, quarantine=outbox.stage(transaction))
    return replace(state, checks=checks, table_rules={})


def is_named_after_them(names: pl.Series, search: Search) -> pl.Series:
    """Whether each file's name mentions the data, as customers/ann@example.com.json does."""
    stems = pl.Series([str(PurePosixPath(it).with_suffix("")) for it in names], dtype=pl.String)
    return search.mentions(names) | search.mentions(stems)


def delete_and_redact(transaction: Transaction, search: Search) -> None:
    snapshot = transaction.snapshot
    assert snapshot is not None
    rows = skipping_scan(snapshot)
    if (where := search.theirs(rows)) is not None:
        delete_where(transaction, snapshot, where)
    stays = pl.lit(True) if where is None else ~where.fill_null(False)
    if redaction := search.redaction(rows.filter(stays)):
        update_where(transaction, snapshot, redaction.where & stays, redaction.values)


def _without_names(
    transaction: Transaction,
    target: Target,
    state: BronzeState,
    search: Search,
    landed: Collection[str] | None,
) -> BronzeState | None:
    """The state with the file names that mention the data replaced. None if it can stay.

    A file that is still landed, or may have moved, keeps its name, or it would be loaded again.
    The new state takes over what is needed of one that a restore undid, which may have other names.
    """
    cursor = state.cursor_as(FilesCursor)
    if landed is None or not cursor.ledger:
        return None
    ledger, log = Ledger(transaction.log, cursor.ledger), DeliveryLog(transaction.log, cursor)
    undone = UndoneLoads.of(target)
    names = pl.Series(
        sorted({*ledger.entries["name"], *log.names(), *undone.loads}), dtype=pl.String
    )
    theirs = set(names.filter(is_named_after_them(names, search)))
    held = is_named_after_them(pl.Series(list(landed), dtype=pl.String), search)
    still_there = [name for name, is_theirs in zip(landed, held, strict=True) if is_theirs]
    nameless = {
        name: f"erased {uuid.uuid4().hex}"
        for name in theirs
        if not any(
            it.startswith(f"{name}/") or it == name or relation(name, it) in MOVES
            for it in still_there
        )
    }
    if target.standing.undone:
        state = replace(state, events=EventOrder(target).stored)
    elif not nameless:
        return None
    entries = (replace(it, name=nameless.get(it.name, it.name)) for it in ledger.read())
    parts = Ledger(transaction.log, ()).with_entries(transaction, entries)
    loads = {name: it for name, it in undone.loads.items() if name not in nameless}
    cursor = replace(log.renamed(transaction, nameless), ledger=parts, undone=loads)
    retracted = RetractedLoads(target.log, target.standing).stage(transaction)
    return state.with_cursor(replace(cursor, retracted=retracted), undone.last)
