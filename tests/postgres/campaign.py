"""pgbench writes while its tables are followed, with kills of our process and restarts."""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from tests.postgres.pipeline import OP, slots
from tests.postgres.server import BIN, running_server, until

KEYS = {"accounts": "aid", "tellers": "tid", "branches": "bid"}
# Beside pgbench's own updates: changed keys, deletes, inserts and rollbacks.
CHURN = r"""
\set aid random(1, 2000)
BEGIN;
UPDATE pgbench_accounts SET aid = nextval('fresh'), bid = :aid % 7 WHERE aid = :aid;
INSERT INTO pgbench_accounts VALUES (:aid, :aid % 5, :aid, '') ON CONFLICT DO NOTHING;
DELETE FROM pgbench_accounts WHERE aid = :aid + 2000;
\if :aid % 4 = 0
ROLLBACK;
\else
COMMIT;
\endif
"""


def pipeline(url):
    def silver(table, write):
        def rows(events):
            return events.select(pl.exclude("^_.*$"), "_op")

        rows.__name__ = table
        raw = lh.bronze(f"raw_{table}", lh.Postgres(url, f"pgbench_{table}"))
        return lh.silver(raw, write=write)(rows)

    tables = {it: silver(it, lh.Upsert([key], delete_when=OP == "d")) for it, key in KEYS.items()}
    tables["history"] = silver("history", lh.Append())

    @lh.gold(tables["accounts"])
    def balances(accounts):
        return accounts.group_by("bid").agg(pl.col("abalance").cast(pl.Int64).sum())

    return tables, balances


def follow(url, root, cpu_seconds):
    """Refresh until killed. The timer's signal ends the process at once, as SIGKILL does."""
    lake, (tables, balances) = lh.Lakehouse(root), pipeline(url)
    print(flush=True)
    signal.setitimer(signal.ITIMER_PROF, float(cpu_seconds))
    while True:
        try:
            lake.refresh(balances, *tables.values())
        except lh.RefreshError as error:
            print(repr(str(error)), flush=True)


@contextmanager
def writing(database, script):
    command = [BIN / "pgbench", "-n", "-c3", "-R100", "-T9999", "-b", "tpcb@3", "-f", script]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, database.url], **quiet) as writer:
        try:
            count = "SELECT count(*) FROM pgbench_history"
            before = database.execute(count)
            until(lambda: database.execute(count) > before)
            yield
        finally:
            writer.kill()


def killed_run(database, root, dice, longest, restart):
    """Half of the kills go by CPU time, which finds our own work on a busy machine too."""
    by_cpu = dice.random() < 0.5
    code = f"import sys, {__spec__.name} as it; it.follow(*sys.argv[1:])"
    seconds = dice.uniform(0.01, longest)
    command = [sys.executable, "-c", code, database.url, root, str(seconds * by_cpu)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        try:
            child.stdout.readline()
            if restart:
                time.sleep(dice.uniform(0, 0.3))
                database.server.restart(crash=restart == "crash")
            with suppress(subprocess.TimeoutExpired):
                child.wait(120 if by_cpu else seconds)
        finally:
            child.kill()
        errors = child.stdout.read()
    assert child.returncode in (-signal.SIGKILL, -signal.SIGPROF)
    assert "may be lost" not in errors, errors
    assert restart or not errors, errors


def campaign(database, folder, count, seed, accounts=100_000):
    dice, root, script = random.Random(seed), folder / "lake", folder / "churn.sql"
    script.write_text(CHURN)
    subprocess.run([BIN / "pgbench", "-iq", database.url], check=True, capture_output=True)
    database.execute(f"""
        ALTER TABLE pgbench_history REPLICA IDENTITY FULL; CREATE SEQUENCE fresh START 1000000;
        DELETE FROM pgbench_accounts WHERE aid > {accounts}""")
    lake, (tables, balances) = lh.Lakehouse(root), pipeline(database.url)
    third, in_first_load = count // 3, 0
    for kills, restart in [(third, "crash"), (third, "clean"), (count - 2 * third, None)]:
        with writing(database, script):
            for left in reversed(range(kills)):
                # Sooner at first, or the snapshots would be over after a kill or two.
                is_first = len([*root.glob(f"bronze/*/_delta_log/{0:020}.json")]) < len(tables)
                longest = 0.1 + 0.02 * in_first_load if is_first else 1.2
                killed_run(database, root, dice, longest, None if left else restart)
                in_first_load += is_first
    until(
        lambda: (
            not database.execute("SELECT FROM pg_stat_activity WHERE application_name = 'pgbench'")
        )
    )
    lake.refresh(balances, *tables.values())

    compared = {f"SELECT * FROM pgbench_{name}": it for name, it in tables.items()}
    compared["SELECT bid, sum(abalance) FROM pgbench_accounts GROUP BY bid"] = balances
    for query, dataset in compared.items():
        ours = lake.table(dataset).scan().drop("_op", strict=False).collect().rows()
        assert sorted(ours, key=repr) == sorted(database.execute(query), key=repr), query
    events = [lake.table(it.inputs[0]).scan().filter(OP != "r").collect() for it in tables.values()]
    assert not any(it.select("_position", "_op").is_duplicated().any() for it in events)
    assert (
        len(slots(database)) == len(database.execute("SELECT FROM pg_publication")) == len(tables)
    )
    return (
        f"{count} kills ({in_first_load} in runs that had a snapshot to take), 2 restarts, "
        f"{sum(map(len, events)):,} changes: silver and gold equal the database."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50, help="Kills; at least 3.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with running_server() as server, tempfile.TemporaryDirectory() as folder:
        print(campaign(server.admin, Path(folder), options.count, options.seed))


if __name__ == "__main__":
    main()
