"""What the commands share: their options, and how they fail."""

from typing import Any, get_args

import click

from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.dataset import Strategy


class Command(click.Command):
    """Fails with a message, not a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly on these, as in `lakehouse plan | head`.
        except (LakehouseError, OSError) as error:
            raise click.ClickException(str(error)) from error


def _not_empty(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value == "":
        raise click.BadParameter("it is empty. Give a folder or a URL.")
    return value


root = click.option(
    "--root",
    metavar="PATH",
    envvar="LAKEHOUSE_ROOT",
    callback=_not_empty,
    help="Where the tables lie. Default: LAKEHOUSE_ROOT, lh.Storage, or .lakehouse/tables.",
)
landing = click.option(
    "--landing",
    metavar="PATH",
    envvar="LAKEHOUSE_LANDING",
    callback=_not_empty,
    help="Where files arrive. Default: LAKEHOUSE_LANDING, lh.Storage, or .lakehouse/landing.",
)
file = click.option(
    "-f",
    "--file",
    metavar="FILE",
    help="The pipeline's Python file. Default: pipeline.py in this folder, else the shop.",
)
output = click.option(
    "--format",
    "output",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="How to print the results. Default: table.",
)
strategy = click.option(
    "--strategy",
    type=click.Choice(get_args(Strategy)),
    help="How to refresh views, whatever they declare.",
)
reset = click.option(
    "--reset",
    metavar="TABLE",
    multiple=True,
    help="Compute this table again from the start. May be repeated.",
)
tables = click.argument("tables", nargs=-1)
