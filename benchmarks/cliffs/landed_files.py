"""Looking for new files among many loaded ones: on a disk, beside a bare `stat`; in a bucket."""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl
import xxhash

import lakehouse_assets as lh
from benchmarks import harness
from lakehouse_assets.ingest.files.landing import digest, list_files
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery
from lakehouse_assets.refresh.bronze.files.ledger import moved_to
from lakehouse_assets.refresh.bronze.files.load import Load
from lakehouse_assets.refresh.bronze.rescued import Tally
from lakehouse_assets.refresh.bronze.staging import Staging
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.state.sources import LedgerEntry
from lakehouse_assets.storage import clock

LAYOUTS = {"One folder": "orders_{1:07}.csv", "100 files a folder": "{0:05}/orders_{1:07}.csv"}
raw = lh.bronze("raw", lh.Files("**/*.csv"))


def content(number):
    return b"id\n%d\n" % number


def record_as_loaded(root, landing, options=None, hashed=digest):
    """Write the ledger that loading the files leaves, without their rows: that takes minutes."""
    target = Runner(root, landing, options).target(raw)
    files = list_files(raw.source, str(landing), options).files
    with Staging(target, raw.source, Tally()) as staging:
        load = Load(raw.source, staging, 1, {})
        for number, file in enumerate(sorted(files.values()), 1):
            entry = LedgerEntry(file.name, "", hashed(file), number, number, rows=1)
            load.entries[file.name] = moved_to(entry, file)
            load.deliveries[number] = Delivery(number, file.name, file.modified, number, 1)
        rows = pl.select(id=pl.lit("0"), _row=pl.lit(1, pl.Int64), _rescued=pl.lit(None, pl.String))
        staging.insert(rows.with_columns(_file=pl.lit(file.name)), number)
        load.commit("Set-up.", [], (), (), None)


def build(folder, layout, count):
    for number in range(count):
        path = landing_of(folder) / layout.format(number // 100, number)
        if number % 100 == 0:
            path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content(number))
    record_as_loaded(folder / "lake", landing_of(folder))


def landing_of(folder):
    """Outside the folder that is copied, since a hard link changes a file's stamp."""
    return Path(str(folder).removesuffix("-copy") + "-landing")


def bare(folder):
    def visit(path):
        with os.scandir(path) as entries:
            return sum(visit(it) if it.is_dir() else bool(it.stat()) for it in entries)

    return partial(visit, landing_of(folder))


def asking(verb, folder):
    lake = lh.Lakehouse(folder / "lake", landing_of(folder))
    return lambda: getattr(lake, verb)(raw)[raw.name].rows_added


def tick(folder):
    import dagster as dg

    from benchmarks.idle import instance_in

    storage = lh.Storage(root=folder / "lake", landing=landing_of(folder))
    defs, instance = lh.build_definitions(raw, storage=storage), instance_in(folder)
    sensor = defs.resolve_sensor_def("lakehouse_landing")

    def run():
        with dg.build_sensor_context(
            instance=instance, definitions=defs, resources=defs.resources
        ) as context:
            return len(sensor.evaluate_tick(context).run_requests)

    run()  # The first sets up Dagster's storage, which a daemon does once.
    return run


def in_a_bucket(count):
    from tests.stores.proxy import proxy_before
    from tests.stores.servers import seaweedfs

    with (
        tempfile.TemporaryDirectory() as folder,
        seaweedfs(Path(folder)) as server,
        proxy_before(server) as proxy,
    ):
        place, options = server.new_place(), proxy.front.options
        client, root, landing = server.client(f"{place}/in"), f"{place}/lake", f"{place}/in"

        def put(number):
            client.put(f"orders_{number:07}.csv", content(number))

        def hashed(file):
            return xxhash.xxh3_128_hexdigest(content(int(file.name[7:14])))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, range(0, 2 * count, 2)))
        record_as_loaded(root, landing, options, hashed)
        lake, runner = lh.Lakehouse(root, landing, options), Runner(root, landing, options)

        def line(name, work, expected):
            proxy.requests.clear()
            assert bool(work()) == expected, name
            listings = sum(
                f"{place[-8:]}/in/" in it.path for it in proxy.requests if it.kind == "LIST"
            )
            return [name, listings, len(proxy.requests)]

        def load():
            return lake.refresh(raw)[raw.name].rows_added

        look = partial(runner.pending_work, raw)
        yield line("A tick that lists everything", look, False)
        yield line("A tick with nothing new", look, False)
        put(2 * count)
        yield line("A tick that finds a new object", look, True)
        yield line("The refresh that loads it", load, True)
        put(count // 3 | 1)
        with clock.using(lambda: time.time() + 300):
            yield line("The tick that finds a late object, within 5 minutes", look, True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--objects", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=1)
    options, lines = parser.parse_args(), []
    works = {"bare": bare, "plan": partial(asking, "plan"), "refresh": partial(asking, "refresh")}
    for name, layout in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "project")
            harness.in_fresh_process(build, folder, layout, options.files)
            each = {label: (work, folder) for label, work in {**works, "tick": tick}.items()}
            idle = harness.in_turn(each, options.repeats).values()
            assert [it.result for it in idle] == [options.files, 0, 0, 0]
            (landing_of(folder) / layout.format(0, options.files)).write_bytes(content(-1))
            one = harness.measure(works["refresh"], folder, repeats=options.repeats)
            assert one.result == 1
            seconds = [f"{it.seconds:.2f}" for it in (*idle, one)]
            lines.append([name, *seconds[:-1], "under 0.5", seconds[-1]])
    header = ["Layout", "Bare `stat`", "`plan`", "Refresh", "Tick", "Target", "With one new file"]
    harness.print_table(header, lines)
    if options.objects:
        header = [f"Among {options.objects:,} objects", "Requests to list them", "All requests"]
        harness.print_table(header, list(in_a_bucket(options.objects)))


if __name__ == "__main__":
    main()
