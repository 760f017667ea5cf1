"""A long load's progress, as log records that a terminal can draw as a bar."""

import logging
import time
from dataclasses import dataclass, field
from typing import Self

LOGGER = logging.getLogger("lakehouse_assets.progress")

_SECONDS_A_LINE = 10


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
        self._log(logging.INFO if is_due else logging.DEBUG)

    def _log(self, level: int) -> None:
        LOGGER.log(level, str(self), extra={"progress": self})
