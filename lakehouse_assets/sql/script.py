"""Splits a script into statements without parsing them, so that each can fail on its own."""

import re
from dataclasses import dataclass

_PIECE = re.compile(
    r"""(?P<blank>\s+|--[^\n]*)|(?P<comment>/\*)|(?P<end>;)"""
    r"""|[rR](?:'[^']*'|"[^"]*")|'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|`[^`]*`"""
    r"""|(?P<open>['"`])|\w+|.""",
    re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


@dataclass(frozen=True)
class Statement:
    text: str
    offset: int
    """Where it starts in the script."""
    is_ended: bool
    """A semicolon follows it."""
    unclosed: int | None = None
    """Where, in `text`, a quote or comment opens that never closes."""


def statements(script: str) -> list[Statement]:
    found: list[Statement] = []
    start: int | None = None
    at = 0
    while piece := _PIECE.match(script, at):
        kind = piece.lastgroup
        end = _comment_end(script, at) if kind == "comment" else piece.end()
        if kind == "open" or end is None:
            start = at if start is None else start
            return [*found, Statement(script[start:], start, False, at - start)]
        if kind == "end" and start is not None:
            found.append(Statement(script[start:at], start, True))
            start = None
        elif kind is None and start is None:
            start = at
        at = end
    return found if start is None else [*found, Statement(script[start:], start, False)]


def _comment_end(script: str, start: int) -> int | None:
    """Spark's comments nest."""
    depth = 0
    for edge in _COMMENT_EDGE.finditer(script, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return None
