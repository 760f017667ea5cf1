"""`lakehouse verify`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click
import polars as pl

from lakehouse_assets.cli import options
from lakehouse_assets.cli.escaping import printable
from lakehouse_assets.cli.output import Row, print_aligned, print_records
from lakehouse_assets.cli.progress import showing_progress
from lakehouse_assets.cli.project import OpenProject, pass_project
from lakehouse_assets.errors import VerifyError
from lakehouse_assets.model.locations import absolute, is_url

MOST_ROWS = 100


@click.command(cls=options.Command, short_help="Compare each table with a recomputation.")
@pass_project
@options.output
def verify(opened: OpenProject, output: str) -> None:
    """Compare TABLES and those upstream with a recomputation or a replay. Nothing is written."""
    if not is_url(opened.root) and not Path(absolute(opened.root)).is_dir():
        raise click.ClickException(f"There is no folder {opened.root}. Check --root, or run first.")
    try:
        with redirect_stdout(sys.stderr), showing_progress():
            results = opened.lake.verify(*opened.selected)
    except VerifyError as error:
        if output != "table":
            print_records([_differing(*item) for item in error.differences.items()], output)
            raise
        click.echo(printable(str(error), keep="\n"))
        raise click.ClickException(
            f"Verification failed for {', '.join(error.differences)}."
        ) from error
    if output == "table":
        print_aligned(list(results.items()) or [("There are no computed tables to verify.",)])
    else:
        records = [{"table": name, "result": it, "differences": []} for name, it in results.items()]
        print_records(records, output)


def _differing(name: str, rows: pl.DataFrame) -> Row:
    return {
        "table": name,
        "result": f"Rows that differ from a recomputation: {rows.height:,}.",
        "differences": rows.head(MOST_ROWS).to_dicts(),
    }
