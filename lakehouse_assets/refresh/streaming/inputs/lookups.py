"""A streaming table's function, bound to lookups that are searched by key."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import PLACE, find_keys, reader, scan
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.query import Function, read_with_lookup_sides
from lakehouse_assets.ivm.streaming.arrival import ParsedFunction, check_splittable
from lakehouse_assets.ivm.streaming.lookups import Lookup

# A smaller lookup is sooner scanned than searched.
_BYTES_WORTH_SEARCHING = 1 << 20
# More matches than this are streamed, and not held.
_MOST_BYTES = 64 << 20


def searching_function(
    function: Function, first: pl.Schema, lookups: Sequence[Snapshot]
) -> ParsedFunction | None:
    """None if the lookups are small, or if the plan does not show which rows it needs of them."""
    if not any(map(_is_large, lookups)):
        return None
    bind = partial(Lookup.of, fetch=partial(_rows, lookups))
    try:
        schemas = [first, *(it.metadata.schema for it in lookups)]
        root = read_with_lookup_sides(function, schemas, bind)
        check_splittable(root)
    except Unprovable:
        return None
    return ParsedFunction(root)


def _is_large(lookup: Snapshot) -> bool:
    return sum(file.size for file in lookup.files) >= _BYTES_WORTH_SEARCHING


def _rows(
    lookups: Sequence[Snapshot], number: int, columns: Sequence[str], keys: pl.DataFrame | None
) -> pl.LazyFrame:
    lookup = lookups[number - 1]
    if keys is None or not _is_large(lookup):
        return scan(lookup, columns)
    found, size = [], 0.0
    for rows in find_keys(lookup, keys, columns):
        found.append(rows.select(*columns, *PLACE))
        if (size := size + rows.estimated_size()) > _MOST_BYTES:
            return scan(lookup, columns)
    if not found:
        return pl.LazyFrame(schema=reader(lookup, columns).schema)
    return pl.concat(found).sort(PLACE).drop(PLACE).lazy()
