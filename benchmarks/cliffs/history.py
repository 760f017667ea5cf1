"""A small batch into a history, and into an upsert with a tombstone for each key, at two sizes."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks.harness import in_fresh_process, print_table

RAW = lh.bronze("raw", lh.Files("*.parquet"))
WRITES = {
    "Scd2": lh.Scd2("id", sequence_by="seq"),
    "Upsert with tombstones": lh.Upsert("id", sequence_by="seq", exclude="seq"),
}
UPDATES, NEW_ROWS = 20, 1000


def events(numbers, seq, keys):
    number = pl.col("number")
    text = pl.format("{}-{}", number.hash(1), number.hash(2))
    return pl.DataFrame({"number": numbers}).select(
        id=number if keys == "rising" else text,
        seq=pl.lit(seq, pl.Int64),
        amount=(number * 7919 + seq) % 100_000,
        status=pl.format("status {}", (number + seq) % 5),
    )


def batch(rows, seq, keys):
    """Updates spread over the whole table, and new keys."""
    updated = range(seq, rows, rows // UPDATES)
    new = range(rows + (seq - 1) * NEW_ROWS, rows + seq * NEW_ROWS)
    return events([*updated, *new], seq, keys)


def declared(mode):
    name = "history" if mode == "Scd2" else "latest"
    columns = "id", "seq", "amount", "status"
    return lh.silver(RAW, name=name, write=WRITES[mode])(lambda raw: raw.select(columns))


def open_lake(folder):
    return lh.Lakehouse(folder / "lake", folder / "landing")


def run(folder, rows, keys, refreshes):
    """Each mode's mean seconds and state MB for a refresh, merges of the state's parts included."""
    lake, tables = open_lake(folder), {mode: declared(mode) for mode in WRITES}
    (folder / "landing").mkdir(parents=True)
    delivered = [events(pl.int_range(rows, eager=True), 0, keys)]
    delivered[0].write_parquet(folder / "landing/0.parquet")
    lake.refresh(*tables.values())
    os.sync()
    times, before = {mode: [] for mode in WRITES}, state_bytes(lake, tables)
    for seq in range(1, refreshes + 1):
        delivered.append(batch(rows, seq, keys))
        delivered[-1].write_parquet(folder / f"landing/{seq}.parquet")
        for mode, table in tables.items():
            times[mode].append(lake.refresh(table)[table.name].seconds)
    check(lake, tables, pl.concat(delivered))
    after = state_bytes(lake, tables)
    return {
        mode: (statistics.mean(times[mode]), (after[mode] - before[mode]) / refreshes / 1e6)
        for mode in WRITES
    }


def state_bytes(lake, tables):
    folders = {mode: Path(lake.table(it).uri, "_lakehouse/parts") for mode, it in tables.items()}
    return {mode: sum(file.stat().st_size for file in it.iterdir()) for mode, it in folders.items()}


def check(lake, tables, delivered):
    latest = delivered.unique("id", keep="last")
    for mode, table in tables.items():
        held = lake.table(table).scan()
        if mode == "Scd2":
            assert held.select(pl.len()).collect().item() == delivered.height
            held = held.filter(pl.col("valid_to").is_null())
        digest = pl.struct("id", "amount", "status").hash().sum()
        assert held.select(digest).collect().item() == latest.select(digest).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="of the smaller table")
    parser.add_argument("--refreshes", type=int, default=15)
    parser.add_argument("--keys", nargs="+", choices=["rising", "random text"])
    options, lines = parser.parse_args(), []
    sizes = options.rows, 10 * options.rows
    for keys in options.keys or ["rising", "random text"]:
        found = []
        for rows in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                found.append(in_fresh_process(run, Path(scratch), rows, keys, options.refreshes))
        for mode in WRITES:
            (small, _), (large, written) = (it[mode] for it in found)
            cells = f"{small:.3f}", f"{large:.3f}", f"{written:.2f}", f"{large / small:.2f}"
            lines.append([mode, keys, *cells, "at most 2"])
    seconds = (f"Seconds at {rows:,} keys" for rows in sizes)
    print_table(["Write mode", "Keys", *seconds, "MB of state written", "Ratio", "Target"], lines)


if __name__ == "__main__":
    main()
