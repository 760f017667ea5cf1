"""Words that tell a header from a row of data, where the shape of the rows does not."""

import re
from collections.abc import Sequence

_COMMON = """
    account address age album amount area artist author balance brand category city class code
    color colour column comment company cost count country currency customer date day department
    desc description domain email employee field file firm gender group host id item key kind
    label language level line location login manager message model month name note number order
    owner path phone price product qty quantity question rank rating reason ref region result role
    score sex size sku state status store street subject supplier tag target team term text time
    title total type unit url user username value vendor version weight word year zip
"""
_NAMES = frozenset(it + ending for it in _COMMON.split() for ending in ("", "s"))
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_SNAKE = re.compile(r"[a-z]+(?:_[a-z]+)+|[A-Z]+(?:_[A-Z]+)+")
_NO_NAME = re.compile(
    r"[$€£(<>~]\s*[-+]?\d.*|[-+]?\d[\d.,]*(?:%|[eE][-+]?\d+)|[A-Z]+\d+[A-Z][A-Z\d ]*"
    r"|(?i:unknown|absent|missing|pending|never|tb[acd]|free|not \w+)"
)


def share_of_names(cells: Sequence[str]) -> float:
    """The share of cells that end in a common column name or are in snake case."""

    def is_name(cell: str) -> bool:
        words = _WORDS.findall(cell)
        return bool(_SNAKE.fullmatch(cell) or (0 < len(words) < 4 and words[-1].lower() in _NAMES))

    return sum(is_name(it.strip()) and "@" not in it for it in cells) / max(len(cells), 1)


def stands_for_a_value(cell: str) -> bool:
    """Whether it is what people write in a column of numbers or dates, as "unknown" or "$5"."""
    return bool(_NO_NAME.fullmatch(cell.strip()))
