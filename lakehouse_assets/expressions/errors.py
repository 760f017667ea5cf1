"""SQL errors, with suggestions and a caret at their place in the statement."""

import difflib
from collections.abc import Iterable

from sqlglot import exp
from sqlglot.errors import ParseError

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.storage.redaction import mask_sql

_WIDTH = 100


class SqlError(DeclarationError):
    """A statement is wrong, or asks for what is not supported."""

    def __init__(self, message: str, at: exp.Expr | int | None = None) -> None:
        super().__init__(message)
        self.at = start_of(at) if isinstance(at, exp.Expr) else at
        """The offset in the statement's text."""


def unsupported(what: str, at: exp.Expr | int | None = None, advice: str = "") -> SqlError:
    return SqlError(f"{what} is not supported. {advice}".rstrip(), at)


def syntax_error(error: ParseError, otherwise_at: int) -> SqlError:
    cause = str(error).split("\n")[0].rstrip(".")
    if cause.startswith("Required keyword"):
        cause = "something is missing here"
    at = error.errors[0].get("start") if error.errors else None
    return SqlError(f"Syntax error: {cause[0].lower()}{cause[1:]}.", at or otherwise_at)


def allow_only(node: exp.Expr, *known: str) -> None:
    """Refuse a node that has arguments other than `known`, so that no clause is ever ignored."""
    for key, part in node.args.items():
        if key not in known and part is not None and part is not False and part != []:
            first = part[0] if isinstance(part, list) else part
            if isinstance(first, exp.Expr):
                raise unsupported(f"`{excerpt(first)}`", start_of(first) or node)
            raise unsupported(f"{key.strip('_').upper()} in `{excerpt(node)}`", node)


def excerpt(node: exp.Expr) -> str:
    text = " ".join(node.sql("databricks", comments=False).split())
    return text if len(text) <= 60 else text[:57] + "..."


def start_of(node: exp.Expr) -> int | None:
    return min((each.meta["start"] for each in node.walk() if "start" in each.meta), default=None)


def suggest(name: str, known: Iterable[str], kind: str) -> str:
    """A sentence that suggests one of `known`, or lists them."""
    names = {each.lower(): each for each in known}
    if close := difflib.get_close_matches(name.lower(), names, 1):
        return f'Did you mean "{names[close[0]]}"?'
    listed = ", ".join(list(names.values())[:20]) + (", ..." if len(names) > 20 else "")
    return f"The {kind} are {listed}." if names else f"There are no {kind}."


def caret_at(text: str, offset: int) -> str:
    """The line and column, then the line with a caret under that place."""
    start = text.rfind("\n", 0, offset) + 1
    number, column = text.count("\n", 0, start) + 1, offset - start
    line = mask_sql(text)[start:].split("\n")[0].replace("\t", " ")
    skipped = max(0, column - _WIDTH // 2) if len(line) > _WIDTH else 0
    shown = line[skipped : skipped + _WIDTH].rstrip()
    return f"At line {number}, column {column + 1}:\n  {shown}\n  {' ' * (column - skipped)}^"
