"""Assembles the page's data for one table, within its byte budget."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.history import paths_of
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.explorer.document import encoded
from lakehouse_assets.explorer.limits import PAGE_BYTES, Limits
from lakehouse_assets.explorer.table.commits import describe_version, raw_actions
from lakehouse_assets.explorer.table.definitions import describe_definition
from lakehouse_assets.explorer.table.faults import or_fault
from lakehouse_assets.explorer.table.maintenance import describe_consumers, describe_vacuum
from lakehouse_assets.explorer.table.pinned import PinnedLog
from lakehouse_assets.explorer.table.ranges import describe_ranges
from lakehouse_assets.explorer.table.replay import Life, Replay, Step, replay
from lakehouse_assets.explorer.table.samples import sample_changes, sample_rows
from lakehouse_assets.explorer.table.shrinking import lower_limits
from lakehouse_assets.explorer.text import log_text


def describe_table(log: Log, limits: Limits, most_bytes: int = PAGE_BYTES) -> Json:
    """The table's data. If it cannot be read: only its name, its location and a `fault`."""
    named = {"name": log_text(log.name), "location": log_text(log.store.uri)}
    return named | or_fault(log.name, partial(_fitted, log, limits, most_bytes))


def describe_upkeep(past: Replay, most_files: int) -> Json:
    return {
        "vacuums": [
            or_fault(past.log.name, partial(describe_vacuum, past, retain, most_files))
            for retain in (None, timedelta(0))
        ],
        "consumers": or_fault(past.log.name, partial(describe_consumers, past)),
    }


def describe_files(past: Replay, lives: Sequence[Life]) -> list[Json]:
    numbers = {path: n for n, path in enumerate(dict.fromkeys(it.file.path for it in past.lives))}
    return [_describe_file(past.log, it, numbers[it.file.path] + 1) for it in lives]


def _fitted(log: Log, limits: Limits, most_bytes: int) -> Json:
    past = replay(PinnedLog(log.name, log.store))
    upkeep = describe_upkeep(past, limits.vacuumed_files)
    while len(encoded(table := _described(past, limits) | upkeep)) > most_bytes:
        if limits == (limits := lower_limits(limits, table, most_bytes)):
            raise DeclarationError(
                f"{log.name}: not even its latest version fits its share of the page. Explore it "
                "alone, or read its history with lakehouse sql."
            )
        for plan in upkeep["vacuums"]:
            if isinstance(plan, dict) and "files" in plan:
                del plan["files"][limits.vacuumed_files :]
    return table


def _described(past: Replay, limits: Limits) -> Json:
    steps = past.steps[-limits.versions :]
    in_view = [it for it in past.lives if it.is_live(steps[0].version - 1, steps[-1].version)]
    width = min(len(steps[-1].definition.metadata.struct["fields"]), limits.columns)
    lives = _most_recent(in_view, min(limits.files, limits.ranges // max(width, 1)))
    ranges, filters = describe_ranges(steps, lives, limits.columns)
    definitions = {it: index for index, it in enumerate(filters)}
    readable = past.whole_versions(past.log.has)
    return past.extent() | {
        "readable": readable,
        "versions": [
            describe_version(past.log, step, limits.entries)
            | {"definition": definitions[step.definition]}
            | _details(past, step, readable, limits)
            for step in steps
        ],
        "definitions": [
            describe_definition(it, limits) | {"filters": filters[it]} for it in definitions
        ],
        "files": describe_files(past, lives),
        "ranges": ranges,
        "leftOut": list(_left_out(past, steps, len(in_view), len(lives), limits)),
    }


def _most_recent(lives: Sequence[Life], most: int) -> list[Life]:
    """Keep `most` files in their order, preferring live ones, then the most recently removed."""
    ranked = sorted(lives, key=lambda it: (it.end is None, it.end or 0, it.start), reverse=True)
    kept = set(ranked[:most])
    return [life for life in lives if life in kept]


def _details(past: Replay, step: Step, readable: list[list[int]], limits: Limits) -> Json:
    name, commit, age = past.log.name, step.commit, past.steps[-1].version - step.version
    details: Json = {}
    if commit and age < limits.logged_versions:
        details["log"] = or_fault(
            name, partial(raw_actions, past.log, commit, limits.actions_of_a_kind)
        )
    if age < limits.sampled_versions:
        snapshot = past.snapshot(step)
        if any(first <= step.version <= last for first, last in readable):
            details["sample"] = or_fault(name, partial(sample_rows, snapshot, limits))
        if commit and commit.changes_data:
            details["changes"] = or_fault(name, partial(sample_changes, snapshot, commit, limits))
    return details


def _describe_file(log: PinnedLog, life: Life, number: int) -> Json:
    file = life.file
    record = {
        "number": number,
        "path": log_text(file.path),
        "size": file.size,
        "rows": file.stored_rows,
        "start": life.start,
        "end": life.end,
    }
    flags = {"hidden": file.dead_rows, "isGone": not all(map(log.has, paths_of(file)))}
    return record | {key: value for key, value in flags.items() if value}


def _left_out(
    past: Replay, steps: Sequence[Step], files: int, kept: int, limits: Limits
) -> Iterator[str]:
    if len(steps) < len(past.steps):
        first, last = past.steps[0].version, steps[0].version - 1
        yield f"Versions {first} to {last}. The page has the newest {len(steps):,}."
    if files > kept:
        yield f"{files - kept:,} of {files:,} files. Each version's totals count them all."
    if len(steps) > limits.sampled_versions:
        yield f"Rows and changes before version {steps[-limits.sampled_versions].version}."
    if len(steps) > limits.logged_versions:
        yield f"The log's JSON before version {steps[-limits.logged_versions].version}."
    definitions = {step.definition for step in steps}
    if any(len(it.metadata.struct["fields"]) > limits.columns for it in definitions):
        yield f"Columns after the first {limits.columns}."
