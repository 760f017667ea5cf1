"""The options and the error handling that the commands share."""

from collections.abc import Callable
from functools import reduce
from typing import Any, get_args

import click

from lakehouse_assets.cli.escaping import printable
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.model.locations import HOME

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Command(click.Command):
    """A command that reports library and OS errors as a message, not a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly on these, as in `lakehouse plan | head`.
        except (LakehouseError, OSError) as error:
            raise click.ClickException(printable(str(error), keep="\n")) from error


def _not_empty(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value == "":
        raise click.BadParameter("it is empty. Give a folder or a URL.")
    return value


def _location(name: str, meaning: str, *, sees_storage: bool = True) -> Decorator:
    variable = f"LAKEHOUSE_{name.upper()}"
    folder = HOME / ("tables" if name == "root" else name)
    return click.option(
        f"--{name}",
        metavar="PATH",
        envvar=variable,
        callback=_not_empty,
        help=f"{meaning} Default: {variable}, {'lh.Storage, ' * sees_storage}or {folder}.",
    )


def _together(*decorators: Decorator) -> Decorator:
    return lambda function: reduce(lambda inner, it: it(inner), reversed(decorators), function)


root = _location("root", "Where the tables lie.")
landing = _location("landing", "Where files arrive.")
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
pipeline = _together(file, root, landing)
without_pipeline = _together(
    _location("root", "Where the tables lie.", sees_storage=False),
    # Every command takes it, so that a script can pass the same options to all.
    click.option("--landing", hidden=True, expose_value=False),
)
refresh = _together(
    click.option(
        "--strategy",
        type=click.Choice(get_args(Strategy)),
        help="How to refresh views, whatever they declare.",
    ),
    click.option(
        "--reset",
        metavar="TABLE",
        multiple=True,
        help="Compute this table again from the start. May be repeated.",
    ),
    click.option(
        "--force",
        is_flag=True,
        help="Let --reset destroy rows that cannot be rebuilt, or take another project's table.",
    ),
)
