"""The clock for the timestamps of commits and files. Tests and simulations can set it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_sources: list[Callable[[], float]] = [time.time]


def now_ms() -> int:
    return int(_sources[-1]() * 1000)


def is_set() -> bool:
    return len(_sources) > 1


def to_datetime(milliseconds: int) -> datetime:
    return EPOCH + timedelta(milliseconds=milliseconds)


@contextmanager
def using(seconds_since_epoch: Callable[[], float]) -> Iterator[None]:
    _sources.append(seconds_since_epoch)
    try:
        yield
    finally:
        _sources.pop()
