"""Compares two results, each a frame or an error."""

import math

import polars as pl

from lakehouse_assets.errors import DataError


def difference(ours, theirs):
    """None for the same names, types and rows, but for a float's last digits; or if both failed."""
    failed = [isinstance(each, Exception) for each in (ours, theirs)]
    if any(failed):
        if all(failed) and isinstance(ours, DataError):
            return None
        return f"we gave {_shown(ours)}, and the engine {_shown(theirs)}"
    if ours.schema != theirs.schema:
        return f"we gave {ours.schema}, and the engine {theirs.schema}"
    extra, missing = [], theirs.rows()
    for row in ours.rows():
        equal = (n for n, other in enumerate(missing) if all(map(_is_same, row, other)))
        if (place := next(equal, None)) is None:
            extra.append(row)
        else:
            del missing[place]
    return f"we have {extra[:3]} and lack {missing[:3]}" if extra or missing else None


def _is_same(one, other):
    if isinstance(one, float) and isinstance(other, float):
        is_close = math.isclose(one, other, rel_tol=1e-12, abs_tol=1e-9)
        return is_close or (math.isnan(one) and math.isnan(other))
    return one == other


def _shown(result):
    if isinstance(result, pl.DataFrame):
        return f"{len(result)} rows"
    return f"{type(result).__name__}: {' '.join(str(result).split())[:300]}"
