"""Finding new rows once a column is gone, and no stored digest can be computed again.

A row was taken if the last poll saw its key, and bronze has its values in the columns that remain.
"""

from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.transaction.transaction import batches
from lakehouse_assets.ingest.database.session import Rows, Session
from lakehouse_assets.ingest.database.values import Values
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.state.polling import DatabaseCursor

_DELIVERY = pl.col("_delivery")


class Remaining:
    """`key` and `digest` are the database's hashes, and `own_key` is ours of the same columns."""

    def __init__(
        self, session: Session, values: Values, stored: DatabaseCursor, bronze: Snapshot
    ) -> None:
        self._values, self._bronze = values, bronze
        typed, held = values.typed([]).schema, bronze.metadata.schema
        names = dict(zip((it.name for it in session.columns), values.names, strict=True))
        self._keys = [names[it] for it in stored.keys]
        self._is_unique = any(it.is_key and it.name in stored.keys for it in session.columns)
        self._since = {
            name: stored.since.get(it.name, 1)
            for it in session.columns
            if stored.shapes.get(it.name) == it.shape
            and (name := names[it.name]) in held
            and (it.name in stored.keys or _are_alike(typed[name], held[name]))
        }
        self._types = {name: typed[name] for name in self._since}
        self._starts = sorted({*self._since.values()}, reverse=True)
        self.unproved = 0
        """How many rows passed for taken by their keys alone, as they have left bronze."""

    def fresh(self, seen: Iterable[pl.DataFrame], now: Iterable[Rows]) -> Iterator[pl.DataFrame]:
        """The `match` and `count` of the new rows. Each row of `now` ends in its digest and key."""
        by_key, by_own_key = Spill({"key": pl.Int64()}), Spill({"own_key": pl.UInt64()})
        for keys in seen:
            by_key.add(keys.select("key", "weight"))
        for rows in now:
            digest, key = (pl.Series([it[at] for it in rows]).cast(pl.Int64) for at in (-2, -1))
            by_key.add(self._hashed(self._values.typed(rows)).with_columns(match=digest, key=key))
        for both in by_key.by_slice():
            if "match" not in both.columns:
                return
            both = both.with_columns(was=pl.col("weight").sum().over("key")).drop_nulls("match")
            yield _counts(both.filter(was=0))
            by_own_key.add(both.remove(was=0).drop("key", "weight"))
        for held in batches(scan(self._bronze, [*self._since, "_delivery"])):
            by_own_key.add(self._hashed(held).with_columns(held["_delivery"]))
        by_own_key.add(pl.DataFrame(schema={"own_key": pl.UInt64, "_delivery": pl.Int64}))
        for both in by_own_key.by_slice():
            yield _counts(self._unmatched(both.drop_nulls("match"), both.drop_nulls("_delivery")))

    def _hashed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """With a hash of the columns that the table had at each of `_starts`."""
        rows = rows.select(pl.col(name).cast(it, strict=False) for name, it in self._types.items())
        hashes = {"own_key": rows[self._keys].hash_rows()}
        for start in self._starts:
            hashes[str(start)] = rows[_known_by(self._since, start)].hash_rows()
        return pl.DataFrame(hashes)

    def _unmatched(self, now: pl.DataFrame, held: pl.DataFrame) -> pl.DataFrame:
        if self._is_unique:  # A row that went back to older values is news.
            held = held.filter(_DELIVERY.eq(_DELIVERY.max().over("own_key")))
        now = now.join(held.group_by("own_key").agg(held=pl.len()), "own_key", "left")
        for start in self._starts:
            values = str(start)
            nth = pl.int_range(pl.len()).over(values)  # Identical rows count one by one.
            own, held = held.filter(start <= _DELIVERY), held.filter(start > _DELIVERY)
            now = now.with_columns(nth=nth).join(
                own.select(values, nth=nth), [values, "nth"], "anti"
            )
        # An erased or trimmed row must not come again.
        has_left = pl.len().over("own_key") <= pl.col("was") - pl.col("held").fill_null(0)
        fresh = now.remove(has_left)
        self.unproved += now.height - fresh.height
        return fresh


def _known_by(since: Mapping[str, int], delivery: int) -> list[str]:
    return [name for name, first in since.items() if first <= delivery]


def _are_alike(one: pl.DataType, other: pl.DataType) -> bool:
    return one == other or (one.is_numeric() and other.is_numeric())


def _counts(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("match").agg(count=pl.len().cast(pl.Int64))
