"""`lakehouse run`."""

import sys
from contextlib import redirect_stdout

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.output import print_reports, print_warnings
from lakehouse_assets.cli.progress import showing_progress
from lakehouse_assets.cli.project import open_project
from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.model.report import RefreshError


@click.command(cls=options.Command, short_help="Bring the tables up to date.")
@options.tables
@options.pipeline
@options.refresh
@options.output
def run(
    tables: tuple[str, ...],
    file: str | None,
    root: str | None,
    landing: str | None,
    strategy: Strategy | None,
    reset: tuple[str, ...],
    force: bool,
    output: str,
) -> None:
    """Bring TABLES and everything upstream of them up to date. Default: every table."""
    opened = open_project(file, root, landing)
    project = opened.project
    failure = None
    try:
        with redirect_stdout(sys.stderr), showing_progress():
            reports = opened.lake.refresh(
                *project.select(tables),
                strategy=strategy,
                reset=[*map(project.find, reset)],
                force=force,
            )
    except RefreshError as error:
        reports, failure = error.reports, error
    print_reports(reports, output)
    print_warnings(reports)
    if failure:
        raise failure
