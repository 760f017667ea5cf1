"""What the lookups of one refresh have found, so that no key is looked up twice."""

from collections.abc import Callable, Hashable

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import collect_small, having_keys, lacking_keys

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
                known, keys = collect_small(
                    having_keys(found.lazy(), keys), lacking_keys(keys.lazy(), asked)
                )
                parts.append(known)
                if keys.is_empty():
                    return pl.concat(parts)
        found = find(keys)
        size = keys.estimated_size() + found.estimated_size()
        if len(earlier) < _MOST_LOOKUPS and self._bytes + size <= _MOST_BYTES:
            earlier.append((keys, found))
            self._bytes += size
        return pl.concat([*parts, found])
