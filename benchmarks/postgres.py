"""From PostgreSQL: the first load, the rate of changes, and the time from a commit to gold."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness
from tests.postgres.server import BIN, running_server

TABLE = """
CREATE TABLE {name} (order_id bigint, customer_id int, region text, amount numeric(10, 2),
    placed_at timestamptz, note text);
INSERT INTO {name} SELECT n, n * 7919 % 100003, 'region ' || n % 50, n * 31 % 100000 / 100.0,
    timestamptz '2026-01-01' + n * interval '1.5 s', 'order number ' || n
FROM generate_series(1::bigint, {rows}) AS n;
ALTER TABLE {name} ADD PRIMARY KEY (order_id)
"""
ROWS_A_TRANSACTION = 100


def raw(url, table):
    return lh.bronze("raw", lh.Postgres(url, table))


def ours(folder, url, table):
    lake, dataset = lh.Lakehouse(folder / table), raw(url, table)
    return lambda: lake.refresh(dataset)[dataset.name].rows_added


def our_sum(folder, table):
    rows = lh.Lakehouse(folder / table).table("bronze.raw").scan()
    return rows.select(pl.col("amount").sum()).collect().item()


def dlts(folder, url, table, sources, first):
    """Into Parquet files, as events. Its first load copies the table within the database."""
    os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(folder / "dlt")}
    sys.path.insert(0, str(sources))
    import dlt
    from dlt.sources.credentials import ConnectionStringCredentials
    from pg_replication import replication_resource
    from pg_replication.helpers import init_replication
    from sqlalchemy.dialects import registry

    destination = dlt.destinations.filesystem(str(folder / "dlt-files"))
    pipeline, names = dlt.pipeline("peer", destination=destination), ("dlt_slot", "dlt_published")
    credentials = ConnectionStringCredentials(url)
    # Its source brings psycopg2, which was SQLAlchemy's default until 2.1.
    registry.register("postgresql", "sqlalchemy.dialects.postgresql.psycopg2", "dialect")

    def work():
        if first:
            data = init_replication(*names, "public", table, credentials, persist_snapshots=True)
        else:
            data = replication_resource(*names, credentials, target_batch_size=50_000)
        pipeline.run(data, loader_file_format="parquet")
        return pipeline.last_trace.last_normalize_info.row_counts[table]

    return work


def timed(prepare, folder, *arguments):
    """Not on a copy of the folder, since a copy of a table may not use its slot."""
    return harness.in_fresh_process(harness.timed, prepare, folder, *arguments)


def command_seconds(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def fill(database, table, rows):
    database.execute(TABLE.format(name=table, rows=rows))
    database.execute(f"VACUUM (FREEZE) {table}")
    database.execute("CHECKPOINT")


def first_load(database, folder, table, rows, sources=None):
    fill(database, table, rows)
    file = folder / "copy.txt"
    copy = command_seconds(BIN / "psql", "-c", f"\\copy {table} TO '{file}'", database.url)
    file.unlink()
    found = {"Ours": timed(ours, folder, database.url, table)}
    assert [(our_sum(folder, table),)] == database.execute(f"SELECT sum(amount) FROM {table}")
    if sources:
        found["dlt"] = timed(dlts, folder, database.url, table, sources, True)
    assert {count for *_, count in found.values()} == {rows}
    yield f"{rows:,}", "COPY TO a file", f"{copy:.2f}", "1.00", ""
    for name, (seconds, peak, _) in found.items():
        yield f"{rows:,}", name, f"{seconds:.2f}", f"{seconds / copy:.2f}", f"{peak:.0f}"


def changes(database, folder, table, count, sources):
    """Half are updates and half are inserts. Each contender reads them from a slot of its own."""
    database.execute(f"CREATE PUBLICATION peer FOR TABLE {table}")
    database.execute("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
    half = ROWS_A_TRANSACTION // 2
    database.execute(f"""DO $$ BEGIN FOR n IN 0..{count // ROWS_A_TRANSACTION - 1} LOOP
        WITH changed AS (UPDATE {table} SET amount = amount + 1
            WHERE order_id BETWEEN n * {half} + 1 AND (n + 1) * {half} RETURNING *)
        INSERT INTO {table} SELECT -order_id, customer_id, region, amount, placed_at, note
        FROM changed; COMMIT; END LOOP; END $$""")
    [(end,)] = database.execute("SELECT pg_current_wal_flush_lsn()")
    options = ["-o", "proto_version=1", "-o", "publication_names=peer", "-f", folder / "log"]
    reading = ["--start", "--slot=peer", f"--endpos={end}", "--fsync-interval=0", *options]
    peer = command_seconds(BIN / "pg_recvlogical", "-d", database.url, *reading)
    found = {"pg_recvlogical": (peer, 0, count), "Ours": timed(ours, folder, database.url, table)}
    if sources:
        found["dlt"] = timed(dlts, folder, database.url, table, sources, False)
    assert {taken for *_, taken in found.values()} == {count}, found
    for name, (seconds, peak, _) in found.items():
        yield (
            f"{count:,}",
            name,
            f"{seconds:.2f}",
            f"{count / seconds:,.0f}",
            f"{peak:.0f}" * bool(peak),
        )


def waits(database, folder, count, rows, idle):
    """The first pause is long, as a watch may slow down while nothing is new."""
    fill(database, "live", rows)
    op = pl.col("_op")

    @lh.silver(raw(database.url, "live"), write=lh.Upsert(["order_id"], delete_when=op == "d"))
    def orders(events):
        return events.select("order_id", "region", "amount", "_op")

    @lh.gold(orders)
    def revenue(orders):
        return orders.group_by("region").agg(pl.col("amount").sum())

    lake, dice = lh.Lakehouse(folder / "live"), random.Random(0)
    with closing(lake.watch(revenue)) as news:
        arrivals = (name for name, _ in news if name == revenue.name)
        next(arrivals)
        for number in range(1, count + 1):
            time.sleep(idle if number == 1 else dice.uniform(0, 1))
            database.execute(f"INSERT INTO live VALUES (-{number}, 1, 'new', 1)")
            started = time.perf_counter()
            next(arrivals)
            yield time.perf_counter() - started
            assert lake.table(revenue).scan().filter(region="new").collect()["amount"][0] == number


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--changes", type=int, default=200_000, help="Also their table's rows.")
    parser.add_argument("--commits", type=int, default=10, help="How many a watch is timed on.")
    parser.add_argument("--idle", type=float, default=8, help="Seconds before the first commit.")
    parser.add_argument(
        "--dlt-sources",
        type=Path,
        default=os.environ.get("LAKEHOUSE_DLT_SOURCES"),
        help="The folder sources/ of dlt-hub/verified-sources. Without it, dlt is left out.",
    )
    options = parser.parse_args(arguments)
    sources = options.dlt_sources
    with running_server(max_wal_size="4GB") as server, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with server.database() as database:
            loads = [*first_load(database, folder, "large", options.rows)]
        with server.database() as database:
            loads += first_load(database, folder, "orders", options.changes, sources)
            rates = [*changes(database, folder, "orders", options.changes, sources)]
        with server.database() as database:
            seconds = [*waits(database, folder, options.commits, options.changes, options.idle)]
    harness.print_table(["Rows", "First load", "Seconds", "Times COPY", "Peak MB"], loads)
    harness.print_table(["Changes", "Read by", "Seconds", "A second", "Peak MB"], rates)
    cells = len(seconds), f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}"
    harness.print_table(["Commits", "Median seconds to gold", "Slowest"], [cells])


if __name__ == "__main__":
    main()
