"""From a file's landing in the shop to gold's commit: under a watch, and under Dagster.

The targets are under 1 s with a watch, and under Dagster at most 2 s more than a trivial sensor
and job take in the same daemon.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

import lakehouse_assets as lh
from benchmarks import harness
from lakehouse_assets.cli.instance import dagster_home
from lakehouse_assets.shop import delivery, gold, models, silver

GOLD = ("daily_revenue", "customer_value", "best_sellers")
DAEMON_LOOP_SECONDS = 5

# It imports nothing of ours. Each tick leaves its time, by which files land at a known phase.
TRIVIAL = """
from pathlib import Path
import dagster as dg

HERE = Path(__file__).parent

@dg.op
def note():
    (HERE / "done" / str(len([*(HERE / "done").iterdir()]))).touch()

@dg.job(executor_def=dg.in_process_executor)
def trivial():
    note()

@dg.sensor(job=trivial, minimum_interval_seconds=1, default_status=dg.DefaultSensorStatus.RUNNING)
def landed(context):
    (HERE / "tick").touch()
    newest = max((it.name for it in (HERE / "in").iterdir()), default=None)
    if newest != context.cursor:
        context.update_cursor(newest)
        return dg.RunRequest()

defs = dg.Definitions(jobs=[trivial], sensors=[landed])
"""


class Shop:
    """A built shop, whose next days are made beforehand and land by plain writes."""

    def __init__(self, folder, options):
        self.folder, self.day = folder, options.days
        self.landing, self.root = folder / "landing", folder / "tables"
        delivery.deliver(self.landing, days=options.days, scale=options.scale)
        last = self.day + options.repeats + options.whole_days + 1
        delivery.deliver(folder / "later", days=last, scale=options.scale)
        self.lake = lh.Lakehouse(self.root, self.landing)
        self.lake.refresh(silver, gold, models)
        self.environment = os.environ | {
            "LAKEHOUSE_ROOT": str(self.root),
            "LAKEHOUSE_LANDING": str(self.landing),
        }

    def land(self, kinds="orders"):
        """Land a day's files, and give the seconds until the gold tables have all of them."""
        self.day += 1
        later = self.folder / "later"
        paths = later.glob(f"{kinds}/*{self.day:05}.*")
        files = {it.relative_to(later): it.read_bytes() for it in paths}
        days = self._days()
        landed = time.time()
        for name, content in files.items():
            (self.landing / name).write_bytes(content)
        wait_for(lambda: self._is_current(landed, days))
        return max(map(self._committed, GOLD)) - landed

    def _is_current(self, landed, days):
        if min(map(self._committed, GOLD)) < landed:
            return False
        time.sleep(0.3)  # Off the clock, and out of the way of a further commit.
        reports = self.lake.plan(silver, gold, models)
        return self._days() > days and {it.mode for it in reports.values()} == {"skip"}

    def _days(self):
        return self.lake.table("gold.daily_revenue").scan().collect()["day"].n_unique()

    def _committed(self, table):
        """When its last refresh committed. A compaction may have followed."""
        commits = sorted((self.root / "gold" / table / "_delta_log").glob("0*.json"), reverse=True)
        return next(it for it in commits if b'"REFRESH"' in it.read_bytes()).stat().st_mtime


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "Nothing happened for two minutes."
        time.sleep(0.05)


@contextmanager
def running(command, folder, environment):
    log = folder / "log.txt"
    with (
        log.open("w") as out,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=out) as process,
    ):
        try:
            yield process
        except AssertionError:
            sys.stderr.write(log.read_text())
            raise
        finally:
            process.send_signal(signal.SIGINT)


def under_watch(folder, options):
    shop = Shop(folder, options)
    command = [sys.executable, "-m", "lakehouse_assets.cli", "run", "--watch"]
    with running(command, folder, shop.environment) as process:
        shop.land("*")
        days = [shop.land("*") for _ in range(options.whole_days)]
        times = [shop.land() for _ in range(options.repeats)]
        before = cpu_seconds(process)
        time.sleep(options.idle)
        idle = (cpu_seconds(process) - before) / options.idle
    shop.lake.verify(silver, gold, models)
    return times, days, idle


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def under_dagster(folder, options):
    """One daemon, with the instance of `lakehouse dev`, serves both in turn."""
    import dagster as dg

    shop = Shop(folder, options)
    for name in ("in", "done"):
        (folder / name).mkdir()
    (folder / "trivial.py").write_text(TRIVIAL)
    locations = [{"python_file": "trivial.py"}, {"python_module": "lakehouse_assets.definitions"}]
    (folder / "workspace.yaml").write_text(json.dumps({"load_from": locations}))
    with chdir(folder):
        home = str(dagster_home())
    command = [Path(sys.executable).with_name("dagster-daemon"), "run", "-w", "workspace.yaml"]

    def trivial():
        number = len([*(folder / "done").iterdir()])
        landed, done = time.time(), folder / "done" / str(number)
        (folder / "in" / f"{number:05}").touch()
        wait_for(done.exists)
        return done.stat().st_mtime - landed

    def before_a_tick(land):
        """Always by a second, so that the medians of ten do not differ by chance."""
        wait_for(lambda: all(run.is_finished for run in instance.get_runs(limit=3)))
        phase = DAEMON_LOOP_SECONDS - 1
        time.sleep(((folder / "tick").stat().st_mtime + phase - time.time()) % DAEMON_LOOP_SECONDS)
        return land()

    with (
        dg.DagsterInstance.from_config(home) as instance,
        running(command, folder, shop.environment | {"DAGSTER_HOME": home}),
    ):
        # The first ticks tell the new instance of the tables.
        key = dg.AssetKey(["gold", GOLD[0]])
        wait_for(lambda: instance.get_latest_materialization_event(key))
        wait_for((folder / "tick").exists)
        days = [before_a_tick(partial(shop.land, "*")) for _ in range(options.whole_days)]
        rounds = [[*map(before_a_tick, (trivial, shop.land))] for _ in range(options.repeats)]
        wait_for(lambda: all(run.is_finished for run in instance.get_runs(limit=3)))
        assert all(run.is_success for run in instance.get_runs())
    shop.lake.verify(silver, gold, models)
    return *zip(*rounds, strict=True), days


def line(name, times, target="", is_met=None):
    spread = f"{min(times):.2f} to {max(times):.2f}"
    verdict = {None: "", True: "yes", False: "no"}[is_met]
    return [name, f"{statistics.median(times):.2f}", spread, target, verdict]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--whole-days", type=int, default=3, help="With all of their files.")
    parser.add_argument("--days", type=int, default=delivery.FIRST_DAYS, help="Built beforehand.")
    parser.add_argument("--scale", type=float, default=1, help="Thousands of orders a day.")
    parser.add_argument("--idle", type=float, default=10, help="Seconds of an idle watch.")
    parser.add_argument("--only", choices=["watch", "dagster"])
    options, lines, idle = parser.parse_args(), [], None
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "dagster":
            times, days, idle = under_watch(Path(scratch, "watch"), options)
            is_met = statistics.median(times) < 1
            lines.append(line("`run --watch`: a file of orders", times, "under 1", is_met))
            lines += [line("`run --watch`: all of a day's files", days)] if days else []
        if options.only != "watch":
            trivial, ours, days = under_dagster(Path(scratch, "dagster"), options)
            most = statistics.median(trivial) + 2
            is_met = statistics.median(ours) <= most
            lines.append(line("Dagster: a trivial sensor and job", trivial))
            lines.append(line("Dagster: a file of orders", ours, f"at most {most:.2f}", is_met))
            lines += [line("Dagster: all of a day's files", days)] if days else []
    harness.print_table(["Under", "Median seconds", "Range", "Target", "Met"], lines)
    if idle is not None:
        print(f"While nothing lands, the watch takes {idle:.1%} of one core.")


if __name__ == "__main__":
    main()
