"""Sums of floats that do not depend on the order in which values were added and taken away.

Each value is split into two integers, its whole part and its fraction, which add up exactly. The
positive and the negative values are summed apart and rounded once each, so that 0.1 + 0.4 - 0.5
is zero, as it is in Polars.
"""

from collections.abc import Callable

import polars as pl

Part = Callable[[str], pl.Expr]
"""Returns the accumulator column with the given suffix."""

INEXACT = "inexact"
"""Counts the values that two integers cannot hold. A group with one is summed from its rows."""

# That leaves 33 bits of an Int128 for the number of rows.
_UNIT = 2**94


def accumulators(value: pl.Expr) -> dict[str, pl.Expr]:
    finite = pl.when(value.is_finite()).then(value.cast(pl.Float64))
    whole = finite.abs().floor()
    fraction = (finite.abs() - whole) * float(_UNIT)
    is_exact = (whole < float(_UNIT)) & (fraction == fraction.floor())
    # NaN and infinity cannot be subtracted again, so they are counted apart.
    flags = {
        "nan": value.is_nan(),
        "inf": value == float("inf"),
        "minus_inf": value == float("-inf"),
        INEXACT: ~is_exact,
    }
    parts = {name: flag.sum().cast(pl.Int64) for name, flag in flags.items()}
    for sign, has_it in (("plus", finite > 0), ("minus", finite < 0)):
        for name, digits in (("whole", whole), ("fraction", fraction)):
            parts[f"{sign}_{name}"] = pl.when(is_exact & has_it).then(digits).cast(pl.Int128).sum()
    return parts | {"sum": finite.sum()}


def total(part: Part, dtype: pl.DataType) -> pl.Expr:
    plus, minus = (_rounded(part, sign).cast(dtype) for sign in ("plus", "minus"))
    nan, up, down = (part(name) > 0 for name in ("nan", "inf", "minus_inf"))
    return (
        pl.when(nan | (up & down))
        .then(float("nan"))
        .when(up)
        .then(float("inf"))
        .when(down)
        .then(float("-inf"))
        .when(part(INEXACT) == 0)
        .then(plus - minus)
        .otherwise(part("sum"))
    )


def _rounded(part: Part, sign: str) -> pl.Expr:
    whole, fraction = part(f"{sign}_whole"), part(f"{sign}_fraction")
    at_once = (whole * pl.lit(_UNIT, pl.Int128) + fraction).cast(pl.Float64) / float(_UNIT)
    apart = whole.cast(pl.Float64) + fraction.cast(pl.Float64) / float(_UNIT)
    return pl.when(whole < 2**31).then(at_once).otherwise(apart)
