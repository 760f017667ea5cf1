"""What the lookups of one refresh have found, so that no key is looked up twice."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lakehouse_assets.ivm.algebra.multisets import collect_small, having_keys, lacking_keys
from lakehouse_assets.ivm.algebra.small_frames import are_few_integers, stacked, taken

_MOST_BYTES = 32 << 20
# Each earlier lookup that a new one is set against costs it a query.
_MOST_LOOKUPS = 4


class Lookups:
    """The rows under one name must not change while this lives."""

    def __init__(self) -> None:
        self._earlier: dict[Hashable, list[tuple[pl.DataFrame, pl.DataFrame]]] = {}
        self._bytes = 0.0

    def rows(
        self, name: Hashable, keys: pl.DataFrame, find: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> pl.DataFrame:
        """As `find(keys)`, which gives exactly the rows that match one of the keys."""
        earlier, parts = self._earlier.setdefault(name, []), []
        for asked, found in earlier:
            # A lookup by fewer columns has found all the rows of these keys too.
            if asked.schema.items() <= keys.schema.items() and {*keys.columns} <= {*found.columns}:
                known, keys = _split(keys, asked, found)
                parts.append(known)
                if keys.is_empty():
                    return stacked(parts)
        found = find(keys)
        size = keys.estimated_size() + found.estimated_size()
        if len(earlier) < _MOST_LOOKUPS and self._bytes + size <= _MOST_BYTES:
            earlier.append((keys, found))
            self._bytes += size
        return stacked([*parts, found])


def _split(keys: pl.DataFrame, asked: pl.DataFrame, found: pl.DataFrame) -> list[pl.DataFrame]:
    """The rows found that have one of the keys, and the keys that were not asked for."""
    if keys.width == 1:
        columns = (it[keys.columns[0]] for it in (keys, asked, found))
        if len(arrays := [it.to_numpy() for it in columns if are_few_integers(it)]) == 3:
            wanted, before, there = arrays
            masks = (found, _is_in(there, wanted)), (keys, ~_is_in(wanted, before))
            return [taken(rows, np.flatnonzero(mask)) for rows, mask in masks]
    return collect_small(having_keys(found.lazy(), keys), lacking_keys(keys.lazy(), asked))


def _is_in(values: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """As `np.isin`, which takes several times as long."""
    ascending = np.sort(others)
    return np.asarray(ascending.searchsorted(values, "right") > ascending.searchsorted(values))
