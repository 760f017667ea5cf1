"""A random history of one table, which we and Spark write, beside a plain Python model."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl

from tests.tables import bag

NAN, INFINITY = float("nan"), float("inf")
INSTANTS = [
    datetime(1, 1, 2),
    datetime(1500, 3, 1, 1, 2, 3),
    datetime(1969, 12, 31, 23, 59, 59, 999999),
    datetime(2026, 3, 29, 1, 30, 0, 123456),
    datetime(9999, 12, 30, 23, 59, 59, 999999),
]
PARIS = ZoneInfo("Europe/Paris")
POINT = pl.Struct({"x": pl.Int32, "at": pl.Datetime("us", "UTC")})
POINTS = [{"x": 1, "at": INSTANTS[3].replace(tzinfo=UTC)}, {"x": None, "at": None}]
COLUMNS = {
    "part": (pl.String, ["a", "New York", "x/y=z%20+:#?", "é😀", "z" * 70 + "é"]),
    "flag": (pl.Boolean, [True, False]),
    "tiny": (pl.Int8, [-128, 0, 127]),
    "small": (pl.Int16, [-32768, 32767]),
    "count": (pl.Int32, [-(2**31), 7, 2**31 - 1]),
    "big": (pl.Int64, [-(2**63), 2**53 + 1, 2**63 - 1]),
    "single": (pl.Float32, [NAN, 0.10000000149011612, -1.5]),
    "double": (pl.Float64, [NAN, -INFINITY, 0.1, 1e300, 5e-324]),
    "price": (pl.Decimal(9, 8), [Decimal(0), Decimal("1e-8"), Decimal("-3.25")]),
    "wide": (pl.Decimal(38, 10), [Decimal("9" * 28 + "." + "9" * 10), Decimal("-1e-10")]),
    "text": (pl.String, ["", "\x00'\"\\\n", "😀" * 80, "a" * 80]),
    "bytes": (pl.Binary, [b"", b"\xff\x00"]),
    "day": (pl.Date, [each.date() for each in INSTANTS]),
    "local": (pl.Datetime("us"), INSTANTS),
    "instant": (pl.Datetime("us", "UTC"), [each.replace(tzinfo=UTC) for each in INSTANTS]),
    "zoned": (pl.Datetime("us", "Europe/Paris"), [datetime(2026, 7, 1, 0, 0, 0, 1, PARIS)]),
    "list": (pl.List(pl.Int64), [[], [1, None, 3]]),
    "point": (POINT, POINTS),
    "points": (pl.List(POINT), [[], [*POINTS, None]]),
    "map": (pl.Map(pl.String, pl.Date), [{}, {"a": date(2026, 1, 1), "b": None}]),
}
MARKS = ["_change_type", "_commit_version", "_commit_timestamp"]


def spark_bag(rows, columns):
    """Arrow gives a map as a list of pairs, which `bag` takes for the same."""
    return bag([row[name] for name in columns] for row in rows)


def quoted(table):
    return f"delta.`{table.uri}`"


def literal(value):
    match value:
        case str():
            return f"CAST(X'{value.encode().hex()}' AS STRING)"
        case bytes():
            return f"X'{value.hex()}'"
        case float():
            return f"DOUBLE('{value}')"
        case Decimal():
            return f"{value:f}"
        case datetime():
            return f"TIMESTAMP{'' if value.tzinfo else '_NTZ'} '{value}'"
        case date():
            return f"DATE '{value}'"
    return str(value)


class Ours:
    def __init__(self, lake, name):
        self.lake, self.name, self.table = lake, name, lake.table(name)

    def append(self, rows, *, has_new_column=False):
        self.table.append(rows, merge_schema=has_new_column)

    def upsert(self, rows):
        self.table.upsert(rows, keys=["id"])

    def update(self, low, high, part):
        self.table.update(pl.col("id").is_between(low, high), set={"part": part})

    def delete(self, low, high):
        self.table.delete(pl.col("id").is_between(low, high))

    def overwrite(self, rows):
        self.table.overwrite(rows)

    def overwrite_some(self, rows, low, high):
        self.table.overwrite(rows, where=pl.col("id").is_between(low, high))

    def sql(self, statement):
        self.lake.sql(statement.format(self.name))


class Theirs:
    def __init__(self, spark, table, scratch):
        self.spark, self.table, self.scratch = spark, table, scratch

    def append(self, rows, *, has_new_column=False):
        if has_new_column:
            self.sql(f"ALTER TABLE {{}} ADD COLUMN {rows.columns[-1]} INT")
        self.sql(f"INSERT INTO {{}} SELECT * FROM {self._source(rows)}")

    def upsert(self, rows):
        self.sql(
            f"MERGE INTO {{}} t USING {self._source(rows)} s ON t.id = s.id "
            "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )

    def update(self, low, high, part):
        self.sql(f"UPDATE {{}} SET part = '{part}' WHERE id BETWEEN {low} AND {high}")

    def delete(self, low, high):
        self.sql(f"DELETE FROM {{}} WHERE id BETWEEN {low} AND {high}")

    def overwrite(self, rows):
        self.sql(f"INSERT OVERWRITE {{}} SELECT * FROM {self._source(rows)}")

    def overwrite_some(self, rows, low, high):
        where = f"id >= {low} AND id <= {high}"
        self.sql(f"INSERT INTO {{}} REPLACE WHERE {where} SELECT * FROM {self._source(rows)}")

    def sql(self, statement):
        self.spark.sql(statement.format(quoted(self.table)))

    def _source(self, rows):
        path = self.scratch / f"rows-{self.table.version}-{rows.height}.parquet"
        rows.write_parquet(path)
        return f"parquet.`{path}`"


class History:
    """The model is a row for each id. Steps are drawn without replacement, so that all occur."""

    def __init__(self, table, seed, *, fixed=(), is_mapped=False):
        self.table, self.chance = table, random.Random(seed)
        self.columns, self.rows = dict(COLUMNS), {}
        self.fixed, self.last_id = {"part", *fixed}, 0
        self.steps = [self.append, self.upsert, self.update, self.delete, self.overwrite]
        self.steps += [self.overwrite_some, self.restore, self.optimize, self.add_column]
        self.steps += [self.rename_column, self.drop_column] * is_mapped
        self.versions = {}
        self._remember()

    @property
    def names(self):
        return ["id", *self.columns]

    def run(self, writers):
        """Yield each step's writer once the step is done."""
        self.chance.shuffle(self.steps)
        for number, step in enumerate([self.append, *self.steps]):
            writer = writers[number % len(writers)]
            self.take(step, writer)
            yield writer

    def take(self, step, writer):
        step(writer)
        self._remember()

    def expected(self, version=None, columns=None):
        own, rows = self.versions[max(self.versions) if version is None else version]
        names = columns or ["id", *own]
        return bag([row.get(name) for name in names] for row in rows.values())

    def append(self, writer, **options):
        rows = self._new_rows(self._new_ids(6))
        writer.append(self._frame(rows), **options)
        self.rows |= rows

    def upsert(self, writer):
        known = self.chance.sample(sorted(self.rows), min(2, len(self.rows)))
        rows = self._new_rows([*known, *self._new_ids(2)])
        writer.upsert(self._frame(rows))
        self.rows |= rows

    def update(self, writer):
        (low, high), part = self._span(), self.chance.choice(COLUMNS["part"][1])
        writer.update(low, high, part)
        self.rows |= {n: row | {"part": part} for n, row in self.rows.items() if low <= n <= high}

    def delete(self, writer):
        low, high = self._span()
        writer.delete(low, high)
        self.rows = {n: row for n, row in self.rows.items() if not low <= n <= high}

    def overwrite(self, writer):
        self.rows = dict(list(self.rows.items())[:2]) | self._new_rows(self._new_ids(6))
        writer.overwrite(self._frame(self.rows))

    def overwrite_some(self, writer):
        low, high = self._span()
        rows = self._new_rows([low])
        writer.overwrite_some(self._frame(rows), low, high)
        self.rows = {n: row for n, row in self.rows.items() if not low <= n <= high} | rows

    def restore(self, writer):
        version = self.chance.choice(list(self.versions)[1:][-4:])
        writer.sql(f"RESTORE TABLE {{}} TO VERSION AS OF {version}")
        self.columns, self.rows = (dict(each) for each in self.versions[version])

    def optimize(self, writer):
        writer.sql("OPTIMIZE {}")

    def add_column(self, writer):
        self.columns[f"added_{self.table.version}"] = COLUMNS["count"]
        self.append(writer, has_new_column=True)

    def rename_column(self, writer):
        old, new = self._free_column(), f"renamed_{self.table.version}"
        writer.sql(f"ALTER TABLE {{}} RENAME COLUMN `{old}` TO {new}")
        self.columns = _renamed(self.columns, old, new)
        self.rows = {n: _renamed(row, old, new) for n, row in self.rows.items()}

    def drop_column(self, writer):
        name = self._free_column()
        writer.sql(f"ALTER TABLE {{}} DROP COLUMN `{name}`")
        del self.columns[name]

    def _remember(self):
        self.versions[self.table.version] = dict(self.columns), dict(self.rows)

    def _free_column(self):
        return self.chance.choice([name for name in self.columns if name not in self.fixed])

    def _span(self):
        low = self.chance.choice(sorted(self.rows) or [0])
        return low, min(low + 1, self.last_id)

    def _new_ids(self, count):
        self.last_id += count
        return range(self.last_id - count + 1, self.last_id + 1)

    def _new_rows(self, ids):
        """Rows share their fixed columns by threes, so that partitions' files have several."""
        rows, shared = {}, {}
        for place, number in enumerate(ids):
            row = {name: self.chance.choice([None, *it]) for name, (_, it) in self.columns.items()}
            shared = shared if place % 3 else {name: row[name] for name in self.fixed}
            rows[number] = {"id": number} | row | shared
        return rows

    def _frame(self, rows):
        return frame(self.columns, rows.values())


def frame(columns=COLUMNS, rows=()):
    types = {"id": pl.Int64} | {name: dtype for name, (dtype, _) in columns.items()}
    return pl.DataFrame(
        [pl.Series(name, [row.get(name) for row in rows], dtype) for name, dtype in types.items()]
    )


def net_change(feed, columns):
    """The rows that a feed adds, and those that it removes, less what cancels out."""
    adds = pl.col("_change_type").is_in(["insert", "update_postimage"])
    added, removed = (bag(feed.filter(side).select(columns)) for side in (adds, ~adds))
    return added - removed, removed - added


def _renamed(values, old, new):
    return {new if name == old else name: value for name, value in values.items()}
