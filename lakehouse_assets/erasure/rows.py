"""Deleting the rows from a bronze or streaming table, and from its state."""

import uuid
from collections.abc import Collection
from pathlib import PurePosixPath

import polars as pl

from lakehouse_assets.delta.operations.delete_update import delete_where, update_where
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.erasure.keys import without_events, without_keys
from lakehouse_assets.erasure.search.copies import Search
from lakehouse_assets.ingest.names.moved_names import MOVES, relation
from lakehouse_assets.model.writes import ByKey, Scd2
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.bronze.files.ledger import Ledger
from lakehouse_assets.refresh.expectations.outbox import Outbox
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.steps.erasing import ERASE
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import replay_basis


def erase_rows(target: Target, search: Search, landed: Collection[str] | None) -> None:
    """One commit, whose state names no file or sample that has the rows.

    `landed` names the files that a bronze table's source still has.
    """
    assert target.snapshot is not None
    found, write = target.standing, target.dataset.write
    content = dict(found.content)
    content |= replay_basis.after_erasure(content)
    with Transaction(target.log, target.snapshot, target.snapshot.metadata) as transaction:
        if isinstance(write, Scd2):
            content |= without_events(transaction, write, content["events"], search)
        else:
            _take_out(transaction, search)
        if isinstance(write, ByKey) and search.where is not None:
            content |= without_keys(transaction, target, search.where)
        if landed is not None and content.get("ledger"):
            content |= _without_names(transaction, content, search, landed)
        if "checks" in content and write is not None:
            content["checks"] = {k: v | {"sample": []} for k, v in content["checks"].items()}
        if "quarantine" in content and (held := Quarantine.of(target).table.snapshot):
            outbox = Outbox(target, replaces=False)
            outbox.add(pl.DataFrame(schema=held.metadata.schema))
            content |= outbox.stage(transaction)
        # What a restore set aside of bronze is only the names of files, and is still needed.
        undone = found.undone.id if found.undone and write is None else None
        transaction.state = StateDraft(content, undone=undone)
        transaction.commit(ERASE)


def is_named_after_them(names: pl.Series, search: Search) -> pl.Series:
    """As with customers/ann@example.com.json."""
    stems = pl.Series([str(PurePosixPath(it).with_suffix("")) for it in names], dtype=pl.String)
    return search.mentions(names) | search.mentions(stems)


def _take_out(transaction: Transaction, search: Search) -> None:
    snapshot = transaction.snapshot
    assert snapshot is not None
    rows = skipping_scan(snapshot)
    if (where := search.theirs(rows)) is not None:
        delete_where(transaction, snapshot, where)
    stays = pl.lit(True) if where is None else ~where.fill_null(False)
    if redaction := search.redaction(rows.filter(stays)):
        update_where(transaction, snapshot, redaction.where & stays, redaction.values)


def _without_names(
    transaction: Transaction, content: Json, search: Search, landed: Collection[str]
) -> Json:
    """A file that is still there keeps its name in the ledger, or it would be loaded again.

    So does one that may have moved since the last refresh.
    """
    ledger, log = Ledger(transaction.log, content["ledger"]), DeliveryLog(transaction.log, content)
    names = pl.Series(sorted({*ledger.entries["name"], *log.names()}), dtype=pl.String)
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
    if not nameless:
        return {}
    entries = (it._replace(name=nameless.get(it.name, it.name)) for it in ledger.read())
    parts = Ledger(transaction.log, ()).with_entries(transaction, entries)
    return {"ledger": parts, **log.renamed(transaction, nameless)}
