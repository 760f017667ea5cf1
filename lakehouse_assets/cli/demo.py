"""The shop's demonstration, behind `make run`, `make deliver` and `make ui`."""

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.instance import dagster_home
from lakehouse_assets.cli.output import print_reports
from lakehouse_assets.model.locations import default_landing, default_root
from lakehouse_assets.shop import delivery


@click.group()
def demo() -> None:
    """Deliver the shop's data. LAKEHOUSE_ROOT and LAKEHOUSE_LANDING say where."""


@demo.command(cls=options.Command)
@click.option("--days", type=click.IntRange(1), default=1, help="How many days. Default: 1.")
@click.option("--scale", type=float, help="Thousands of orders a day. Default: 1.")
@click.option("--seed", type=int, help="Default: 0.")
def deliver(days: int, scale: float | None, seed: int | None) -> None:
    """Drop the next days into the landing folder."""
    _deliver(days, scale=scale, seed=seed)


@demo.command(cls=options.Command)
def prepare() -> None:
    """Deliver the first days, unless some are there."""
    if not delivery.days_delivered(default_landing()):
        _deliver(delivery.FIRST_DAYS)


@demo.command(cls=options.Command)
def run() -> None:
    """Deliver a day and materialise it through Dagster; the first time, the first days before."""
    if not delivery.days_delivered(default_landing()):
        _deliver(delivery.FIRST_DAYS)
        _materialise()
    _deliver(1)
    _materialise()
    click.echo(f"The tables are in {default_root()}. See them in Dagster with `make ui`.", err=True)


def _deliver(days: int, *, scale: float | None = None, seed: int | None = None) -> None:
    numbers = delivery.deliver(default_landing(), days=days, scale=scale, seed=seed)
    which = f"day {numbers[0]}" if days == 1 else f"days {numbers[0]} to {numbers[-1]}"
    click.echo(f"Delivered {which} to {default_landing()}.", err=True)


def _materialise() -> None:
    import dagster as dg

    from lakehouse_assets.assets.definitions import REFRESH_JOB
    from lakehouse_assets.definitions import defs
    from lakehouse_assets.resources.reports import read_reports

    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    with dg.DagsterInstance.from_config(str(dagster_home())) as instance:
        result = defs.resolve_job_def(REFRESH_JOB).execute_in_process(
            quiet, instance=instance, raise_on_error=False
        )
    print_reports(read_reports(result))
    click.echo()
    if not result.success:
        raise click.ClickException(f"The run {result.run_id} failed. `make ui` shows its log.")


if __name__ == "__main__":
    demo()
