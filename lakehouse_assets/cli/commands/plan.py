"""`lakehouse plan`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.escaping import printable
from lakehouse_assets.cli.output import print_reports, print_warnings
from lakehouse_assets.cli.project import OpenProject, pass_project
from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.model.report import Report


@click.command(cls=options.Command, short_help="Show what run would do, and why.")
@pass_project
@options.refresh
@options.output
def plan(
    opened: OpenProject, strategy: Strategy | None, reset: Sequence[str], force: bool, output: str
) -> None:
    """Show what run would do to TABLES, and why. Nothing is written."""
    with redirect_stdout(sys.stderr):
        chosen, fresh = opened.selected, [*map(opened.project.find, reset)]
        reports = opened.lake.plan(*chosen, strategy=strategy, reset=fresh, force=force)
    if output == "table":
        click.echo("\n\n".join("\n".join(_describe(*item)) for item in reports.items()))
    else:
        print_reports(reports, output)
    print_warnings(reports)
    if failed := [name for name, report in reports.items() if report.mode == "failed"]:
        raise click.ClickException(f"A run would fail at {', '.join(failed)}.")


def _describe(name: str, report: Report) -> Iterator[str]:
    yield f"{click.style(name, bold=True)}: {report.mode}"
    costs = ", ".join(f"{way} {cost:,.0f}" for way, cost in report.estimates.items())
    sections = {
        "reason": report.reason.splitlines(),
        "inputs": [f"{table} {_versions(*pair)}" for table, pair in report.inputs.items()],
        "operators": report.operators,
        "estimates": [costs] if costs else [],
    }
    for label, lines in sections.items():
        for number, line in enumerate(lines):
            yield f"  {'' if number else label:<11}{printable(line)}"


def _versions(consumed: int | None, current: int | None) -> str:
    if current is None:
        return "does not exist yet" if consumed is None else f"after version {consumed}"
    if consumed is None:
        return f"at version {current}, not read before"
    if consumed == current:
        return f"at version {current}"
    return f"from version {consumed} to {current}"
