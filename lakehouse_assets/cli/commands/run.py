"""`lakehouse run`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.output import print_reports, print_warnings
from lakehouse_assets.cli.progress import showing_progress
from lakehouse_assets.cli.project import OpenProject, pass_project
from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.model.report import RefreshError


@click.command(cls=options.Command, short_help="Bring the tables up to date.")
@pass_project
@options.refresh
@options.output
def run(
    opened: OpenProject, strategy: Strategy | None, reset: Sequence[str], force: bool, output: str
) -> None:
    """Bring TABLES and everything upstream of them up to date. Default: every table."""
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
