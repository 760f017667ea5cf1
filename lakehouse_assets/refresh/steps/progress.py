"""The progress of long work, as log records. A terminal can draw a load's as a bar."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import Self

from lakehouse_assets.delta.transaction.writing import ON_WRITE
from lakehouse_assets.model.sources.source import GIVE_UP

LOGGER = logging.getLogger("lakehouse_assets.progress")

_SECONDS_A_LINE = 10
_SECONDS_OF_SILENCE = 5.0

_spoke: ContextVar[Event | None] = ContextVar("spoke", default=None)


@contextmanager
def working(table: str, doing: str) -> Iterator[None]:
    """Say now and then that the block is still at work, unless a `Progress` in it does.

    Once `GIVE_UP` is set, its next write is interrupted, and so its staged files are deleted.
    """
    began, rows, spoke, is_over = time.monotonic(), 0, Event(), Event()

    def count(more: int) -> None:
        nonlocal rows
        if (given_up := GIVE_UP.get()) and given_up.is_set():
            raise KeyboardInterrupt
        rows += more

    def report() -> None:
        pause = _SECONDS_OF_SILENCE
        while not is_over.wait(pause):
            if not spoke.is_set():
                written = f", {rows:,} rows written" if rows else ""
                seconds = time.monotonic() - began
                LOGGER.info("%s: still %s after %.0f s%s", table, doing, seconds, written)
            spoke.clear()
            pause = _SECONDS_A_LINE

    reporter = Thread(target=report, name="lakehouse-progress", daemon=True)
    listening, speaking = ON_WRITE.set(count), _spoke.set(spoke)
    reporter.start()
    try:
        yield
    finally:
        is_over.set()
        ON_WRITE.reset(listening)
        _spoke.reset(speaking)
        reporter.join()


@dataclass
class Progress:
    """Logs each advance at DEBUG, with itself as the record's `progress`, and a few at INFO."""

    table: str
    total: int
    unit: str
    done: int = 0
    rows: int = 0
    is_over: bool = False
    _announced: float = field(default_factory=time.monotonic)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_over = True
        self._log(logging.DEBUG)

    def __str__(self) -> str:
        return f"{self.table}: {self.done:,} of {self.total:,} {self.unit}, {self.rows:,} rows"

    def add_rows(self, rows: int) -> None:
        self.reach(self.done, self.rows + rows)

    def reach(self, done: int, rows: int, *, announce: bool = False) -> None:
        self.done, self.rows, now = done, rows, time.monotonic()
        is_due = announce or now - self._announced >= _SECONDS_A_LINE
        if is_due:
            self._announced = now
            if spoke := _spoke.get():
                spoke.set()
        self._log(logging.INFO if is_due else logging.DEBUG)

    def _log(self, level: int) -> None:
        LOGGER.log(level, str(self), extra={"progress": self})
