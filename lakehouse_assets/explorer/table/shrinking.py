"""Lowers a table's limits when its data is too large for its share of the page."""

from dataclasses import replace

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.explorer.document import encoded
from lakehouse_assets.explorer.limits import Limits

_DETAILS = ("log", "sample", "changes")


def lower_limits(limits: Limits, table: Json, most_bytes: int) -> Limits:
    """Lower the limit of the largest part. Once each part has one item, halve all limits."""
    parts = {name: part for name, part in _parts(table, limits).items() if part[1] > 1}
    if not parts:
        return limits.halved()
    name = max(parts, key=lambda it: parts[it][0])
    size, count = parts[name]
    # No part goes below an equal share for the sake of the others.
    room = max(size - (len(encoded(table)) - most_bytes), most_bytes // 4)
    return replace(limits, **{name: max(1, int(count * 0.9 * min(room / size, 0.9)))})


def _parts(table: Json, limits: Limits) -> dict[str, tuple[int, int]]:
    """The size in bytes and the number of items of each part, by the name of its limit."""
    versions = table["versions"]
    log, sample, changes = ([it.get(key) for it in versions] for key in _DETAILS)
    timeline = [{k: v for k, v in it.items() if k not in _DETAILS} for it in versions]
    parts = {
        "logged_versions": (log, min(len(versions), limits.logged_versions)),
        "sampled_versions": ([sample, changes], min(len(versions), limits.sampled_versions)),
        "files": ([table["files"], table["ranges"]], len(table["files"])),
        "versions": ([timeline, table["definitions"]], len(versions)),
    }
    return {name: (len(encoded({name: it})), count) for name, (it, count) in parts.items()}
