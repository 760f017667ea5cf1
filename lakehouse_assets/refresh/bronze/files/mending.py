"""Deleting the rows that a bronze table read from a file which was only half written."""

import polars as pl

from lakehouse_assets.delta.operations.delete_update import delete_where
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.ingest.files.landing import LandedFile, digest
from lakehouse_assets.refresh.bronze.files.delivery_log import MEND, DeliveryLog
from lakehouse_assets.refresh.bronze.files.ledger import Entry, Ledger
from lakehouse_assets.refresh.bronze.files.survey import Task
from lakehouse_assets.refresh.bronze.files.undone_loads import UndoneLoads
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.step import Done
from lakehouse_assets.refresh.steps.target import Target

_ONE_WRITE_NS = 60 * 10**9
_SMALLEST_BUFFER = 4096


class HalfRowsError(Exception):
    """Of the file whose first delivery is `first`, only the first `kept` rows are right.

    The task goes on from `base`, which is an earlier file if this one was only its start.
    """

    def __init__(self, task: Task, first: int, kept: int, base: Entry) -> None:
        self.task, self.first, self.kept, self.base = task, first, kept, base
        self.is_void = base.first != first


def rewritten_halfway(
    log: DeliveryLog, file: LandedFile, base: Entry, *, is_cut: bool
) -> Entry | None:
    """The entry of the file that `base` replaced, if `base` was only its start, written again.

    A dump can also lose its last rows and regain them, but not by half a row, and hardly at once.
    """
    former = base.replaced
    if former is None or file.size < (former.size or 0):
        return None
    # A few whole rows, less than any writer's buffer, are a dump that then went back.
    is_dump = base.rows != 0 and (base.size or 0) < _SMALLEST_BUFFER and file.size == former.size
    is_soon = not is_dump and file.modified - (base.modified or 0) < _ONE_WRITE_NS
    was_cut = is_cut or base.size == 0 or any(it.mend for it in log.of_file(base.first))
    is_same = (is_soon or was_cut) and digest(file, former.size) == former.digest
    return former.starting(file) if is_same else None


def mend(target: Target, half: HalfRowsError) -> Done:
    """One commit. It has the number of the delivery that is to follow, and can be made again."""
    snapshot, content, number = target.snapshot, target.standing.content, half.task.delivery
    assert snapshot is not None
    log = DeliveryLog(target.log, content)
    deliveries = log.of_file(half.first)
    where = pl.col("_delivery").is_in([it.delivery for it in deliveries])
    if not half.is_void:  # Or else row 0 goes too: the truncate that begins a reload of DMS.
        where &= pl.col("_row") > half.kept
    counted = skipping_scan(snapshot).filter(where).group_by("_delivery").len().collect()
    lost = dict(counted.iter_rows())
    deliveries = [
        it._replace(mend=number, lost=lost[it.delivery]) if it.delivery in lost else it
        for it in deliveries
    ]
    reason = f"{sum(lost.values()):,} row(s) had been read from half of a file."
    if not (lost or half.is_void):
        return Done(Decision("incremental", reason), snapshot)
    with target.extending({}) as transaction:
        if lost:
            delete_where(transaction, snapshot, where)
        undone = UndoneLoads.of(target.log, target.standing)
        content = content | undone.stored | {"delivery": max(undone.last, number)}
        if half.is_void:
            deliveries = [it._replace(is_void=True) for it in deliveries]
        ledger = Ledger(target.log, content["ledger"])
        content["ledger"] = ledger.with_entries(transaction, [half.base])
        transaction.state = StateDraft(content | log.extended(transaction, deliveries, log.order))
        after = transaction.commit("DELETE", {"reason": reason, MEND: str(number)})
    return Done(Decision("incremental", reason), after, 0, transaction.rows_removed)
