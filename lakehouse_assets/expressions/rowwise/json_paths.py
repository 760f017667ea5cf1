"""Follows a path into JSON text, for get_json_object, json_tuple and `column:path`."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from lakehouse_assets.errors import DataError
from lakehouse_assets.expressions.rowwise.json_text import (
    MALFORMED,
    Fields,
    as_string,
    parse,
    written,
)

Step = str | int | list[str] | None
"""A field's exact name, an index, a name in any case (as a list of one), or None for `[*]`."""

_STEP = re.compile(r"\[\s*(\*)]|\[\s*(\d+)]|\['\s*([^']+)']|\.\s*([^.\[]+)")


def steps_of(path: str) -> list[Step] | None:
    """The steps of a path such as `$.a[0]`, or None if it is not one."""
    steps: list[Step] = []
    at = 1
    while match := _STEP.match(path, at):
        steps.append(None if match[1] else int(match[2]) if match[2] else match[3] or match[4])
        at = match.end()
    is_path = path.startswith("$") and at == len(path) and "*" not in steps
    return steps if is_path else None


def get_json_object() -> Callable[[str, str], str | None]:
    def follow(text: str, path: str) -> str | None:
        steps = steps_of(path)
        return None if steps is None else json_path(steps)(text)

    return follow


def json_path(steps: Sequence[Step]) -> Callable[[str], str | None]:
    """As in get_json_object, a `[*]` leaves out what lacks the path, and unwraps an only match."""

    def follow(text: str) -> str | None:
        value = parse(text, for_path=True)
        if value is MALFORMED or not (found := _matches(value, steps, is_wrapped=False)):
            return None
        return written(found[0]) if None in steps else as_string(found[0])

    return follow


def colon_path(steps: Sequence[Step]) -> Callable[[str], str | None]:
    """As in Databricks, a `[*]` always gives an array, with null for what lacks the path."""

    def follow(text: str) -> str | None:
        found = _at(parse(text, for_path=True), steps)
        return None if found is None else as_string(found)

    return follow


def _at(value: Any, steps: Sequence[Step]) -> Any:
    for place, step in enumerate(steps):
        if isinstance(step, str | list):
            value = next(iter(_fields(value, step)), None)
        elif not isinstance(value, list):
            return None
        elif step is not None:
            value = value[step] if step < len(value) else None
        else:
            rest = steps[place + 1 :]
            found = [_at(each, rest) for each in value]
            return [it for each in found for it in each or ()] if [*rest[:1]] == [None] else found
    return value


def _matches(value: Any, steps: Sequence[Step], *, is_wrapped: bool) -> list[Any]:
    """What the path finds, which is nothing or one value."""
    if not steps:
        return [value]
    step, rest = steps[0], steps[1:]
    if isinstance(step, str | list):
        for each in _fields(value, step):
            if each is not None and (found := _matches(each, rest, is_wrapped=is_wrapped)):
                return found
        return []
    if not isinstance(value, list):
        return []
    if step is not None:
        is_wrapped = is_wrapped or (bool(rest) and rest[0] is None)
        return _matches(value[step], rest, is_wrapped=is_wrapped) if step < len(value) else []
    if rest and rest[0] is None:
        value, rest, is_wrapped = _flat(value) if len(rest) == 1 else value, rest[1:], True
    found = [it for each in value for it in _matches(each, rest, is_wrapped=True)]
    return [found] if len(found) > 1 or (found and is_wrapped) else found


def _flat(value: Any) -> list[Any]:
    return [it for each in value for it in _flat(each)] if isinstance(value, list) else [value]


def _fields(value: Any, name: str | list[str]) -> list[Any]:
    if not isinstance(value, Fields):
        return []
    if isinstance(name, str):
        return [it for key, it in value if key == name]
    wanted = name[0].lower()
    found = [pair for pair in value if pair[0].lower() == wanted]
    if len(found) > 1 and len({key for key, _ in found}) > 1:
        raise DataError(
            f"The JSON has the field {name[0]} in several cases. Write ['{name[0]}'] for one"
        )
    return [it for _, it in found]


def json_field() -> Callable[[str, str], str | None]:
    """One column of json_tuple, in which the last of a repeated field counts."""

    def field(text: str, name: str) -> str | None:
        found = [it for it in _fields(parse(text, for_path=True), name) if it is not None]
        return as_string(found[-1]) if found else None

    return field


def json_array_length() -> Callable[[str], str | None]:
    return lambda text: str(len(it)) if type(it := parse(text, for_path=True)) is list else None


def json_object_keys() -> Callable[[str], str | None]:
    def keys(text: str) -> str | None:
        value = parse(text, for_path=True)
        return written([name for name, _ in value]) if isinstance(value, Fields) else None

    return keys
