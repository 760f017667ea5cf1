"""`lakehouse erase`."""

import sys
from contextlib import redirect_stdout

import click
import polars as pl

from lakehouse_assets.cli import options
from lakehouse_assets.cli.output import print_aligned, print_records, print_stderr
from lakehouse_assets.cli.project import open_project
from lakehouse_assets.errors import DeclarationError


@click.command(cls=options.Command, short_help="Take rows out of every table, and off the disk.")
@click.argument("condition")
@click.option(
    "--in",
    "own",
    nargs=2,
    multiple=True,
    metavar="TABLE CONDITION",
    help="Another condition for this table. May be repeated.",
)
@click.option(
    "--except",
    "exempt",
    multiple=True,
    metavar="TABLE",
    help="This table holds none of the data. May be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Count the rows and list the files; change nothing.")
@click.option(
    "--force", is_flag=True, help="Wait neither for other pipelines nor for another erasure."
)
@options.pipeline
@options.output
def erase(
    condition: str,
    own: tuple[tuple[str, str], ...],
    exempt: tuple[str, ...],
    dry_run: bool,
    force: bool,
    file: str | None,
    root: str | None,
    landing: str | None,
    output: str,
) -> None:
    """Erase the rows that meet CONDITION, such as "customer_id = 7", from the whole pipeline.

    It cannot be undone: the tables concerned lose all their earlier versions.
    """
    where = _parsed(condition)
    tables = {**dict.fromkeys(exempt), **{name: _parsed(text) for name, text in own}}
    opened = open_project(file, root, landing)
    with redirect_stdout(sys.stderr):
        done = opened.lake.erase(
            opened.project.datasets, where=where, tables=tables, force=force, dry_run=dry_run
        )
    if output == "table":
        counts = (
            ("follows its inputs" if n is None else f"{n:,} row(s)")
            + (f", and {done.redacted[name]:,} redacted" if name in done.redacted else "")
            for name, n in done.rows.items()
        )
        print_aligned(list(zip(done.rows, counts, strict=True)))
        for branch, rows in done.branches.items():
            click.echo(f'\nIn the branch "{branch}": {sum(filter(None, rows.values())):,} row(s).')
            print_aligned([[name, f"{n:,} row(s)"] for name, n in rows.items() if n])
        click.echo("\nNothing was changed." if dry_run else "\nErased.")
        if done.files:
            click.echo("These landed files still hold the data, or cannot be read. Delete them:")
            print_aligned([[name] for name in done.files])
    else:
        records = [{"kind": "table", "name": k, "rows": count} for k, count in done.rows.items()]
        records += [{"kind": "redacted", "name": k, "rows": n} for k, n in done.redacted.items()]
        totals = {name: sum(filter(None, it.values())) for name, it in done.branches.items()}
        records += [{"kind": "branch", "name": name, "rows": n} for name, n in totals.items()]
        records += [{"kind": "file", "name": name, "rows": None} for name in done.files]
        print_records(records, output)
    for warning in done.warnings:
        print_stderr(f"Warning: {warning}")


def _parsed(text: str) -> pl.Expr:
    try:
        return pl.sql_expr(text)
    except pl.exceptions.PolarsError as error:
        raise DeclarationError(
            f'{text!r} is not a condition: {error}. Write SQL, such as "customer_id = 7".'
        ) from None
