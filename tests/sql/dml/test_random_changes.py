"""Seeded random UPDATE, DELETE and MERGE, beside DuckDB on its own copy."""

import random

import duckdb
import pytest

import lakehouse_assets as lh
from tests.tables import bag, by_delta_rs, replayed

COLUMNS = "id BIGINT, n INT, s STRING, price DECIMAL(10, 2), day DATE"
LITERALS = {
    "id": [str(n) for n in range(14)],
    "n": ["-1", "0", "1", "2"],
    "s": ["'a'", "'b'", "'ab'"],
    "price": ["0.50", "22.00", "3"],
    "day": ["'2026-01-21'", "DATE '2026-01-22'"],
}
COMPUTED = {
    "id": ["{}.id + 1", "coalesce({}.id, 0)"],
    "n": ["({}.n + 1) % 5", "-{}.n", "length({}.s)"],
    "s": ["upper({}.s)", "nullif({}.s, 'a')"],
    "price": ["{}.price + 0.25", "{}.n * 1.5"],
    "day": ["{}.day + 1"],
}


class Statements:
    """Only what means the same in both engines."""

    def __init__(self, seed):
        self.draw = random.Random(seed)

    def literal(self, column):
        return "NULL" if self.draw.random() < 0.15 else self.draw.choice(LITERALS[column])

    def rows(self, count):
        cells = [[self.literal(column) for column in LITERALS] for _ in range(count)]
        return ", ".join(f"({', '.join(row)})" for row in cells)

    def value(self, column, tables):
        template = self.draw.choice([self.literal(column), f"{{}}.{column}", *COMPUTED[column]])
        return template.format(self.draw.choice(tables))

    def condition(self, tables, depth=1):
        draw = self.draw
        if depth and draw.random() < 0.5:
            left, right = (self.condition(tables, depth - 1) for _ in range(2))
            return f"{draw.choice(['', '', 'NOT '])}({left} {draw.choice(['AND', 'OR'])} {right})"
        column = draw.choice(list(LITERALS))
        name, negated = f"{draw.choice(tables)}.{column}", draw.choice(["", "NOT "])
        operator = draw.choice(["=", "=", "<>", "<", ">=", "IS NOT DISTINCT FROM"])
        return draw.choice(
            [
                f"{name} {operator} {self.literal(column)}",
                f"{name} {operator} {self.value(column, tables)}",
                f"{name} IS {negated}NULL",
                f"{name} {negated}IN ({self.literal(column)}, {self.literal(column)})",
                f"{name} {negated}BETWEEN {self.literal(column)} AND {self.literal(column)}",
            ]
        )

    def where(self):
        subqueries = [
            "t.id NOT IN (SELECT id FROM source)",
            "EXISTS (SELECT 1 FROM source s WHERE s.id = t.id AND s.n > 0)",
            "t.price > (SELECT min(price) FROM target)",
        ]
        return self.draw.choice(subqueries) if self.draw.random() < 0.2 else self.condition(["t"])

    def assignments(self, tables):
        columns = self.draw.sample(list(LITERALS), self.draw.randint(1, 3))
        return ", ".join(f"{column} = {self.value(column, tables)}" for column in columns)

    def merge(self):
        """The statement, its ON, and the conditions under which a matched row is changed."""
        draw = self.draw
        on = draw.choice(
            [
                *["t.id = s.id"] * 3,
                "s.id IS NOT DISTINCT FROM t.id",
                "t.id = s.id + 1 AND t.s IS NOT DISTINCT FROM s.s",
                f"t.id = s.id AND {self.condition(['t', 's'])}",
                "t.id = s.id OR t.n = s.id + 1",
            ]
        )
        listed = f"INSERT (id, s) VALUES ({self.value('id', ['s'])}, {self.value('s', ['s'])})"
        kinds = {
            "MATCHED": (["t", "s"], ["DELETE", "UPDATE SET *", "UPDATE SET {}"]),
            "NOT MATCHED": (["s"], ["INSERT *", "INSERT *", listed]),
            "NOT MATCHED BY SOURCE": (["t"], ["DELETE", "UPDATE SET {}", "UPDATE SET {}"]),
        }
        clauses, changing = [], []
        for when, (tables, actions) in kinds.items():
            count = draw.choice([0, 0, 1, 2] if "SOURCE" in when else [0, 1, 1, 2, 2])
            for number in range(count):
                is_open = number == count - 1 and draw.random() < 0.5 and "SOURCE" not in when
                test = "" if is_open else f" AND {self.condition(tables)}"
                action = draw.choice(actions).format(self.assignments(tables))
                clauses.append(f"WHEN {when}{test} THEN {action}")
                changing += [f"(true{test})"] if when == "MATCHED" else []
        if not clauses:
            return self.merge()
        if [each for each in clauses if "WHEN MATCHED" in each] == ["WHEN MATCHED THEN DELETE"]:
            changing = []
        twice = (
            f"SELECT 1 FROM target t JOIN source s ON {on} "
            f"WHERE {' OR '.join(changing) or 'false'} GROUP BY t.rowid HAVING count(*) > 1"
        )
        return f"MERGE INTO target t USING source s ON {on} {' '.join(clauses)}", twice


def compare(lake, seed, vectors, steps):
    made, peer = Statements(seed), duckdb.connect()
    properties = f"delta.enableChangeDataFeed = true, delta.enableDeletionVectors = {vectors}"
    layout = ["", "PARTITIONED BY (day)", "CLUSTER BY (id)"][seed % 3]
    mapping = ", delta.columnMapping.mode = 'name'" * (seed % 4 == 1)
    lake.sql(f"CREATE TABLE target ({COLUMNS}) {layout} TBLPROPERTIES ({properties}{mapping})")
    lake.sql(f"CREATE TABLE source ({COLUMNS})")
    peer.sql(f"CREATE TABLE target ({COLUMNS}); CREATE TABLE source ({COLUMNS})")
    table, changes = lake.table("target"), 0

    def in_both(statement):
        lake.sql(statement)
        peer.sql(statement)

    for step in range(steps):
        if step % 5 == 0:
            in_both(f"DELETE FROM source; INSERT INTO source VALUES {made.rows(5)}")
        if peer.sql("SELECT count(*) FROM target").fetchall()[0][0] < 10:
            in_both(f"INSERT INTO target VALUES {made.rows(8)}")
        statement, twice = made.draw.choice(
            [
                (f"UPDATE target t SET {made.assignments(['t'])} WHERE {made.where()}", None),
                (f"DELETE FROM target t WHERE {made.where()}", None),
                made.merge(),
                made.merge(),
            ]
        )
        before = table.version
        if twice and peer.sql(twice).fetchall():
            with pytest.raises(lh.LakehouseError, match="several source rows"):
                lake.sql(statement)
        else:
            in_both(statement)
        expected = bag(peer.sql("FROM target").fetchall())
        assert bag(table.scan()) == expected, statement
        assert table.version - before in (0, 1)
        changes += table.version - before
    assert changes > steps // 4
    assert bag(by_delta_rs(table)) == expected
    assert replayed(table.changes(0), list(LITERALS)) == expected


@pytest.mark.parametrize("vectors", ["false", "true"])
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_random_changes_leave_the_rows_that_duckdb_leaves(lake, seed, vectors):
    compare(lake, seed, vectors, 15)


@pytest.mark.slow
@pytest.mark.parametrize("vectors", ["false", "true"])
@pytest.mark.parametrize("seed", range(2, 8))
def test_many_more_random_changes_do_too(lake, seed, vectors):
    compare(lake, seed, vectors, 40)
