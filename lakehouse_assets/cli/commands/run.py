"""`lakehouse run`."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.output import print_line, print_reports, print_stderr, print_warnings
from lakehouse_assets.cli.progress import showing_progress
from lakehouse_assets.cli.project import OpenProject, pass_project
from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.model.report import RefreshError, Report
from lakehouse_assets.watch.watcher import THREAD_NAME


@click.command(cls=options.Command, short_help="Bring the tables up to date.")
@pass_project
@options.refresh
@click.option("--watch", is_flag=True, help="Keep the tables current until Ctrl-C.")
@options.output
def run(
    opened: OpenProject,
    strategy: Strategy | None,
    reset: Sequence[str],
    force: bool,
    watch: bool,
    output: str,
) -> None:
    """Bring TABLES and everything upstream of them up to date. Default: every table."""
    if watch and (reset or force):
        raise click.UsageError("--reset and --force are for one run. Make it, and then --watch.")
    if watch:
        _watch(opened, strategy, output)
        return
    failure = None
    try:
        with redirect_stdout(sys.stderr), showing_progress():
            chosen, fresh = opened.selected, [*map(opened.project.find, reset)]
            reports = opened.lake.refresh(*chosen, strategy=strategy, reset=fresh, force=force)
    except RefreshError as error:
        reports, failure = error.reports, error
    print_reports(reports, output)
    print_warnings(reports)
    if failure:
        raise failure


def _watch(opened: OpenProject, strategy: Strategy | None, output: str) -> None:
    results, is_first = sys.stdout, True
    with _stopped_by_signals() as stop, redirect_stdout(sys.stderr):
        news = opened.lake.watch(*opened.selected, strategy=strategy, stop=stop)
        print_stderr("Watching for changes. Ctrl-C stops it.")
        # Several tables work at once, so there is no one bar to draw.
        with showing_progress(may_draw=False), closing(news):
            for name, report in news:
                if isinstance(report, Report):
                    print_line(name, report, output, results, is_first=is_first)
                    print_warnings({name: report})
                    is_first = False
                elif report.failed:
                    print_stderr(f"Warning: {name} could not be maintained: {report.reason}")
                else:
                    print_stderr(f"{name}: {', '.join(report.actions)}. {report.reason}")
        print_stderr("Stopped.")
        if any(it.name == THREAD_NAME for it in threading.enumerate()):
            # Python would wait for the thread pools of a refresh that is stuck, or abort under it.
            os._exit(0)


@contextmanager
def _stopped_by_signals() -> Iterator[threading.Event]:
    stop, asked = threading.Event(), []

    def handle(number: int, _: object) -> None:
        asked.append(number)
        if len(asked) == 1:  # The next may come while this one holds the event's lock.
            stop.set()

    before = {it: signal.signal(it, handle) for it in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
