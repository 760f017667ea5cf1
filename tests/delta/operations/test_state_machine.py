"""Every operation, in random order, against a plain Python model."""

import random
from datetime import date, timedelta
from decimal import Decimal

import polars as pl
import pytest
from deltalake import DeltaTable

from lakehouse_assets.storage import clock
from tests.tables import bag, by_delta_rs, replayed

SCHEMA = {"id": pl.Int64, "part": pl.String, "amount": pl.Decimal(10, 2), "day": pl.Date}
PARTS = ["a", "New York", "x/y=z%20", None]
STEPS = 45


class Machine:
    def __init__(self, table, seed, is_partitioned):
        self.table, self.chance = table, random.Random(seed)
        self.rows, self.versions, self.batch = [], {0: []}, 0
        self.is_partitioned, self.was_clustered, self.is_clustered = is_partitioned, False, False
        self.keys = {0: False}
        self.feed_start, self.rows_before_feed = 0, []

    def new_rows(self, ids, parts=PARTS):
        pick = self.chance.choice
        amounts = [None, Decimal("0.10"), Decimal("7.00"), Decimal("-3.25")]
        return [(n, pick(parts), pick(amounts), date(2026, 1, pick([1, 2, 3]))) for n in ids]

    def some_ids(self):
        return self.chance.sample(range(30), self.chance.randint(0, 8))

    def condition(self):
        low, part = self.chance.randrange(30), self.chance.choice(PARTS[:3])
        return self.chance.choice(
            [
                (pl.col("id").is_between(low, low + 4), lambda row: low <= row[0] <= low + 4),
                (pl.col("part") == part, lambda row: row[1] == part),
                (pl.col("part").is_null(), lambda row: row[1] is None),
                (pl.col("id").is_in([low, 3]), lambda row: row[0] in (low, 3)),
                (
                    (pl.col("amount") > 0) & (pl.col("id") < low),
                    lambda row: row[2] is not None and row[2] > 0 and row[0] < low,
                ),
            ]
        )

    def append(self):
        rows = self.new_rows(self.some_ids())
        self.batch += 1
        for _ in range(2):
            self.table.append(frame(rows).lazy(), idempotency_key=("machine", self.batch))
        self.rows += rows

    def upsert(self):
        rows = {row[0]: row for row in self.new_rows(self.some_ids())}
        self.table.upsert(frame(list(rows.values())), keys=["id"])
        known = {row[0] for row in self.rows}
        self.rows = [rows.get(row[0], row) for row in self.rows]
        self.rows += [row for key, row in rows.items() if key not in known]

    def update(self):
        (where, picks), part = self.condition(), self.chance.choice(PARTS)
        self.table.update(where, set={"amount": pl.col("amount") + 1, "part": pl.lit(part)})
        self.rows = [
            (row[0], part, None if row[2] is None else row[2] + 1, row[3]) if picks(row) else row
            for row in self.rows
        ]

    def delete(self):
        where, picks = self.condition()
        self.table.delete(where)
        self.rows = [row for row in self.rows if not picks(row)]

    def overwrite(self):
        self.rows = self.new_rows(range(self.chance.randint(0, 25)))
        self.table.overwrite(frame(self.rows))

    def overwrite_some(self):
        where, picks = self.condition()
        rows = [row for row in self.new_rows(range(30)) if picks(row)]
        self.table.overwrite(frame(rows), where=where)
        self.rows = [row for row in self.rows if not picks(row)] + rows

    def restore(self):
        version = self.chance.choice(list(self.versions))
        self.table.restore(version)
        self.rows, self.is_clustered = list(self.versions[version]), self.keys[version]

    def compact_by_delta_rs(self):
        if not self.was_clustered:
            DeltaTable(self.table.uri).optimize.compact()

    def optimize(self):
        self.table.optimize(self.chance.choice([(), () if self.is_clustered else ("id", "day")]))

    def purge(self):
        self.table.purge()

    def cluster(self):
        if not self.is_partitioned:
            columns = self.chance.choice([(), ("part",), ("amount", "id")])
            self.table.cluster_by(columns)
            self.is_clustered = bool(columns)
            self.was_clustered |= self.is_clustered

    def vacuum(self):
        """With the retention that just keeps one of the last versions."""
        oldest = self.chance.choice(sorted(self.versions)[-6:])
        times = dict(self.table.history().select("version", "timestamp").rows())
        with clock.using(lambda: (times[oldest] + timedelta(days=7, microseconds=500)).timestamp()):
            self.table.vacuum()
        self.versions = {at: rows for at, rows in self.versions.items() if at >= oldest}
        self.feed_start, self.rows_before_feed = oldest + 1, self.versions[oldest]

    def replay(self, feed):
        start = frame(self.rows_before_feed).with_columns(_change_type=pl.lit("insert"))
        return replayed(
            pl.concat([start, feed.lazy().collect().select(start.columns)]), list(SCHEMA)
        )

    def step(self):
        often = [self.append, self.upsert, self.upsert, self.update, self.delete] * 2
        seldom = [self.overwrite, self.overwrite_some, self.restore, self.compact_by_delta_rs]
        upkeep = [self.optimize, self.optimize, self.purge, self.cluster, self.vacuum, self.vacuum]
        self.chance.choice(often + seldom + upkeep)()
        self.keys[self.table.version] = self.is_clustered
        self.versions[self.table.version] = list(self.rows)


def frame(rows):
    return pl.DataFrame(rows, schema=SCHEMA, orient="row")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("vectors", ["true", pytest.param("false", marks=pytest.mark.slow)])
@pytest.mark.parametrize("partition_by", [(), ("part",)], ids=["plain", "partitioned"])
def test_table_and_its_feed_equal_the_model_after_every_step(lake, partition_by, vectors, seed):
    properties = {"delta.enableDeletionVectors": vectors, "delta.enableChangeDataFeed": "true"}
    table = lake.create("t", SCHEMA, partition_by=partition_by, properties=properties)
    machine = Machine(table, f"{seed}{vectors}{partition_by}", bool(partition_by))
    for _ in range(STEPS):
        machine.step()
        expected = bag(machine.rows)
        assert bag(table.scan()) == expected
        assert bag(by_delta_rs(table).select(*SCHEMA)) == expected
        if (start := machine.feed_start) <= table.version:
            assert machine.replay(table.changes(start)) == expected
            theirs = pl.DataFrame(DeltaTable(table.uri).load_cdf(start).read_all())
            assert machine.replay(theirs) == expected
        where, picks = machine.condition()
        assert bag(table.scan().filter(where)) == bag(filter(picks, machine.rows))
    for version, rows in machine.versions.items():
        assert bag(table.scan(version)) == bag(rows)
