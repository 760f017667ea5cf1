"""Table names, and lists of column names."""

import re
from collections.abc import Iterable

from lakehouse_assets.errors import DeclarationError

# A leading underscore is kept for our own folders.
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,127}")


def is_table_name(text: str) -> bool:
    parts = text.split(".")
    return len(parts) <= 2 and all(_IDENTIFIER.fullmatch(part) for part in parts)


def qualified_name(name: str, default_schema: str = "default") -> str:
    """Validate a table name, and return it as `schema.table`."""
    if not isinstance(name, str) or not is_table_name(name):
        raise DeclarationError(
            f'{name!r} is not a table name. Write "table" or "schema.table", each part a plain '
            "identifier: a letter, then letters, digits or underscores."
        )
    return name if "." in name else f"{default_schema}.{name}"


def column_names(names: str | Iterable[str] | None, option: str) -> tuple[str, ...]:
    """Validate an option that takes one column name or several."""
    if names is None:
        return ()
    if isinstance(names, str):
        return (names,)
    listed = tuple(names) if isinstance(names, Iterable) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise DeclarationError(f"{option} takes column names as text, not {names!r}.")
    if len(set(listed)) < len(listed):
        raise DeclarationError(f"{option} names a column twice: {list(listed)}.")
    return listed
