"""Many small deliveries on a simulated clock, with the sensors and the schedules deciding.

The maintenance jobs are real Dagster runs. A refresh that a sensor asks for is made without
Dagster, so that its time is the table's and not the run's.
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
import polars as pl
from deltalake import DeltaTable

import lakehouse_assets as lh
from benchmarks import harness
from lakehouse_assets.storage import clock

DAY = 86_400
ACCOUNTS = 20_000
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
SCHEMA = dict.fromkeys(("account", "revision", "branch", "balance"), pl.Int64)

events = lh.bronze("events", lh.Files("*.csv", schema=SCHEMA))


@lh.silver(events, write=lh.Upsert(keys=["account"], sequence_by="revision"))
def accounts(events):
    return events.select(*SCHEMA)


@lh.gold(accounts)
def branches(accounts):
    return accounts.group_by("branch").agg(pl.col("balance").sum(), accounts=pl.len())


TABLES = (events, accounts, branches)


@dataclass(frozen=True)
class Sample:
    seconds: float
    files: list[int]
    disk: list[int]
    """Files and bytes in all of the tables' folders, and the bytes of their live data files."""


class Daemon:
    """Ticks the sensors and fires the schedules, at the simulated time."""

    def __init__(self, folder, now, cleanup):
        storage = lh.Storage(root=folder / "lake", landing=folder / "landing")
        self.defs = lh.build_definitions(branches, storage=storage)
        self.instance = cleanup.enter_context(dg.DagsterInstance.ephemeral())
        self.now, self.runs = now, dict.fromkeys(("by schedule", "by sensor"), 0)
        self._context = cleanup.enter_context(
            dg.build_sensor_context(
                instance=self.instance, definitions=self.defs, resources=self.defs.resources
            )
        )

    def requests(self, sensor):
        return self.defs.resolve_sensor_def(sensor).evaluate_tick(self._context).run_requests

    def run(self, job, cause, config=None):
        resolved = self.defs.resolve_job_def(job)
        resolved.execute_in_process({**QUIET, **(config or {})}, instance=self.instance)
        self.runs[cause] += 1

    def advance(self, until):
        due = []
        for schedule in self.defs.schedules:
            minute, hour, *daily = schedule.cron_schedule.split()
            assert (daily, schedule.execution_timezone) == (["*"] * 3, "UTC")
            first = self.now + 1 + (int(hour) * 3600 + int(minute) * 60 - self.now - 1) % DAY
            due += [(moment, schedule.job_name) for moment in range(first, until + 1, DAY)]
        for moment, job in sorted(due):
            self.now = moment
            self.run(job, "by schedule")
        self.now = until


def arrival(number, deliveries, days):
    """In seconds. Each tenth begins with a rush, too much to wait for the night's compaction."""
    tenth, share = divmod(number * 10 / deliveries, 1)
    elapsed = share / 40 if share < 0.4 else 0.01 + (share - 0.4) * 0.99 / 0.6
    return int((tenth + elapsed) * days * DAY / 10)


def soak(folder, deliveries, days, rows):
    start, chance, samples, model = int(time.time()) - days * DAY, random.Random(0), [], {}
    lake = lh.Lakehouse(folder / "lake", folder / "landing")
    (folder / "landing").mkdir()
    with ExitStack() as cleanup:
        daemon = Daemon(folder, start, cleanup)
        cleanup.enter_context(clock.using(lambda: daemon.now))
        for number in range(deliveries):
            daemon.advance(start + arrival(number, deliveries, days))
            keys = chance.sample(range(ACCOUNTS), rows if number else ACCOUNTS)
            batch = {key: (key, number, key % 50, chance.randrange(10_000)) for key in keys}
            model |= batch
            delivery = pl.DataFrame(list(batch.values()), SCHEMA, orient="row")
            delivery.write_csv(folder / "landing" / f"{number:05}.csv")
            (request,) = daemon.requests("lakehouse_landing")
            wanted = {".".join(key.path) for key in request.asset_selection}
            started = time.perf_counter()
            lake.refresh(table for table in TABLES if table.name in wanted)
            seconds = time.perf_counter() - started
            samples.append(Sample(seconds, *(look(lake, folder) if number % 5 == 4 else ([], []))))
            for request in daemon.requests("lakehouse_health"):
                daemon.run("lakehouse_compact", "by sensor", request.run_config)
        daemon.advance(daemon.now + DAY)
        assert not daemon.requests("lakehouse_changes"), "Maintenance woke a table."
    lake.verify(branches)
    assert sorted(lake.table(accounts).scan().collect().rows()) == sorted(model.values())
    assert lake.table(events).scan().collect().height == ACCOUNTS + rows * (deliveries - 1)
    return samples, daemon.runs


def look(lake, folder):
    live = [pl.DataFrame(DeltaTable(lake.table(it).uri).get_add_actions()) for it in TABLES]
    sizes = [path.stat().st_size for path in (folder / "lake").rglob("*") if path.is_file()]
    live_bytes = sum(files["size_bytes"].sum() for files in live)
    return [files.height for files in live], [len(sizes), sum(sizes), live_bytes]


def summary(samples):
    """Mean seconds of a refresh, mean live files of each table, and the disk at its fullest."""
    looked = [sample for sample in samples if sample.files]
    files = map(statistics.mean, zip(*(sample.files for sample in looked), strict=True))
    count, stored, live = map(max, zip(*(sample.disk for sample in looked), strict=True))
    seconds = statistics.mean(sample.seconds for sample in samples)
    return [seconds, *files, count, stored / 1e6, live / 1e6]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deliveries", type=int, default=500, help="At least 50.")
    parser.add_argument("--days", type=int, default=60)
    parser.add_argument("--rows", type=int, default=100, help="In each delivery.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        samples, runs = soak(Path(scratch), options.deliveries, options.days, options.rows)
    tenth = options.deliveries // 10
    spans = {
        f"{at} to {at + tenth}": summary(samples[at : at + tenth])
        for at in range(0, 10 * tenth, tenth)
    }
    _, second, *_, last = spans.values()
    spans["Last / second"] = [late / early for late, early in zip(last, second, strict=True)]
    header = ["Deliveries", "Refresh s", *(f"{table.layer.title()} files" for table in TABLES)]
    harness.print_table(
        [*header, "Files on disk", "Disk MB", "Live MB"],
        [
            [name, *(f"{round(cell, 2 if n else 3):g}" for n, cell in enumerate(cells))]
            for name, cells in spans.items()
        ],
    )
    counts = ", ".join(f"{count} {cause}" for cause, count in runs.items())
    print(f"Maintenance runs: {counts}. The rows equal a model's, and verify passes.")


if __name__ == "__main__":
    main()
