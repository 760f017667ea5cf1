"""Taking retracted rows out of a table's quarantine, and out of its rules' counts."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import polars as pl

from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.scanning import PLACE, skipping_scan
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.expectations import flag
from lakehouse_assets.ivm.streaming.arrival import BATCH
from lakehouse_assets.model.cells import as_text
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.sources.schema import RESERVED_START
from lakehouse_assets.refresh.expectations.outbox import Outbox
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.retracting.taken import Taken, held_at_once
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.events.flags import IS_TRUNCATE
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import QuarantineBatch

_OURS = pl.selectors.starts_with(RESERVED_START)
_COMPARED_WITH_SAMPLE = 1000


def quarantined(taken: Taken, where: pl.Expr | None) -> pl.DataFrame | None:
    """The quarantine's rows that came of the retracted ones. `where` picks them, if it is known."""
    if not taken.stored.quarantine:
        return None
    quarantine = Quarantine.of(taken.target)
    if (held := quarantine.table.snapshot) is None or quarantine.is_behind:
        raise Unprovable("its quarantine table is not in step with it")
    if where is not None:
        return held_at_once(skipping_scan(held).filter(where))
    rows = taken.rules.set_aside(_rows(taken.flagged)).drop(_OURS)
    located = quarantine.locate(fit(held.name, rows, held.metadata.schema))
    # People may delete the rows that they have dealt with.
    if located.height < rows.height and not quarantine.table.standing_or_blank.edited:
        raise Unprovable(f"{held.name} does not hold all the rows that its rules set aside now")
    return located.drop(PLACE)


def stage_removal(
    transaction: Transaction, target: Target, rows: pl.DataFrame | None
) -> QuarantineBatch | None:
    if rows is None:
        return None
    outbox = Outbox(target, replaces=False)
    outbox.add(rows.clear())
    outbox.remove(rows)
    return outbox.stage(transaction)


def checks_without(taken: Taken, stored: StreamingState) -> dict[str, Check]:
    """The rules' last results, less the retracted rows. With no telling, they start from zero."""
    checks, after = dict(stored.checks), stored.counted_after.get(taken.stored.input.id, 0)
    if not checks or taken.numbers[-1] <= after:
        return checks
    left = {name: Check(action=it.action, checked=0, failed=0) for name, it in checks.items()}
    with suppress(Unprovable):
        taken.check_repeatable(since=taken.numbers[0])
        rows = taken.rows.filter(pl.col(BATCH) > after)
        flagged = _rows(taken.flagged if rows.height == taken.rows.height else taken.given(rows))
        for rule in (it for it in taken.rules.all if it.name in checks):
            left[rule.name] = _less(checks[rule.name], flagged.height, flagged.filter(flag(rule)))
    return left


def _less(check: Check, checked: int, broken: pl.DataFrame) -> Check:
    failed = max(check.failed - broken.height, 0)
    is_few = broken.height <= _COMPARED_WITH_SAMPLE
    texts = list(as_text(broken.drop(_OURS))) if is_few else check.sample
    sample = tuple(row for row in check.sample if row not in texts)[:failed]
    return replace(
        check, checked=max(check.checked - checked, failed), failed=failed, sample=sample
    )


def _rows(flagged: pl.DataFrame) -> pl.DataFrame:
    return flagged.remove(IS_TRUNCATE) if IS_TRUNCATE in flagged.columns else flagged
