"""`lakehouse branches`."""

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.output import print_aligned, print_records, print_stderr
from lakehouse_assets.cli.project import open_project


@click.command(cls=options.Command, short_help="List the branches, or drop one.")
@click.option("--drop", metavar="NAME", help="Delete this branch, and all that it wrote.")
@options.pipeline
@options.output
def branches(
    drop: str | None, file: str | None, root: str | None, landing: str | None, output: str
) -> None:
    """List the branches. Any other command makes one, when --branch first names it."""
    lake = open_project(file, root, landing, takes_default_branch=False).lake
    if drop is not None:
        lake.drop_branch(drop)
        print_stderr(f'Dropped the branch "{drop}".')
    names = lake.branches()
    if output != "table":
        print_records([{"branch": name} for name in names], output)
    elif names:
        print_aligned([[name] for name in names])
    else:
        print_stderr("There are no branches.")
