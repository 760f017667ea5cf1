"""Maintaining tables one at a time. A failure of one does not stop the others."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot, load_snapshot
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.transaction.rearranging import rearrange
from lakehouse_assets.delta.vacuum.log_cleaning import clean_log
from lakehouse_assets.delta.vacuum.vacuuming import vacuum
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.maintenance.health import diagnose
from lakehouse_assets.maintenance.report import Action, Maintenance, MaintenanceError, in_bytes
from lakehouse_assets.maintenance.tables import OwnTable
from lakehouse_assets.maintenance.trimming import trim
from lakehouse_assets.refresh.steps.ownership import check_owner
from lakehouse_assets.refresh.steps.progress import working

_logger = logging.getLogger(__name__)


def maintain_all(
    tables: Sequence[OwnTable], *, retain: timedelta | None, force: bool, dry_run: bool
) -> dict[str, Maintenance]:
    retention.check_retain("maintain", retain, force=force)
    reports = {it.name: maintain(it, retain=retain, force=force, dry_run=dry_run) for it in tables}
    if failures := [report.reason for report in reports.values() if report.failed]:
        raise MaintenanceError("\n".join(failures), reports)
    return reports


def maintain(
    table: OwnTable,
    *,
    rewrite: bool = True,
    delete: bool = True,
    retain: timedelta | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Maintenance:
    """Maintain a table. `rewrite` compacts, clusters and purges; `delete` trims and vacuums."""
    _logger.info("Maintaining %s", table.name)
    report = Maintenance(reason="")
    try:
        with explained(table.name), working(table.name, "being maintained"):
            if (snapshot := find_snapshot(table.log)) is None:
                return Maintenance(reason="It has not been built yet.")
            is_own = table.owner.name == table.name
            check_owner(snapshot if is_own else find_snapshot(table.owner), table.project)
            retention.check_stated(snapshot.metadata.with_properties(table.properties))
            files, size = len(snapshot.files), sum(file.size for file in snapshot.files)
            report = _after(replace(report, files_before=files, bytes_before=size), snapshot)
            if delete and table.keep is not None:
                report = _trim(report, table, table.keep, dry_run)
                report = _after(report, snapshot := load_snapshot(table.log))
            if rewrite:
                report = _rewrite(report, snapshot, dry_run)
            if delete:
                report = _delete(report, table, retain, force, dry_run)
    except LakehouseError as error:
        return replace(report, failed=True, reason=str(error))
    healthy = "" if report.actions else "It is healthy." if rewrite else "Nothing can be deleted."
    return replace(report, reason=f"{healthy}{report.reason}".strip())


def _trim(report: Maintenance, table: OwnTable, keep: timedelta, dry_run: bool) -> Maintenance:
    done, older = trim(table, keep, dry_run=dry_run), f"older than {retention.in_words(keep)}"
    if done.rows:
        why = f"{'Would trim' if dry_run else 'Trimmed'} {done.rows:,} row(s) that are {older}."
        report = _noted(report, "trim", why)
    kept = [f"Rows {older} stay, since {it.who} {it.why}." for it in done.needs]
    held_by = tuple(dict.fromkeys(it.who for it in done.needs))
    reason = " ".join([report.reason, *kept])
    return replace(report, reason=reason, rows_trimmed=done.rows, held_by=held_by)


def _rewrite(report: Maintenance, snapshot: Snapshot, dry_run: bool) -> Maintenance:
    findings = diagnose(snapshot).findings
    for action, why in findings.items():
        report = _noted(report, action, f"Would {action}: {why}" if dry_run else why)
    if dry_run or not findings:
        return report
    parameters = {"reason": " ".join(findings.values())}
    done = rearrange(snapshot.log, lambda now: diagnose(now).batches, "OPTIMIZE", parameters)
    return _after(report, done.snapshot)


def _delete(
    report: Maintenance, table: OwnTable, retain: timedelta | None, force: bool, dry_run: bool
) -> Maintenance:
    log, consumers, declared = table.log, table.consumers, table.properties
    # The vacuum goes first, since the commits that expire say which files are dead.
    swept = vacuum(
        log, retain, force=force, dry_run=dry_run, consumers=consumers, declared=declared
    )
    cleaned = clean_log(log, retain, dry_run=dry_run, consumers=consumers, declared=declared)
    verb = "Would delete" if dry_run else "Deleted"
    if swept.files:
        size, kept = sum(file.size for file in swept.files), retention.in_words(swept.retain)
        files = f"{len(swept.files):,} file(s) of {in_bytes(size)}"
        why = f"{verb} {files} that are past the retention of {kept}."
        report = _noted(report, "vacuum", why)
    if cleaned.files:
        why = f"{verb} the log before version {cleaned.oldest_kept}, which has expired."
        report = _noted(report, "clean_log", why)
    holds = {hold.who: hold for hold in (*swept.holds, *cleaned.holds)}
    waited_for = [who for who, hold in holds.items() if not hold.is_lapsed]
    deleted = sum(file.size for file in (*swept.files, *cleaned.files))
    return replace(
        report,
        reason=" ".join([report.reason, *(hold.reason for hold in holds.values())]),
        files_deleted=len(swept.files) + len(cleaned.files),
        bytes_deleted=deleted,
        disk_bytes=sum(file.size for file in swept.stored) - deleted,
        held_by=tuple(dict.fromkeys([*report.held_by, *waited_for])),
    )


def _noted(report: Maintenance, action: Action, why: str) -> Maintenance:
    return replace(report, actions=(*report.actions, action), reason=f"{report.reason} {why}")


def _after(report: Maintenance, snapshot: Snapshot) -> Maintenance:
    files, size = len(snapshot.files), sum(file.size for file in snapshot.files)
    return replace(report, version=snapshot.version, files_after=files, bytes_after=size)
