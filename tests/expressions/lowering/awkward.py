"""A frame whose columns hold each type's awkward values, in every pairing."""

from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl

INF, NAN = float("inf"), float("nan")
_VALUES = {
    "t": (pl.Int8, [0, -1, 127, -128, 3, None]),
    "i": (pl.Int32, [0, -7, 2**31 - 1, -(2**31), 2, None]),
    "b": (pl.Int64, [0, -7, 2**63 - 1, -(2**63), 2**53 + 1, None]),
    "f": (pl.Float64, [0.0, -0.0, 0.1, 35.0, -1e308, INF, NAN, None]),
    "r": (pl.Float32, [0.1, -2.5, NAN, None]),
    "d": (pl.Decimal(7, 2), [*map(Decimal, ("0", "-0.05", "99999.99", "1.15")), None]),
    "w": (pl.Decimal(20, 5), [*map(Decimal, ("0", "-0.00005", "9" * 15 + ".99999", "3")), None]),
    "s": (pl.String, ["", "a", "a\nb", " é😀 ", "ß%_", "lh1_", "A.c", None]),
    "day": (pl.Date, [date(2024, 2, 29), date(1, 3, 31), date(9999, 1, 31), None]),
    "at": (pl.Datetime("us", "UTC"), [datetime(1969, 12, 31, 23, 59, 59, 5, UTC), None]),
    "y": (pl.Boolean, [True, False, None]),
    "a": (pl.List(pl.Int32), [[], [1, None], [1, 2], None]),
}


def awkward_rows():
    """Each column has a twin, whose name ends in 2."""
    rows = range(64)
    columns = [pl.Series("id", rows, pl.Int32)]
    for name, (dtype, values) in _VALUES.items():
        count = len(values)
        columns.append(pl.Series(name, [values[row % count] for row in rows], dtype))
        columns.append(pl.Series(f"{name}2", [values[row // count % count] for row in rows], dtype))
    return pl.DataFrame(columns)
