"""The one commit that takes deliveries out of a bronze table, its ledger and its log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.delete_update import delete_where
from lakehouse_assets.delta.operations.retyping import with_types
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.delta.state.removals import RETRACT, RETRACTION, RETRACTIONS, retractions
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery
from lakehouse_assets.refresh.bronze.files.undone_loads import UndoneLoads
from lakehouse_assets.refresh.bronze.retracted import RetractedLoad, RetractedLoads
from lakehouse_assets.retraction.choice import Loaded
from lakehouse_assets.retraction.columns import (
    delete_with_columns,
    delete_with_types,
    layouts_without,
)
from lakehouse_assets.retraction.full_loads import events_without
from lakehouse_assets.state.bronze import BronzeState, LoadCounts
from lakehouse_assets.state.sources import LedgerEntry


def count_rows(table: Snapshot, chosen: Sequence[Delivery]) -> dict[int, tuple[int, int]]:
    """The rows of each delivery that has any, and how many of them have a rescued value."""
    rows = skipping_scan(table).filter(_of(chosen)).select("_delivery", "_rescued")
    counts = rows.group_by("_delivery").agg(pl.len(), pl.count("_rescued")).collect()
    return {number: (count, rescued) for number, count, rescued in counts.iter_rows()}


def take_out(
    loaded: Loaded,
    chosen: Sequence[Delivery],
    counts: Mapping[int, tuple[int, int]],
    columns: Collection[str],
    types: Mapping[str, pl.DataType],
    reason: str,
) -> Snapshot:
    """Also drops the `columns`, and gives others the narrower `types`."""
    table, state = loaded.table, loaded.target.standing.content
    assert isinstance(state, BronzeState)
    number, firsts = retractions(table) + 1, {it.first for it in chosen}
    entries = loaded.ledger.read(pl.col("first").is_in(list(firsts)))
    fields = [it for it in table.metadata.struct["fields"] if it["name"] not in columns]
    metadata = table.metadata.with_fields(fields) if columns else table.metadata
    metadata, stated = with_types(metadata, types) if types else metadata, {}
    with Transaction(table.log, table, metadata, may_rewrite=True) as transaction:
        if types:
            count = sum(rows for rows, _ in counts.values())
            stated = delete_with_types(transaction, _of(chosen), count)
        elif columns:
            delete_with_columns(transaction, table, _of(chosen), columns)
        elif counts:
            delete_where(transaction, table, _of(chosen))
        changed = [*_put_back(loaded, entries, firsts), *_without_former(loaded, firsts)]
        ledger = loaded.ledger.with_entries(transaction, changed, [it.name for it in entries])
        void = [it._replace(is_void=True) for it in chosen]
        records = [*_records(chosen, entries, counts, number)]
        cursor = replace(
            loaded.log.extended(transaction, [*void, *_neighbours(loaded, chosen, changed)]),
            ledger=ledger,
            retracted=RetractedLoads.of(table).stage(transaction, records),
        )
        state = replace(
            state.with_cursor(cursor, UndoneLoads.of(loaded.target).last),
            layouts=layouts_without(state.layouts, columns),
            events=events_without(loaded, {it.delivery for it in chosen}),
            last_load=_last_load(state.last_load, counts),
        )
        transaction.state = StateDraft(state)
        transaction.applications[RETRACTIONS] = number
        return transaction.commit(RETRACT, {"reason": reason, RETRACTION: str(number), **stated})


def _of(chosen: Sequence[Delivery]) -> pl.Expr:
    return pl.col("_delivery").is_in([it.delivery for it in chosen])


def _records(
    chosen: Sequence[Delivery],
    entries: Sequence[LedgerEntry],
    counts: Mapping[int, tuple[int, int]],
    number: int,
) -> Iterator[RetractedLoad]:
    """Only a name's last content is barred: putting an earlier one back is a change of content."""
    last = {it.name: it.delivery for it in chosen}
    for each in chosen:
        content = (
            (each.digest, each.size, each.modified) if last[each.name] == each.delivery else ()
        )
        if any(it.first == each.first for it in entries):
            content = ()
        yield RetractedLoad(each.delivery, number, counts.get(each.delivery, (0,))[0], *content)
    for it in entries:
        yield RetractedLoad(it.delivery, number, 0, it.digest, it.size, it.modified)


def _put_back(
    loaded: Loaded, entries: Sequence[LedgerEntry], firsts: Collection[int]
) -> Iterator[LedgerEntry]:
    """The entries of the files that the retracted ones were written over."""
    is_placed = pl.col("first").is_in([*firsts, *loaded.ledger.entries["first"].drop_nulls()])
    names = pl.col("name").is_in([it.name for it in entries])
    rows = loaded.log.frame().filter(names, ~is_placed, pl.col("digest").is_not_null())
    for it in map(Delivery._make, rows.unique("name", keep="last").rows()):
        assert it.digest is not None
        yield LedgerEntry(it.name, "", it.digest, it.delivery, it.first, it.size, it.modified)


def _without_former(loaded: Loaded, firsts: Collection[int]) -> Iterator[LedgerEntry]:
    for entry in loaded.ledger.read(pl.col("former").is_not_null()):
        if entry.replaced and entry.replaced.first in firsts and entry.first not in firsts:
            yield replace(entry, former=None)


def _neighbours(
    loaded: Loaded, chosen: Sequence[Delivery], staying: Sequence[LedgerEntry]
) -> Iterator[Delivery]:
    """The deliveries that were found together with them, now with fewer files beside."""
    names, numbers = {it.name for it in staying}, [it.delivery for it in chosen]
    gone = Counter((it.found, it.name.rpartition("/")[0]) for it in chosen if it.name not in names)
    rows = loaded.log.frame().filter(pl.col("found").is_in([it for it, _ in gone if it]))
    for it in map(Delivery._make, rows.remove(pl.col("delivery").is_in(numbers)).rows()):
        if it.beside and (count := gone[it.found, it.name.rpartition("/")[0]]):
            yield it._replace(beside=it.beside - count)


def _last_load(latest: LoadCounts, counts: Mapping[int, tuple[int, int]]) -> LoadCounts:
    """The check of rescued values no longer fails for the retracted rows."""
    own = [
        it for number, it in counts.items() if number >= min(latest.deliveries, default=number + 1)
    ]
    return LoadCounts(
        rows=max(latest.rows - sum(rows for rows, _ in own), 0),
        rescued=max(latest.rescued - sum(rescued for _, rescued in own), 0),
        deliveries=tuple(it for it in latest.deliveries if it not in counts),
    )
