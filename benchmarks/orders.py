"""The seeded orders and customers that the benchmarks share."""

from datetime import UTC, datetime

import polars as pl

CUSTOMERS = 100_000
UPDATES, INSERTS, RECENT = 8_000, 2_000, 100_000
CHANGES = ("scattered", "recent", "UUID", "100 customers")
_START = datetime(2024, 1, 1, tzinfo=UTC)


def _drawn(seed, below):
    return (pl.col("order_id").hash(seed) % below).cast(pl.Int64)


def uuid_of(number):
    """Text in the form of a random UUID."""
    digits = pl.lit(pl.Series([f"{it:04x}" for it in range(2**16)]))
    halves = number.hash(40), number.hash(41).hash(42)
    parts = [digits.gather(half // 2**at % 2**16) for half in halves for at in (0, 16, 32, 48)]
    return pl.format("{}{}-{}-{}-{}-{}{}{}", *parts)


def orders(ids, revision=0, uuids=False):
    return lazy_orders(ids, revision, uuids).collect()


def lazy_orders(ids, revision=0, uuids=False):
    """An order every 6 seconds. A later revision has another status and amount."""
    ordered_at = _START + pl.duration(seconds=pl.col("order_id") * 6)
    statuses = dict(enumerate(["placed", "paid", "shipped", "delivered", "returned"]))
    return (
        ids.to_frame("order_id")
        .lazy()
        .with_columns(
            customer_id=_drawn(1, CUSTOMERS),
            product_id=_drawn(2, 5_000),
            status=_drawn(3 + revision, 5).replace_strict(statuses),
            quantity=_drawn(10, 9) + 1,
            amount=(_drawn(20 + revision, 50_000) / 100).cast(pl.Decimal(10, 2)),
            ordered_at=ordered_at,
            updated_at=ordered_at + pl.duration(days=revision, seconds=_drawn(30, 3_600)),
        )
        .with_columns(order_id=uuid_of(pl.col("order_id")) if uuids else "order_id")
    )


def first_orders(rows, uuids=False):
    return orders(pl.int_range(rows, eager=True), uuids=uuids)


def batch(rows, keys, updates=UPDATES, inserts=INSERTS):
    """`keys` is "recent", among the last 100,000 orders, or "scattered" or "UUID", over all."""
    start = max(rows - RECENT, 0) if keys == "recent" else 0
    updated = pl.int_range(start, rows, eager=True).sample(updates, seed=1)
    ids = pl.concat([updated, pl.int_range(rows, rows + inserts, eager=True)])
    return orders(ids, revision=1, uuids=keys == "UUID")


def write_changes(folder, rows):
    """A Parquet file for each of `CHANGES`."""
    folder.mkdir(parents=True)
    for keys in CHANGES[:3]:
        batch(rows, keys).write_parquet(folder / keys)
    moved = pl.int_range(CUSTOMERS, eager=True).sample(100, seed=1)
    customers(moved, revision=1).write_parquet(folder / CHANGES[3])


def customers(ids=None, revision=0):
    ids = pl.int_range(CUSTOMERS, eager=True) if ids is None else ids
    region = (pl.col("customer_id").hash(1) % 20 + revision) % 20
    return ids.to_frame("customer_id").with_columns(
        name=pl.format("Customer {}", "customer_id"), region=pl.format("Region {}", region)
    )


def checksum(rows):
    """Equal for equal multisets of rows, whatever their order."""
    rows = rows.lazy()
    hashed = pl.struct(sorted(rows.collect_schema())).hash() % 2**32
    return rows.select(pl.len(), hashed.sum().alias("sum")).collect().row(0)
