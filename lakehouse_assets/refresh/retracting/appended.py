"""Finding the rows that retracted deliveries gave an appended table."""

from __future__ import annotations

from collections.abc import Callable

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.delete_update import delete_where
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.scanning import collect_keys
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import take_matching
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.streaming.arrival import ParsedFunction
from lakehouse_assets.refresh.retracting.taken import Taken
from lakehouse_assets.refresh.steps.slices import passed_on
from lakehouse_assets.refresh.streaming.modes.mode import Fields
from lakehouse_assets.refresh.streaming.replay_basis import CAUSES

Change = Callable[[Transaction], Fields]
"""Stages the change of the rows, and gives the fields of the state that change with them."""

# Only after one of these may a row not have its delivery in the column.
_OF_THE_COLUMN = ("function", "unrecorded", "edited")


def by_delivery(taken: Taken) -> pl.Expr | None:
    """The condition for those rows, if the function hands `_delivery` on."""
    root = taken.function.root if isinstance(taken.function, ParsedFunction) else None
    for name, origin in passed_on(root).items():
        if origin == (0, "_delivery"):
            taken.check_repeatable(since=taken.numbers[0], but_for={*CAUSES} - {*_OF_THE_COLUMN})
            return pl.col(name).is_in(taken.numbers)
    return None


def deleting_where(table: Snapshot, where: pl.Expr) -> Change:
    def stage(transaction: Transaction) -> Fields:
        delete_where(transaction, table, where)
        return {"row_order": None}

    return stage


def deleting_by_value(taken: Taken, table: Snapshot) -> Change:
    """Run the function on the retracted rows again, and find what it gives in the table."""
    taken.check_repeatable(since=taken.numbers[0])
    given = taken.rules.kept(taken.flagged).select(taken.function.schema.names())
    rows = fit(table.name, given, table.metadata.schema)
    equal = collect_keys(table, rows)
    located = take_matching(equal, rows)
    if located.height < rows.height:
        raise Unprovable("it does not hold all the rows that its function gives for them now")
    # Which of them stays would decide the order of arrival for the tables below.
    if equal.height > rows.height:
        raise Unprovable(
            "other files gave it some of the very same rows, and it has no _delivery column to "
            "tell them apart"
        )

    def stage(transaction: Transaction) -> Fields:
        transaction.delete(located)
        return {"row_order": None}

    return stage
