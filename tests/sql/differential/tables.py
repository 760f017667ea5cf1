"""Three tiny tables of one schema, and random inserts, updates and deletes."""

from datetime import date, datetime
from decimal import Decimal

import polars as pl

NAMES = ("a", "b", "c")
INF, NAN = float("inf"), float("nan")
_DAYS = [date(2024, 2, 29), date(2024, 1, 31), date(2023, 12, 31), date(1969, 7, 20)]
_TIMES = [
    datetime(2024, 2, 29),
    datetime(2024, 1, 31, 23, 59, 59, 999999),
    datetime(1969, 7, 20, 2),
]
# A column's kind says which expressions may read it. Sums of these doubles are exact in any order.
COLUMNS = {
    "k": ("int", pl.Int32, [0, 1, 2, 3]),
    "n": ("int", pl.Int64, [-7, -1, 0, 1, 2, 3, 10]),
    "d": ("decimal", pl.Decimal(7, 2), [*map(Decimal, ("0", "1", "-0.05", "2.50", "19.99"))]),
    "f": ("double", pl.Float64, [0.0, -0.0, 0.5, 1.0, -2.25, 3.0, 8.0, 0.5, 1.0, NAN, INF]),
    "s": ("text", pl.String, ["", "a", "A", "ab", " b ", "é😀", "1", "10%", "it's"]),
    "day": ("date", pl.Date, _DAYS),
    "ts": ("time", pl.Datetime("us"), _TIMES),
    "y": ("bool", pl.Boolean, [True, False]),
    "big": ("extreme", pl.Int64, [0, 1, -1, 5, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "items": ("list", pl.List(pl.Int32), [[], [1], [2, 2], [3, None, 0]]),
}


def random_rows(chance, count):
    def cell(values):
        return None if chance.random() < 0.15 else chance.choice(values)

    columns = COLUMNS.items()
    return pl.DataFrame(
        pl.Series(name, [cell(values) for _ in range(count)], dtype)
        for name, (_, dtype, values) in columns
    )


def change(table, rows, chance):
    """Change a table that holds `rows`. It keeps to about eight, and is now and then emptied."""
    name, action = chance.choice(["k", "n", "s", "d"]), chance.random()
    where = pl.col(name).eq_missing(chance.choice(rows[name].to_list() or [None]))
    if action < 0.03 and len(rows):
        table.delete(pl.lit(True))
    elif action < 1 - len(rows) / 12:
        new = random_rows(chance, chance.randint(1, 4))
        table.append(pl.concat([new, rows.head(chance.randint(0, 1))]))
    elif chance.random() < 0.5:
        table.delete(where)
    else:
        new = random_rows(chance, 1)
        columns = chance.sample([each for each in COLUMNS if each != "items"], 3)
        table.update(
            where, set={each: pl.lit(new[each].item(), new[each].dtype) for each in columns}
        )
