"""`lakehouse retract`."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import partial

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.output import print_aligned, print_reports, print_warnings
from lakehouse_assets.cli.project import open_project
from lakehouse_assets.model.report import Report


@click.command(cls=options.Command, short_help="Take files back, as if they had never landed.")
@click.argument("names", metavar="FILES...", nargs=-1, required=True)
@click.option(
    "--delivery",
    "deliveries",
    type=int,
    multiple=True,
    metavar="NUMBER",
    help="Only this _delivery of a name that several files have had. May be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Show what it would do; change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--force", is_flag=True, help="Also recompute tables that lose other rows by that.")
@options.pipeline
@options.output
def retract(
    names: tuple[str, ...],
    deliveries: tuple[int, ...],
    dry_run: bool,
    yes: bool,
    force: bool,
    file: str | None,
    root: str | None,
    landing: str | None,
    output: str,
) -> None:
    """Take FILES, named as in _file, out of bronze and every table below.

    It shows what it will do, and asks. The files are not loaded again unless they change.
    """
    opened = open_project(file, root, landing)
    run = partial(
        opened.lake.retract,
        opened.project.datasets,
        files=names,
        deliveries=deliveries or None,
        force=force,
    )
    with redirect_stdout(sys.stderr):
        plan = run(dry_run=True)
    if dry_run and output != "table":
        print_reports(plan, output)
    else:
        with redirect_stdout(sys.stdout if output == "table" else sys.stderr):
            _show(plan)
    print_warnings(plan)
    if dry_run:
        click.echo("\nNothing was changed.", err=output != "table")
        return
    if not (yes or _is_confirmed()):
        raise click.ClickException("Nothing was retracted. To go ahead unasked, pass --yes.")
    with redirect_stdout(sys.stderr):
        reports = run()
    click.echo(err=output != "table")
    print_reports(reports, output)
    print_warnings(reports)


def _show(plan: Mapping[str, Report]) -> None:
    def rows(report: Report) -> str:
        return f" {report.rows_removed:,} row(s) go." * bool(report.rows_removed)

    print_aligned([(name, it.mode, it.reason + rows(it)) for name, it in plan.items()])


def _is_confirmed() -> bool:
    try:
        return click.confirm("\nRetract?", err=True)
    except click.Abort:  # Also where there is nobody to ask.
        return False
