"""The options and the error handling that the commands share."""

from collections.abc import Callable
from functools import reduce
from typing import Any, get_args

import click

from lakehouse_assets.cli.escaping import printable
from lakehouse_assets.delta.branching.branches import branch_names, find_branch, open_branch
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.model.locations import HOME, absolute, default_branch, default_root

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_BRANCH = "lakehouse.branch"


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


def _note_branch(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value == "":  # As from an unset variable, which must not mean the original.
        raise click.BadParameter("it is empty. Give a name, or leave the option out.")
    context.meta[_BRANCH] = value


def given_branch() -> str | None:
    """The value of --branch in the command that is running."""
    context = click.get_current_context(silent=True)
    return context.meta.get(_BRANCH) if context else None


def announce_branch(original: Catalog, name: str, *, makes_branch: bool = True) -> None:
    """Say which branch it is, and whether it is new: a slip in the name makes another."""
    is_new = find_branch(original, name) is None
    if is_new and not makes_branch:
        known = ", ".join(f'"{it}"' for it in branch_names(original)) or "none"
        raise click.ClickException(printable(f'There is no branch "{name}". There are: {known}.'))
    click.echo(f"Branch: {name}{' (new)' * is_new}", err=True)


def open_catalog(root: str | None, *, makes_branch: bool = True) -> Catalog:
    """The catalog of a command that loads no pipeline."""
    root = root or default_root()
    if (name := given_branch() or default_branch()) is None:
        return Catalog(root)
    catalog = Catalog(absolute(root))
    announce_branch(catalog, name, makes_branch=makes_branch)
    return open_branch(catalog, name)


branch = click.option(
    "--branch",
    metavar="NAME",
    expose_value=False,
    callback=_note_branch,
    help="Work on this branch, which is made on first use. Default: LAKEHOUSE_BRANCH.",
)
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
pipeline = _together(file, root, landing, branch)
without_pipeline = _together(
    _location("root", "Where the tables lie.", sees_storage=False),
    # Every command takes it, so that a script can pass the same options to all.
    click.option("--landing", hidden=True, expose_value=False),
    branch,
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
