"""Matching paths against a glob, leaving out hidden and unfinished files."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

_WILDCARD = re.compile(r"[*?\[]")
# Spark and Hadoop hide what starts with "_" (_SUCCESS, _temporary) as Unix hides ".".
_HIDDEN_STARTS = (".", "_", "~", "#")
_UNFINISHED_ENDS = (
    *("~", ".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".download"),
    *(".inprogress", "._copying_", ".swp", ".lock", ".lck", ".crc"),
)
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def split_pattern(pattern: str) -> tuple[list[str], list[str]]:
    """Split a glob into its leading parts without wildcards and the rest."""
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    if pattern.endswith("/") or not parts or parts[-1] == "**":
        parts += ["*"] if parts[-1:] == ["**"] else ["**", "*"]
    fixed = next((at for at, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    return parts[:fixed], parts[fixed:]


@lru_cache(maxsize=256)
def name_test(part: str) -> Callable[[str], bool]:
    """A test for one part of a glob. A hidden name matches only if the part spells it out."""
    matches = re.compile(fnmatch.translate(part)).match
    starts = tuple(start for start in _HIDDEN_STARTS if not part.startswith(start))
    ends = tuple(end for end in _UNFINISHED_ENDS if not part.lower().endswith(end))

    def takes(name: str) -> bool:
        if not matches(name) or name.startswith(starts):
            return False
        lower = name.lower()
        return not lower.endswith(ends) and lower not in _SYSTEM_FILES

    return takes


def takes_path(parts: Sequence[str], names: Sequence[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return takes_path(parts[1:], names) or (
            name_test("*")(names[0]) and takes_path(parts, names[1:])
        )
    return name_test(parts[0])(names[0]) and takes_path(parts[1:], names[1:])
