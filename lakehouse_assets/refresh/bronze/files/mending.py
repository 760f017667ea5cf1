"""Deleting the rows that a bronze table read from a file which was only half written."""

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.delete_update import delete_where
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.ingest.files.found import LandedFile
from lakehouse_assets.ingest.files.landing import digest
from lakehouse_assets.refresh.bronze.files.delivery_log import MEND, DeliveryLog
from lakehouse_assets.refresh.bronze.files.ledger import Ledger, as_start_of
from lakehouse_assets.refresh.bronze.files.survey import Task
from lakehouse_assets.refresh.bronze.files.undone_loads import UndoneLoads
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.sources import FilesCursor, LedgerEntry

_ONE_WRITE_NS = 60 * 10**9
_SMALLEST_BUFFER = 4096


class HalfRowsError(Exception):
    """The file that began as delivery `first` was read half written, after `kept` good rows.

    The task goes on from `base`, which is an earlier file if this one was only its start.
    """

    def __init__(self, task: Task, first: int, kept: int, base: LedgerEntry) -> None:
        self.task, self.first, self.kept, self.base = task, first, kept, base
        self.is_void = base.first != first


def rewritten_halfway(
    log: DeliveryLog, file: LandedFile, base: LedgerEntry, *, is_cut: bool
) -> LedgerEntry | None:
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
    return as_start_of(former, file) if is_same else None


def mend(target: Target, half: HalfRowsError) -> tuple[Snapshot, int]:
    """Delete the half rows in one commit, and give the new version and their count.

    The commit has the number of the delivery that is to follow, and can be made again.
    """
    snapshot, state, number = target.snapshot, target.standing.content, half.task.delivery
    assert snapshot is not None
    assert isinstance(state, BronzeState)
    log = DeliveryLog(target.log, state.cursor_as(FilesCursor))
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
        return snapshot, 0
    with target.extending({}) as transaction:
        if lost:
            delete_where(transaction, snapshot, where)
        if half.is_void:
            deliveries = [it._replace(is_void=True) for it in deliveries]
        undone = UndoneLoads.of(target)
        ledger = Ledger(target.log, log.cursor.ledger).with_entries(transaction, [half.base])
        cursor = replace(log.extended(transaction, deliveries), ledger=ledger, undone=undone.loads)
        retracted = RetractedLoads(target.log, target.standing).stage(transaction)
        cursor = replace(cursor, retracted=retracted)
        transaction.state = StateDraft(state.with_cursor(cursor, max(undone.last, number)))
        after = transaction.commit("DELETE", {"reason": reason, MEND: str(number)})
    return after, transaction.rows_removed
