"""The command's entry point."""

import logging
import sys

import click

from lakehouse_assets.cli.dev import dev
from lakehouse_assets.cli.init import init
from lakehouse_assets.cli.plan import plan
from lakehouse_assets.cli.run import run
from lakehouse_assets.cli.verify import verify


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The commands print the reports' warnings themselves.
        if record.levelno == logging.INFO and sys.stderr.isatty():
            click.echo(record.getMessage(), err=True)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lakehouse-assets")
def main() -> None:
    """Keep Polars functions as Delta tables."""
    logger = logging.getLogger("lakehouse_assets")
    logger.handlers = [_Progress()]
    logger.setLevel(logging.INFO)


for command in (run, plan, verify, dev, init):
    main.add_command(command)
