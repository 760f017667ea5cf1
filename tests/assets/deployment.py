"""Real Dagster runs and sensor ticks in this process, as the daemon would make them."""

from pathlib import Path

import dagster as dg
import polars as pl

import lakehouse_assets as lh

SENSORS = ("lakehouse_landing", "lakehouse_changes")
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Deployment:
    def __init__(self, defs, instance=None):
        self.instance = instance or dg.DagsterInstance.ephemeral()
        self.cursors = {}
        self.skip_reason = None
        self.request = None
        self.load(defs)

    def load(self, defs):
        dg.Definitions.validate_loadable(defs)
        self.defs = defs
        self.job = defs.resolve_job_def("lakehouse_refresh")

    def run(self, tables=None):
        return self.job.execute_in_process(
            QUIET,
            instance=self.instance,
            asset_selection=tables and [key(name) for name in tables],
            raise_on_error=False,
        )

    def launch(self):
        """Run what the last tick asked for, with the checks that the daemon would select."""
        checks = self.request.asset_check_keys
        job = self.job.get_subset(
            asset_selection=set(self.request.asset_selection),
            asset_check_selection=None if checks is None else set(checks),
        )
        return job.execute_in_process(QUIET, instance=self.instance, raise_on_error=False)

    def execute(self, job, **ops):
        config = QUIET | {"ops": {name: {"config": it} for name, it in ops.items()}}
        return self.defs.resolve_job_def(job).execute_in_process(
            config, instance=self.instance, raise_on_error=False
        )

    def tick(self, sensor):
        """The tables that the sensor asks for."""
        with dg.build_sensor_context(
            instance=self.instance,
            cursor=self.cursors.get(sensor),
            definitions=self.defs,
            resources=self.defs.resources,
        ) as context:
            outcome = self.defs.resolve_sensor_def(sensor).evaluate_tick(context)
        self.cursors[sensor], self.skip_reason = outcome.cursor, outcome.skip_message
        assert len(outcome.run_requests) <= 1
        self.request = next(iter(outcome.run_requests), None)
        for event in outcome.asset_events:
            self.instance.report_runless_asset_event(event)
        return {".".join(it.path) for run in outcome.run_requests for it in run.asset_selection}

    def settle(self):
        """Tick and run until the sensors are quiet, and give the tables of each run."""
        runs = []
        for _ in range(5):
            before = len(runs)
            for sensor in SENSORS:
                tables = self.tick(sensor)
                if self.request:
                    self.launch()
                    runs.append(tables)
            if len(runs) == before:
                return runs
        raise AssertionError(f"The sensors never come to rest: {runs}")


def deploy(folder: Path, *datasets, **options) -> Deployment:
    """The same places as the `lake` fixture has."""
    storage = lh.Storage(root=folder / "lake", landing=folder / "landing")
    return Deployment(lh.build_definitions(*datasets, storage=storage, **options))


def key(table):
    return dg.AssetKey(table.split("."))


def materialised(result):
    """The metadata of each materialisation, and its data version, by table."""
    return {
        ".".join(event.asset_key.path): {
            "data_version": event.materialization.tags["dagster/data_version"],
            **{name: entry.value for name, entry in event.materialization.metadata.items()},
        }
        for event in result.get_asset_materialization_events()
    }


def modes(result):
    return {table: metadata["mode"] for table, metadata in materialised(result).items()}


def rows(lake, table):
    return lake.table(table).scan().sort(pl.all()).collect().rows()
