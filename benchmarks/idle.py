"""Dagster when nothing has changed: a sensor tick and a run, beside a trivial graph."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import dagster as dg
import polars as pl

import lakehouse_assets as lh
from benchmarks import harness

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def pipeline(chains):
    """Four tables in a row, for each chain: bronze, an upsert, a filter and a sum."""
    types = {"id": pl.Int64, "amount": pl.Int64}
    for n in range(chains):
        raw = lh.bronze(f"raw_{n}", lh.Files(f"{n}/*.csv", schema=types))
        rows = lh.silver(raw, name=f"rows_{n}", write=lh.Upsert("id"))(
            lambda raw: raw.select("id", "kind", "amount")
        )
        paid = lh.silver(rows, name=f"paid_{n}")(lambda rows: rows.filter(pl.col("amount") > 0))
        sums = lh.gold(paid, name=f"sums_{n}")(
            lambda paid: paid.group_by("kind").agg(pl.col("amount").sum())
        )
        yield from (raw, rows, paid, sums)


def build(folder, chains):
    rows = pl.select(id=pl.int_range(1000)).with_columns(kind=pl.col("id") % 7, amount="id")
    for n in range(chains):
        (folder / f"landing/{n}").mkdir(parents=True)
        rows.write_csv(folder / f"landing/{n}/1.csv")
    lh.Lakehouse(folder / "lake", folder / "landing").refresh(pipeline(chains))


def instance_in(folder):
    (folder / "dagster").mkdir()
    return dg.DagsterInstance.local_temp(str(folder / "dagster"), {"telemetry": {"enabled": False}})


def definitions(folder, chains):
    # The landed files are the originals, since a hard link changes a file's stamp.
    landing = Path(str(folder).removesuffix("-copy"), "landing")
    storage = lh.Storage(root=folder / "lake", landing=landing)
    return lh.build_definitions(pipeline(chains), storage=storage)


def our_run(folder, chains):
    job, instance = (
        definitions(folder, chains).resolve_job_def("lakehouse_refresh"),
        instance_in(folder),
    )

    def run():
        result = job.execute_in_process(QUIET, instance=instance)
        assert not result.get_asset_materialization_events()
        return len(result.get_asset_observation_events())

    job.execute_in_process(
        QUIET, instance=instance
    )  # The first tells a new instance of the tables.
    return run


def trivial_run(folder, chains, with_checks=True):
    def asset(dataset):
        key, deps = dataset.name.split("."), [each.name.split(".") for each in dataset.inputs]
        checks = ["health", *(dataset.source.checks if dataset.source else ())] * with_checks

        @dg.asset(
            key=key, deps=deps, check_specs=[dg.AssetCheckSpec(it, asset=key) for it in checks]
        )
        def nothing():
            passed = [dg.AssetCheckResult(check_name=it, passed=True) for it in checks]
            return dg.MaterializeResult(check_results=passed)

        return nothing

    defs = dg.Definitions([*map(asset, pipeline(chains))], jobs=[dg.define_asset_job("all")])
    job, instance = defs.resolve_job_def("all"), instance_in(folder)

    def run():
        result = job.execute_in_process(QUIET, instance=instance)
        return len(result.get_asset_materialization_events())

    run()  # Ours has had a first run too.
    return run


def ticks(folder, chains):
    defs, instance = definitions(folder, chains), instance_in(folder)

    def tick():
        for name in ("lakehouse_landing", "lakehouse_changes"):
            with dg.build_sensor_context(
                instance=instance, definitions=defs, resources=defs.resources
            ) as context:
                outcome = defs.resolve_sensor_def(name).evaluate_tick(context)
            assert not outcome.run_requests
            for event in outcome.asset_events:
                instance.report_runless_asset_event(event)

    tick()  # The first tells a new instance of the tables.
    return tick


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    chains = options.tables // 4
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "project")
        harness.in_fresh_process(build, folder, chains)
        works = {
            "A trivial run, with the same assets and checks": trivial_run,
            "The same without checks": partial(trivial_run, with_checks=False),
            "Our run": our_run,
            "A tick of both refresh sensors": ticks,
        }
        found = harness.in_turn(
            {k: (it, folder, chains) for k, it in works.items()}, options.repeats
        )
    trivial = next(iter(found.values()))
    assert trivial.result == found["Our run"].result == chains * 4
    lines = [[k, *it.cells()[:2], f"{it.seconds / trivial.seconds:.2f}"] for k, it in found.items()]
    harness.print_table(["Work", "Seconds", "Peak MB", "Time / trivial run"], lines)


if __name__ == "__main__":
    main()
