"""Progress on standard error: lines, and on a terminal a bar for each load."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click
from rich import progress as bars
from rich.console import Console

from lakehouse_assets.cli.escaping import printable
from lakehouse_assets.refresh.steps.progress import LOGGER, Progress


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            click.echo(printable(record.getMessage()), err=True)


class _Bar(logging.Handler):
    _bar: bars.Progress | None = None

    def emit(self, record: logging.LogRecord) -> None:
        progress: Progress | None = vars(record).get("progress")
        if progress is None:
            if self._bar is None:
                click.echo(printable(record.getMessage()), err=True)
            return
        if self._bar is None:
            self._bar = bars.Progress(
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(),
                bars.TimeRemainingColumn(),
                console=Console(stderr=True),
                transient=True,
            )
            self._bar.add_task(str(progress), total=progress.total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=str(progress), completed=progress.done)
        if progress.is_over:
            self._bar.stop()
            self._bar = None


@contextmanager
def showing_progress(*, may_draw: bool = True) -> Iterator[None]:
    handler, level = _Bar() if may_draw and sys.stderr.isatty() else _Lines(), LOGGER.level
    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.DEBUG)
    LOGGER.propagate = False
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
        LOGGER.setLevel(level)
        LOGGER.propagate = True
