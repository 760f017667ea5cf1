"""A refresh beside another process that commits to the same table without a pause."""

import argparse
import multiprocessing
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import polars as pl
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

import lakehouse_assets as lh
from benchmarks.harness import print_table
from lakehouse_assets.refresh.streaming.step import StreamingStep

RAW = lh.bronze("raw", lh.Files("*.parquet"))
RIVALS = ("none", "ours appends", "delta-rs appends", "ours compacts", "delta-rs compacts")
REFRESHES = 3


@lh.silver(RAW, write=lh.Upsert("id"))
def items(raw):
    return raw.select("id", "n")


@contextmanager
def slow_starts():
    """Count a refresh's starts. Each takes long enough for many commits of the other writer."""
    carry_out = StreamingStep.carry_out

    def slowly(step):
        time.sleep(0.2)
        return carry_out(step)

    with patch.object(StreamingStep, "carry_out", autospec=True, side_effect=slowly) as starts:
        yield starts


def compete(root, rival, has_begun, should_stop, appended):
    """Append a row with a negative id, and compact after each if the rival does."""
    table = lh.Lakehouse(root).table("silver.items")
    while not should_stop.is_set():
        row = pl.DataFrame({"id": [-appended.value - 1], "n": [0]})
        with suppress(DeltaError, lh.ConflictError):  # It lost to the refresh.
            if rival.startswith("ours"):
                table.append(row)
            else:
                write_deltalake(table.uri, row, mode="append")
            appended.value += 1
            if rival == "ours compacts":
                table.optimize(zorder_by="id")
            elif rival == "delta-rs compacts":
                DeltaTable(table.uri).optimize.compact()
        has_begun.set()


@contextmanager
def beside(root, rival):
    context = multiprocessing.get_context("spawn")
    has_begun, should_stop, appended = context.Event(), context.Event(), context.Value("i")
    if rival == "none":
        yield appended
        return
    process = context.Process(target=compete, args=(root, rival, has_begun, should_stop, appended))
    process.start()
    try:
        assert has_begun.wait(120)
        yield appended
    finally:
        should_stop.set()
        process.join()
    assert process.exitcode == 0


def contest(folder, rival, rows):
    lake, seconds = lh.Lakehouse(folder / "lake", folder / "landing"), 0.0
    ids = pl.int_range(rows, eager=True)
    (folder / "landing").mkdir(parents=True)
    pl.DataFrame({"id": ids, "n": ids * 0}).write_parquet(folder / "landing/0.parquet")
    before = lake.refresh(items)[items.name].version
    with beside(folder / "lake", rival) as appended, slow_starts() as starts:
        for number in range(1, REFRESHES + 1):
            batch = pl.DataFrame({"id": ids.gather_every(rows // 100)})
            batch = batch.with_columns(n=pl.lit(number, pl.Int64))
            batch.write_parquet(folder / f"landing/{number}.parquet")
            lake.refresh(RAW)
            started = time.perf_counter()
            lake.refresh(items)
            seconds += time.perf_counter() - started
    table = lake.table(items)
    held = table.scan().collect()
    assert held["id"].sort().to_list() == list(range(-appended.value, rows))
    assert held["n"].sum() == REFRESHES * batch.height
    commits, restarts = table.version - before - REFRESHES, starts.call_count - REFRESHES
    return f"{seconds / REFRESHES:.3f}", commits, restarts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=RIVALS)
    options, lines = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for rival in options.rivals:
            found = contest(Path(scratch, rival), rival, options.rows)
            lines.append([rival, *found, "finishes, 0 restarts"])
    print_table(["Other writer", "Seconds a refresh", "Its commits", "Restarts", "Target"], lines)


if __name__ == "__main__":
    main()
