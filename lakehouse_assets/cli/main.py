"""The command's entry point."""

import logging

import click

from lakehouse_assets.cli.dev import dev
from lakehouse_assets.cli.init import init
from lakehouse_assets.cli.plan import plan
from lakehouse_assets.cli.run import run
from lakehouse_assets.cli.verify import verify


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lakehouse-assets")
def main() -> None:
    """Keep Polars functions as Delta tables."""
    # The commands print the reports' warnings themselves.
    logging.getLogger("lakehouse_assets").addHandler(logging.NullHandler())


for command in (run, plan, verify, dev, init):
    main.add_command(command)
