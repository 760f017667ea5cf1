"""The names that AWS DMS gives its files."""

import re

_FULL_LOAD = re.compile(r"LOAD([0-9A-F]+)\b")
_CHANGES = re.compile(r"([0-9]{8})-([0-9]{6,12})\b")

BELOW_TABLE = r"(?:^|/)(?:(?:[0-9_-]+|[^/]*=[^/]*)/)*[^/]*$"
"""What follows the table's folder in a path: date folders, and the file's own name."""


def dms_order(name: str) -> tuple[int, str] | None:
    """A sort key: (0, counter) for a part of the full load, (1, time) for a change file."""
    base = name.rpartition("/")[2]
    if found := _FULL_LOAD.match(base):
        return 0, found[1].zfill(20)
    if found := _CHANGES.match(base):
        return 1, (found[1] + found[2]).ljust(20, "0")
    return None
