"""Calling an extract's function: checking what it yields, and keeping its cursor out of errors."""

import json
import math
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from lakehouse_assets.delta.failures import summary
from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.storage.redaction import MASK, SHORT

Function = Callable[[Any], Iterable[tuple[Any, Any]]]
_END = object()


def pages(function: Function, cursor: str) -> Generator[tuple[Any, str]]:
    """Yield its rows and its cursor as JSON. Text cannot be changed after the yield."""

    def called() -> Generator[Any]:
        yield from function(json.loads(first))

    first, running = cursor, called()
    try:
        while (page := _next(running, first, cursor)) is not _END:
            if not isinstance(page, tuple) or len(page) != 2:
                raise DataError(
                    f"its function yielded a {type(page).__name__}, and not a pair. Write: yield "
                    "rows, cursor."
                )
            _check_json(page[1], 0)
            cursor = json.dumps(page[1], sort_keys=True)
            yield page[0], cursor
    finally:
        running.close()


def _next(running: Iterator[Any], *cursors: str) -> Any:
    try:
        return next(running, _END)
    except Exception as error:
        said = summary(error)
        frames = [it for it in traceback.extract_tb(error.__traceback__) if it.filename != __file__]
    own = [it for it in frames if it.filename == frames[0].filename]
    place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
    texts = {text for it in cursors for text in _texts(json.loads(it)) if len(text) >= SHORT}
    for text in sorted(texts, key=len, reverse=True):
        for spelling in (text, quote(text), quote(text, safe=""), quote_plus(text)):
            said = said.replace(spelling, MASK)
    # Not chained: an HTTP client's error has the URL, and so the cursor, in many places.
    raise DataError(f"its function failed{place}: {said}")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _check_json(value: Any, depth: int) -> None:
    """Refuse what would not come back as it went. The message shows no value."""
    if depth > limits.NESTING:
        fault = "too many levels"
    elif isinstance(value, dict) and not all(isinstance(it, str) for it in value):
        fault = "a key that is not text"
    elif isinstance(value, float) and not math.isfinite(value):
        fault = "a number that is not finite"
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _check_json(item, depth + 1)
        return
    elif value is None or isinstance(value, str | int | float):
        return
    else:
        fault = f"a {type(value).__name__}"
    raise DataError(
        f"its function yielded a cursor with {fault}, which JSON cannot hold, so those rows were "
        "not loaded. Use text, numbers, lists and dicts: a time can be time.isoformat()."
    )
