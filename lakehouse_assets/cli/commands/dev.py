"""`lakehouse dev`."""

import json
import os
import socket
import sys
from pathlib import Path

import click

from lakehouse_assets.assets.discovery import declared_branch
from lakehouse_assets.cli import options
from lakehouse_assets.cli.instance import dagster_home
from lakehouse_assets.cli.project import open_project
from lakehouse_assets.model.locations import absolute
from lakehouse_assets.schedules.launch import record_launch

PIPELINE_VARIABLE = "_LAKEHOUSE_DEV_PIPELINE"
_HOST = "127.0.0.1"
_NO_ADVICE_TO_USE_DG = "ignore:Function `dev_command` is superseded"


@click.command(cls=options.Command, short_help="Start the Dagster UI and the sensors.")
@options.pipeline
@click.option("--port", type=click.IntRange(1, 65535), default=3000, help="Default: 3000.")
def dev(file: str | None, root: str | None, landing: str | None, port: int) -> None:
    """Start Dagster's webserver and daemon on loopback, with an instance under .lakehouse/."""
    for variable, given in (("LAKEHOUSE_ROOT", root), ("LAKEHOUSE_LANDING", landing)):
        if given:
            os.environ[variable] = absolute(given)
    if branch := options.given_branch():
        os.environ["LAKEHOUSE_BRANCH"] = branch
    # Loaded here first, so that a broken pipeline is a message and not an empty UI.
    opened = open_project(file, root, landing, is_for_dagster=True)
    project = opened.project
    for own in {declared_branch(it.settings.storage) for it in project.sets} - {opened.branch}:
        if branch:
            raise click.ClickException(
                f'The pipeline\'s lh.Storage names the branch "{own}", and Dagster goes by that. '
                "Leave that out, or --branch."
            )
    if project.definitions is not None:
        served = {dataset.name for dataset in project.served}
        if left_out := [it.name for it in project.datasets if it.name not in served]:
            click.echo(
                f"Warning: defs lacks {', '.join(left_out)}. Pass it to lh.build_definitions.",
                err=True,
            )
    _check_free(port)
    home = dagster_home(opened.branch)
    location = {
        "module_name": "lakehouse_assets." + ("cli.location" if project.file else "definitions"),
        "attribute": "defs",
        "location_name": project.file.stem if project.file else "shop",
        "working_directory": str(Path.cwd()),
    }
    workspace = home / "workspace.yaml"
    workspace.write_text(json.dumps({"load_from": [{"python_module": location}]}))
    os.environ["DAGSTER_HOME"] = str(home)
    if project.file:
        os.environ[PIPELINE_VARIABLE] = str(project.file.resolve())
    record_launch()
    click.echo(f"Starting Dagster at http://{_HOST}:{port}. Ctrl-C stops it.", err=True)
    arguments = ["dev", "--workspace", str(workspace), "--host", _HOST, "--port", str(port)]
    # Dagster takes this process's place, so that signals reach it and it can stop its children.
    os.execv(
        sys.executable, [sys.executable, "-W", _NO_ADVICE_TO_USE_DG, "-m", "dagster", *arguments]
    )


def _check_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise click.ClickException(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). "
            "Stop what runs there, or pass another --port."
        ) from error
