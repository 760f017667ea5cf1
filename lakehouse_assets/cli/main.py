"""The command's entry point."""

import logging
import sys
import threading
from importlib import import_module

import click

_COMMANDS = (
    "init",
    "run",
    "plan",
    "verify",
    "maintain",
    "erase",
    "retract",
    "branches",
    "diff",
    "sql",
    "explore",
    "dev",
)


class _Commands(click.Group):
    """Imports each command on first use, so that none loads another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"{__package__}.commands.{cmd_name}"), cmd_name
        )
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. The commands are {', '.join(_COMMANDS)}.")
        return super().resolve_command(ctx, args)


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The commands print the reports' warnings themselves.
        # A watch has a line for each refresh that changes something.
        is_ours = record.threadName == threading.main_thread().name
        if record.levelno == logging.INFO and is_ours and sys.stderr.isatty():
            click.echo(record.getMessage(), err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lakehouse-assets")
def main() -> None:
    """Keep Polars functions as Delta tables."""
    logger = logging.getLogger("lakehouse_assets")
    logger.handlers = [_Progress()]
    logger.setLevel(logging.INFO)
