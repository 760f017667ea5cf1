"""Regular expressions as Java matches them, for the cases in which RE2 finds other matches.

In Java, `$` also matches before a last line break, and an empty match may follow any other.
"""

import json
import re
from collections.abc import Callable, Iterator

from lakehouse_assets.errors import DataError

BREAKS = "\n\r\x85\u2028\u2029"
"""What ends a line in Java."""
_PIECE = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?]?(?:\\.|\[[^]\\]*]|[^]])*]|\(\?<(?=\w)|.", re.DOTALL
)
_IN_PYTHON = {
    "$": rf"(?:(?=(?:\r\n|[{BREAKS}])?\Z)(?<!\r(?=\n)))",
    r"\z": r"\Z",
}


def has_dollar(pattern: str) -> bool:
    """Whether it has a `$` that stands for the text's end."""
    return "$" in _PIECE.findall(pattern) and not re.search(
        r"\(\?[a-zA-Z]*m[a-zA-Z-]*[:)]", pattern
    )


def portable(pattern: str) -> str:
    """As RE2 and Python spell it. Their dot would match a carriage return."""
    dot = "." if re.search(r"\(\?[a-zA-Z]*[sd][a-zA-Z-]*[:)]", pattern) else f"[^{BREAKS}]"
    return _PIECE.sub(lambda it: {".": dot, "(?<": "(?P<"}.get(it[0], it[0]), pattern)


def may_match_nothing(pattern: str) -> bool:
    """Whether an empty match may follow another match."""
    is_at_start = pattern.startswith("^") and "|" not in pattern
    found = None if is_at_start else _compiled(pattern)
    return found is not None and found.match("") is not None


def java_regex(function: str, pattern: str, argument: str | int) -> Callable[..., str | None]:
    """`argument` is the group to extract, or the replacement. A list comes as JSON."""
    regex = _compiled(pattern)

    def result(text: str, limit: str = "0") -> str | None:
        if regex is None:
            raise DataError(
                "This pattern's $ cannot be matched before a last line break, as Spark would. "
                "Write \\z for the very end, or trim the text"
            )
        matches = list(_matches(regex, text))
        match function:
            case "matches":
                return str(bool(matches))
            case "extract":
                return (matches[0][argument] or "") if matches else ""
            case "extract_all":
                return json.dumps([it[argument] or "" for it in matches])
            case "replace":
                new = [_expanded(it, str(argument)) for it in matches]
                return "".join(map(str.__add__, _between(text, matches), [*new, ""]))
        cuts = [it for it in matches if it.end()]
        return json.dumps(_between(text, cuts[: int(limit) - 1] if int(limit) > 0 else cuts))

    return result


def _compiled(pattern: str) -> re.Pattern[str] | None:
    """None if Python lacks its syntax, or would read a class such as [[:alpha:]] differently."""
    if any(
        re.match(r"\[.*(\[|&&|--|\|\||~~)", re.sub(r"\\.", "x", it))
        for it in _PIECE.findall(pattern)
    ):
        return None
    respelled = {**_IN_PYTHON, "$": _IN_PYTHON["$"] if has_dollar(pattern) else "$"}
    try:
        return re.compile(
            _PIECE.sub(lambda it: respelled.get(it[0], it[0]), portable(pattern)), re.ASCII
        )
    except re.error:
        return None


def _matches(regex: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """After an empty match Python would try for a longer one at the same place."""
    at = 0
    while at <= len(text) and (found := regex.search(text, at)):
        yield found
        at = found.end() + (not found[0])


def _between(text: str, matches: list[re.Match[str]]) -> list[str]:
    edges = [0, *(edge for it in matches for edge in it.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _expanded(found: re.Match[str], replacement: str) -> str:
    return re.sub(r"\$(\d)|\\(.)", lambda it: it[2] or found[int(it[1])] or "", replacement)
