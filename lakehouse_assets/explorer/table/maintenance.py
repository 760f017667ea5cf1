"""The page's data on what a vacuum would delete, and how far each consumer has read."""

from datetime import timedelta

from lakehouse_assets.delta.iceberg.folder import ROOT as ICEBERG_FOLDER
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.state.consumers import consumer_holds, position_of, recorded_positions
from lakehouse_assets.delta.state.expiry_note import first_unread
from lakehouse_assets.delta.vacuum.vacuuming import vacuum
from lakehouse_assets.explorer.table.replay import Replay
from lakehouse_assets.explorer.text import log_text
from lakehouse_assets.state.records import STATE_FOLDER


def describe_vacuum(past: Replay, retain: timedelta | None, most_files: int) -> Json:
    plan = vacuum(past.log, retain, force=True, dry_run=True, only_clones=())
    doomed = {file.path for file in plan.files}
    data = {life.file.path for life in past.lives}
    listed = 0 if past.is_erased else most_files  # A partition's path may hold an erased value.
    return {
        "retain": retention.in_words(plan.retain),
        "count": len(plan.files),
        "size": sum(file.size for file in plan.files),
        "storedSize": sum(file.size for file in plan.stored),
        "files": [
            [log_text(file.path), file.size, _role(file.path, is_data=file.path in data)]
            for file in sorted(plan.files, key=lambda it: it.path not in data)[:listed]
        ],
        "readable": past.whole_versions(lambda path: path not in doomed and past.log.has(path)),
        "holds": [log_text(hold.reason) for hold in plan.holds],
    }


def _role(path: str, *, is_data: bool) -> str:
    if is_data:
        return "removed data file"
    if path.startswith("_change_data/"):
        return "change file"
    if path.startswith(f"{STATE_FOLDER}/"):
        return "state"
    if path.startswith(f"{ICEBERG_FOLDER}/"):
        return "Iceberg metadata"
    return "deletion vector" if path.endswith(".bin") else "named by no version in the log"


def describe_consumers(past: Replay) -> Json:
    if not (records := recorded_positions(past.log)):
        return {"each": []}
    snapshot, listing = load_snapshot(past.log), past.log.listing()
    holds = {hold.who: hold for hold in consumer_holds(snapshot)}
    found = []
    for name, recorded in sorted(records.items()):
        if (position := position_of(snapshot, name, recorded)) is None:
            continue
        if hold := holds.get(name):
            standing, reason = "lapsed" if hold.is_lapsed else "behind", hold.reason
        elif first_unread(snapshot, *position) < listing.oldest_commit:
            standing, reason = "lost", "The commits that it has yet to read have left the log."
        else:
            standing, reason = "current", "It has read every change to the rows."
        found.append({"name": name, "version": position[0], "standing": standing, "reason": reason})
    return {"each": found}
