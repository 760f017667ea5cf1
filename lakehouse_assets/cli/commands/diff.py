"""`lakehouse diff`."""

from collections.abc import Iterator, Sequence

import click
import polars as pl

from lakehouse_assets.cli import options
from lakehouse_assets.cli.escaping import printable
from lakehouse_assets.cli.output import Row, print_records
from lakehouse_assets.cli.project import open_project
from lakehouse_assets.cli.results import as_table
from lakehouse_assets.delta.branching.branches import open_branch
from lakehouse_assets.delta.diffing.rows import DIFFERENCE, Difference, difference, table_names
from lakehouse_assets.model.cells import as_text, within_python_range


@click.command(cls=options.Command, short_help="Compare a branch's tables with the original's.")
@click.argument("tables", nargs=-1)
@options.pipeline
@options.output
def diff(
    tables: Sequence[str], file: str | None, root: str | None, landing: str | None, output: str
) -> None:
    """Show how TABLES differ between --branch and the original. Default: every table.

    Nothing is written. For a page, run `lakehouse explore --diff`.
    """
    opened = open_project(file, root, landing, makes_branch=False)
    catalog = open_branch(opened.original, opened.branch) if opened.branch else opened.original
    known = table_names(catalog)
    names = [it if it in known else opened.project.find(it).name for it in tables] or known
    found = (difference(catalog, name) for name in names)
    if output != "table":
        print_records([*map(_record, found)], output)
        return
    for each in found:
        click.echo(printable("\n".join(_lines(each)), keep="\n"))


def _lines(found: Difference) -> Iterator[str]:
    if found.is_none:
        yield f"{found.name}: no difference"
        return
    side = f"only in the {found.only_in}, " if found.only_in else ""
    yield f"{found.name}: {side}{found.added:,} row(s) added, {found.removed:,} removed"
    yield from (f"  column {printable(name)}: {how}" for name, how in found.columns.items())
    if found.sample.height:
        sample = found.sample.select(DIFFERENCE, pl.exclude(DIFFERENCE))
        yield from (f"  {it}" for it in as_table(within_python_range(sample)).split("\n"))
    if more := found.added + found.removed - found.sample.height:
        yield f"  ... and {more:,} more"


def _record(found: Difference) -> Row:
    return {
        "table": found.name,
        "only_in": found.only_in,
        "added": found.added,
        "removed": found.removed,
        "columns": found.columns,
        "sample": list(as_text(found.sample)),
    }
