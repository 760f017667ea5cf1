"""Reading the records at a dotted path inside a JSON document."""

from collections.abc import Iterator, Set
from typing import Any

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.columns import loose
from lakehouse_assets.ingest.schema.json.values import Item, Members, Values
from lakehouse_assets.model.quoting import quoted

_LISTED_KEYS = 20
_SEARCHED_LEVELS = 4


def records_at(values: Values, path: str) -> Iterator[Item]:
    """Stream the records of each document, without holding a document in memory."""
    while values.peek():
        yield from _below(values, path, path, 0)


def _below(values: Values, rest: str, path: str, depth: int) -> Iterator[Item]:
    """Follow the `rest` of the path from the next value, or from each element of it."""
    mark, line = values.peek(), values.line
    if depth > limits.NESTING:
        raise limits.too_deep(f"line {line}")
    if mark == "[":
        for _ in values.elements():
            yield from _below(values, rest, path, depth + 1)
        return
    keys: list[str] = []
    is_found = False
    for key in _keys(values):
        if key == rest:
            is_found = True
            yield from _records(values, path)
        elif rest.startswith(f"{key}."):
            is_found = True
            yield from _below(values, rest[len(key) + 1 :], path, depth + 1)
        else:
            keys += [key][: _LISTED_KEYS - len(keys)]
            _skip(values, depth + 1)
    if not is_found:
        place = f'"{path[: -len(rest) - 1]}"' if rest != path else "the document"
        raise BadFileError(
            f'line {line}: records="{path}" is not there: {place} has {_listed(keys)}. '
            "Mend records in lh.Files, or deliver the file again."
        )


def _records(values: Values, path: str) -> Iterator[Item]:
    mark, line = values.peek(), values.line
    if mark == "[":
        yield from (values.value() for _ in values.elements())
    elif mark == "n":  # Go and others write an empty list as null.
        values.value()
    else:
        keys: list[str] = []
        for key in _keys(values):
            keys += [key][: _LISTED_KEYS - len(keys)]
            _skip(values, 0)
        raise BadFileError(
            f'line {line}: records="{path}" is not an array: it has {_listed(keys)}. '
            "Give the dotted path of the array of records."
        )


def _keys(values: Values) -> Iterator[str]:
    if values.peek() == "{":
        yield from values.members()
    else:
        values.value()


def _skip(values: Values, depth: int) -> None:
    if depth > limits.NESTING:
        raise limits.too_deep(f"line {values.line}")
    if values.peek() == "[":
        for _ in values.elements():
            values.value()
    else:
        for _ in _keys(values):
            _skip(values, depth + 1)


def _listed(keys: list[str]) -> str:
    return ", ".join(quoted(key[:40]) for key in keys) or "no members"


def check_no_envelope(line: int, value: Any, expected: Set[str]) -> None:
    """Refuse a row whose nested records have more of the table's columns than it has itself.

    Any other envelope is one row, which loses nothing.
    """
    if type(value) is not Members:
        return
    own = len(expected & {loose(key) for key, _ in value})
    unexpected = Members(it for it in value if loose(it[0]) not in expected)
    for path, record in _nested_records(unexpected, _SEARCHED_LEVELS):
        if len(expected & {loose(key) for key, _ in record}) > own:
            raise BadFileError(
                f"line {line}: the table's columns are in the objects under {quoted(path)}. Pass "
                "that path as records= to lh.Files. To keep the document as one row, give its "
                "top member the type pl.String in schema."
            )


def _nested_records(value: Members, levels: int) -> Iterator[tuple[str, Members]]:
    """Yield the path and the first object of each nested array."""
    for key, item in value:
        if type(item) is Members and levels:
            yield from ((f"{key}.{path}", it) for path, it in _nested_records(item, levels - 1))
        elif type(item) is list and item and type(item[0]) is Members:
            yield key, item[0]
