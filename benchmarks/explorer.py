"""The served explorer on a large table with a long history, beside delta-rs' change feed."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import lakehouse_assets as lh
from benchmarks import harness
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.optimize.auto_compaction import auto_compact

TABLE, COLUMNS = "silver.orders", ["order_id", "customer_id", "region", "status", "amount"]
UPDATES, REFRESHES, CHANGES_OF_THE_KEY = 100, 20, 10
TARGETS = {"open": 2, "trace": 3}

raw = lh.bronze("raw", lh.Files("*.parquet"))


@lh.silver(raw, write=lh.Upsert("order_id"))
def orders(raw):
    return raw.select(COLUMNS)


@lh.gold(orders)
def revenue(orders):
    return orders.group_by("region").agg(pl.len().alias("orders"), pl.col("amount").sum())


def rows_for(ids, version):
    key = pl.col("order_id")
    return pl.DataFrame({"order_id": ids}).with_columns(
        customer_id=(key.hash(1) % 100_000).cast(pl.Int64),
        region=pl.format("region {}", key.hash(2) % 20),
        status=pl.lit(f"step {version}"),
        amount=(key.hash(version) % 1_000_000).cast(pl.Int64),
    )


def build(folder, rows, versions):
    """Most versions are plain upserts, which are quicker. The first and the last are refreshes."""
    (landing := folder / "landing").mkdir(parents=True)
    lake, rng = lh.Lakehouse(folder / "tables", landing), np.random.default_rng(0)
    rows_for(np.arange(rows), 0).write_parquet(landing / "0.parquet")
    lake.refresh(revenue)
    table, log, number = lake.table(orders), Catalog(str(folder / "tables")).named(TABLE), 0
    while table.version < versions - 1:
        number, left = number + 1, versions - 1 - table.version
        is_due = left <= REFRESHES and number % 4 == 0
        has_key = is_due or number % max(1, versions // CHANGES_OF_THE_KEY) == 0
        batch = rows_for(
            np.unique([*rng.integers(rows, size=UPDATES), *[rows // 2] * has_key]), number
        )
        if left <= REFRESHES:
            batch.write_parquet(landing / f"{number}.parquet")
            lake.refresh(revenue)
        else:
            table.upsert(batch, "order_id")
            auto_compact(load_snapshot(log))  # As a refresh does.


@contextmanager
def explorer(root):
    command = [sys.executable, "-m", "lakehouse_assets.cli", "explore", TABLE, "--root", root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([*command, "--serve", "--no-open"], **pipes) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def ours(browser, root, key):
    """Seconds from starting the command until rows show, and from Enter until the page is whole."""
    page = browser.new_page()
    started = time.perf_counter()
    with explorer(root) as url:
        page.goto(url)
        page.wait_for_function("() => document.querySelectorAll('#panel table').length === 2")
        opened = time.perf_counter() - started
        page.keyboard.press("/")
        page.keyboard.type(str(key))
        started = time.perf_counter()
        page.keyboard.press("Enter")
        page.wait_for_function("() => document.querySelector('.event')")
        listed = time.perf_counter() - started
        page.wait_for_function("() => !document.querySelector('.busy')")
        traced = time.perf_counter() - started
        assert "Not known" not in page.inner_text("#panel")
        changes, total = [], 1
        while len(changes) < total:
            asked = {"key": json.dumps([["order_id", str(key)]]), "offset": len(changes)}
            found = page.request.get(f"{url}api/history", params=asked).json()
            total = found["total"]
            changes += [(it["version"], *p["after"]) for it in found["events"] for p in it["pairs"]]
        page.close()
    return {"open": opened, "list": listed, "trace": traced}, sorted(changes)


def theirs(root, key):
    from deltalake import DeltaTable

    started = time.perf_counter()
    table = DeltaTable(Path(root, *TABLE.split(".")))
    feed = pl.DataFrame(table.load_cdf(0, predicate=f"order_id = {key}").read_all())
    seconds = time.perf_counter() - started
    added = feed.filter(pl.col("_change_type").is_in(["insert", "update_postimage"]))
    return seconds, sorted(added.select("_commit_version", pl.col(COLUMNS).cast(pl.String)).rows())


def compare(root, keys, repeats):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        rounds = {key: [ours(browser, root, key) for _ in range(repeats)] for key in keys}
        browser.close()

    def row(name, step, measured):
        times = [seconds[step] for seconds, _ in measured]
        spread = f" ({min(times):.2f} to {max(times):.2f})" * (len(times) > 1)
        return [name, f"{statistics.median(times):.2f}{spread}", TARGETS.get(step, "")]

    everything = [it for each in rounds.values() for it in each]
    yield row("Start the command, and show the table's rows and changes", "open", everything)
    for key, measured in rounds.items():
        peer, expected = harness.in_fresh_process(theirs, root, key)
        assert all(changes == expected for _, changes in measured), "The histories differ."
        which = f"A key with {len(expected)} change(s)"
        yield row(f"{which}: list them", "list", measured)
        yield row(f"{which}: also show their files and gold rows", "trace", measured)
        yield [f"{which}: delta-rs' change feed, filtered by the key", f"{peer:.2f}", ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--versions", type=int, default=1_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="Build the tables here, unless they are there.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "tables").exists():
            harness.in_fresh_process(build, folder, options.rows, options.versions)
        keys = options.rows // 2, options.rows // 3
        rows = list(compare(str(folder / "tables"), keys, options.repeats))
    harness.print_table(["Step", "Seconds", "Target"], rows)


if __name__ == "__main__":
    main()
