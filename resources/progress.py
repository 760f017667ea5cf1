"""Forwarding long work's progress to the Dagster run's log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from lakehouse_assets.refresh.steps.progress import LOGGER

Context = dg.AssetExecutionContext | dg.OpExecutionContext


class _RunLogHandler(logging.Handler):
    def __init__(self, context: Context) -> None:
        super().__init__(logging.INFO)
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        self._context.log.info("%s", record.getMessage())


@contextmanager
def progress_in_log(context: Context) -> Iterator[None]:
    handler, level = _RunLogHandler(context), LOGGER.level
    LOGGER.addHandler(handler)
    LOGGER.setLevel(min(LOGGER.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
        LOGGER.setLevel(level)
