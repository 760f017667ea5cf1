"""`lakehouse maintain`."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import timedelta

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.output import print_aligned, print_records
from lakehouse_assets.cli.progress import showing_progress
from lakehouse_assets.cli.project import OpenProject, pass_project
from lakehouse_assets.maintenance.report import Maintenance, MaintenanceError, in_bytes
from lakehouse_assets.model.properties import parse_duration


def _duration(_: click.Context, __: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if (duration := parse_duration(text)) is None:
        raise click.BadParameter(f'{text!r} is no length of time. Give one such as "14 days".')
    return duration


@click.command(cls=options.Command, short_help="Compact, cluster and vacuum what needs it.")
@pass_project
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@click.option(
    "--retain",
    metavar="TIME",
    callback=_duration,
    help='How long dead files are kept, such as "14 days". Default: each table\'s retention.',
)
@click.option("--force", is_flag=True, help="Allow a --retain below 7 days.")
@options.output
def maintain(
    opened: OpenProject, dry_run: bool, retain: timedelta | None, force: bool, output: str
) -> None:
    """Maintain TABLES and everything upstream of them. Default: every table."""
    chosen = opened.selected
    try:
        with showing_progress():
            reports = opened.lake.maintain(
                *chosen,
                retain=retain,
                force=force,
                dry_run=dry_run,
                consumers=opened.project.datasets,
            )
    except MaintenanceError as error:
        _print(error.reports, output, dry_run)
        raise
    if not reports:
        click.echo("There is nothing to maintain: external tables are never touched.", err=True)
    _print(reports, output, dry_run)
    if dry_run:
        click.echo("This was a dry run: nothing was changed.", err=True)


def _print(reports: Mapping[str, Maintenance], output: str, dry_run: bool) -> None:
    if output != "table":
        records = [
            {"table": name, **asdict(it), "actions": [*it.actions], "held_by": [*it.held_by]}
            for name, it in reports.items()
        ]
        print_records(records, output)
        return
    lines: list[tuple[str, ...]] = [
        ("table", "actions", "files", "to delete" if dry_run else "deleted", "reason")
    ]
    for name, it in reports.items():
        actions = "failed" if it.failed else ", ".join(it.actions) or "none"
        files = " -> ".join(f"{n:,}" for n in dict.fromkeys((it.files_before, it.files_after)))
        counts = ("", "") if it.version is None else (files, in_bytes(it.bytes_deleted))
        lines.append((name, actions, *counts, it.reason))
    print_aligned(lines)
