"""Matching paths against a glob, leaving out hidden and unfinished files."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

MARKER = "_SUCCESS"
"""The file that says that its folder is complete."""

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
def name_test(part: str) -> Callable[[str], object]:
    """A test for one part of a glob. A hidden name matches only if the part spells it out."""
    starts = [start for start in _HIDDEN_STARTS if not part.startswith(start)]
    ends = [end for end in _UNFINISHED_ENDS if not part.lower().endswith(end)]
    # One expression, so that a long listing calls no Python for each name.
    refused = [f"[{re.escape(''.join(starts))}]", f"(?i:{_any_of(_SYSTEM_FILES)})\\Z"]
    ending = re.split(r"[*?\]]", part)[-1].lower()
    if ends := [end for end in ends if end.endswith(ending) or ending.endswith(end)]:
        refused.append(f"(?is:.*(?:{_any_of(ends)}))\\Z")
    return re.compile(f"(?!{'|'.join(refused)}){fnmatch.translate(part)}").match


def _any_of(texts: Sequence[str]) -> str:
    return "|".join(map(re.escape, texts))


def takes_path(parts: Sequence[str], names: Sequence[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return takes_path(parts[1:], names) or (
            bool(name_test("*")(names[0])) and takes_path(parts, names[1:])
        )
    return bool(name_test(parts[0])(names[0])) and takes_path(parts[1:], names[1:])
