"""Each TPC-DS view's refresh beside DuckDB's recomputation and our rebuild: time, bytes read."""

import argparse
import gc
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import sqlglot

import lakehouse_assets as lh
from benchmarks import harness, reads
from benchmarks.tpcds import lake as tpcds
from benchmarks.tpcds import queries
from lakehouse_assets.ivm.algebra.multisets import consolidate
from lakehouse_assets.ivm.algebra.rounding import beyond_rounding

WARM_UP = """
SELECT s_state, sum(wr_return_amt) / count(*) AS mean
FROM web_returns JOIN store ON wr_reason_sk = s_store_sk
WHERE s_rec_start_date < CAST('2002-01-01' AS DATE) + INTERVAL 30 DAYS GROUP BY 1
"""
# A refresh that takes more than this many rebuilds is timed twice more, and so is its rebuild.
CLOSE = 1.1


def views(names):
    """The first is not measured. It pays for the imports and the threads of its process."""
    texts = {"warm_up": WARM_UP, **queries.texts()}
    return {name: queries.view(name, texts[name]) for name in ("warm_up", *names)}


def together(*works):
    """Run work that is not timed, each `(function, *arguments)` in a new process, side by side."""
    with ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(lambda work: harness.in_fresh_process(*work), works))


def create(scratch, data, scale):
    lake = lh.Lakehouse(scratch / "lake")
    tpcds.create(lake, tpcds.generate(data or scratch / "generated", scale))
    lake.refresh(*views(()).values())


def build(scratch, names):
    """Gives the queries that fail on this data, as by dividing by zero."""
    try:
        lh.Lakehouse(scratch / "lake").refresh(*views(names).values())
    except lh.RefreshError as error:
        return [name for name in names if error.reports[f"gold.{name}"].mode == "failed"]
    return []


def change(scratch, share):
    tpcds.change_facts(lake := lh.Lakehouse(scratch / "lake"), share)
    # DuckDB cannot read deletion vectors, so it gets the same facts in files that need none.
    facts = {name: lake.table(f"tpcds.{name}").scan() for name in tpcds.FACTS}
    tpcds.create(lh.Lakehouse(scratch / "plain"), facts)


def timed_refreshes(folder, names, strategy, share=None):
    """With `share`, the facts then change again, and the same process refreshes once more."""
    lake, declared = lh.Lakehouse(folder), views(names)

    def each():
        return {it: _timed(_refresh, lake, view, strategy) for it, view in declared.items()}

    first = each()
    rows = {name: lake.table(view).scan().collect() for name, view in declared.items()}
    if share is None:
        return first, rows
    tpcds.change_facts(lake, share, seed=1)
    return first, each(), rows


def bytes_of_refreshes(folder, names):
    reads.with_placeholders(folder)
    lake = lh.Lakehouse(folder)
    return {it: reads.counted(_refresh, lake, view, None)[1] for it, view in views(names).items()}


def _refresh(lake, view, strategy):
    return lake.refresh(view, strategy=strategy)[view.name]


def recomputations(scratch, names):
    """Each query's number of rows, seconds and bytes read. DuckDB writes nothing."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    # It keeps footers, as we do. Its cache of local files gains it nothing, and would hide reads.
    database.execute("SET parquet_metadata_cache = true")
    database.execute("SET enable_external_file_cache = false")
    for table in (scratch / "lake" / "tpcds").iterdir():
        folder = scratch / "plain" / "tpcds" / table.name if table.name in tpcds.FACTS else table
        database.read_parquet(f"{folder}/*.parquet").create_view(table.name)
    texts, found = {"warm_up": WARM_UP, **queries.texts()}, {}
    for name in ("warm_up", *names):
        (text,) = sqlglot.transpile(texts[name], read="spark", write="duckdb")
        (rows, seconds), read = reads.counted(_timed, lambda it: database.sql(it).fetchall(), text)
        found[name] = len(rows), seconds, read
    return found


def _timed(work, *arguments):
    # Or a collection of all earlier queries' objects falls on one query's clock, by chance.
    gc.collect()
    gc.freeze()
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def measure(scratch, names, share):
    def refreshes(names, *how):
        copy = harness.fresh_copy(scratch / "lake")
        return harness.in_fresh_process(timed_refreshes, copy, names, *how)

    first, later, rows = refreshes(names, None, share)
    rebuilds, expected = refreshes(names, "rebuild")
    theirs = harness.in_fresh_process(recomputations, scratch, names)
    runs = {None: [first], "rebuild": [rebuilds]}
    if close := [it for it in names if first[it][1] > CLOSE * rebuilds[it][1]]:
        for strategy in [*runs] * 2:
            runs[strategy].append(refreshes(close, strategy)[0])
    with reads.unmapped():
        copy = harness.fresh_copy(scratch / "lake")
        read = harness.in_fresh_process(bytes_of_refreshes, copy, names)
    for name in names:
        count, seconds, reread = theirs[name]
        assert beyond_rounding(consolidate(rows[name], expected[name])).is_empty, name
        assert count == rows[name].height, f"{name}: DuckDB has {count} rows"
        ours, rebuild = (
            statistics.median(it[name][1] for it in own if name in it) for own in runs.values()
        )
        if (mode := first[name][0].mode) != "skip":
            yield name, mode, ours, later[name][1], rebuild, seconds, read[name] / 1e6, reread / 1e6


def report(results):
    header = ["Query", "Seconds", "Next time", "Rebuild", "DuckDB", "MB read", "DuckDB's MB"]
    lines = [
        [name + " (rebuilt)" * (mode == "rebuild"), *(f"{it:.2f}" for it in rest[:4])]
        + [f"{it:.1f}" for it in rest[4:]]
        for name, mode, *rest in results
    ]
    names, modes, *columns = zip(*results, strict=True)
    ours, later, rebuilds, theirs, read, reread = columns
    medians = [statistics.median(column) for column in columns]
    median = ["Median", *(f"{it:.2f}" for it in medians[:4]), *(f"{it:.1f}" for it in medians[4:])]
    harness.print_table(header, [median, *lines])

    def ratios(above, below):
        return [one / other for one, other in zip(above, below, strict=True)]

    cold, warm, saved, less = (
        statistics.median(ratios(*pair))
        for pair in ((theirs, ours), (theirs, later), (rebuilds, ours), (reread, read))
    )
    worst, name = max(zip(ratios(ours, rebuilds), names, strict=True))
    met = sum(it <= 1.3 for it in ratios(ours, rebuilds))
    print(
        f"The median refresh is {cold:.2f} times as fast as DuckDB, and {warm:.2f} times the next "
        f"time; the target is 5. DuckDB reads {less:.1f} times as many bytes.\n"
        f"It is {saved:.1f} times as fast as our rebuild. The slowest, {name}, takes {worst:.2f} "
        f"times as long as that; the target is 1.3, which {met} of {len(names)} meet. "
        f"{modes.count('rebuild')} were rebuilt."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--share", type=float, default=0.001)
    parser.add_argument("--queries", nargs="+", default=[*queries.texts()], metavar="NAME")
    parser.add_argument(
        "--data", type=Path, help="a folder that keeps this scale's generated files"
    )
    given = parser.parse_args()
    if not given.queries:
        parser.error("the queries are missing: run make parts")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        harness.in_fresh_process(create, scratch, given.data, given.scale)
        halves = together(*((build, scratch, given.queries[start::2]) for start in (0, 1)))
        failed = [name for half in halves for name in half]
        harness.in_fresh_process(change, scratch, given.share)
        report([*measure(scratch, [it for it in given.queries if it not in failed], given.share)])
    if failed:
        print(f"These fail on this data, and are left out: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
