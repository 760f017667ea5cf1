"""`lakehouse sql`."""

import sys
from pathlib import Path

import click

from lakehouse_assets.cli import options
from lakehouse_assets.model.locations import absolute, default_root


@click.command(cls=options.Command, short_help="Run Delta Lake SQL, or start a shell for it.")
@click.argument("statements", required=False)
@click.option("-f", "--file", metavar="FILE", help="A script to run; - for standard input.")
@options.without_pipeline
@options.output
def sql(statements: str | None, file: str | None, root: str | None, output: str) -> None:
    """Run STATEMENTS, a script, or standard input. With none of them, start a shell.

    As a table, each statement's result is printed. As JSON or CSV, the last one's is.
    """
    # Here, so that the other commands do not load the SQL engine.
    from lakehouse_assets.cli.results import run_script
    from lakehouse_assets.cli.shell import Shell
    from lakehouse_assets.sql.session import Session

    if statements is not None and file is not None:
        raise click.UsageError("Give statements or --file, not both.")
    session = Session(options.open_catalog(absolute(root or default_root())))
    if statements is None and file is None and sys.stdin.isatty():
        Shell(session, output).run()
    elif not run_script(session, _script(file) if statements is None else statements, output):
        raise click.ClickException("The text holds no statement.")


def _script(file: str | None) -> str:
    content = sys.stdin.buffer.read() if file in (None, "-") else Path(str(file)).read_bytes()
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise click.ClickException(
            f"{file or 'Standard input'} is not UTF-8 at byte {error.start}. Convert it."
        ) from None
