"""The seeded orders and customers that the benchmarks share."""

from datetime import UTC, datetime

import polars as pl

CUSTOMERS = 100_000
UPDATES, INSERTS, RECENT = 8_000, 2_000, 100_000
_START = datetime(2024, 1, 1, tzinfo=UTC)


def _drawn(seed, below):
    return (pl.col("order_id").hash(seed) % below).cast(pl.Int64)


def orders(ids, revision=0):
    return lazy_orders(ids, revision).collect()


def lazy_orders(ids, revision=0):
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
    )


def first_orders(rows):
    return orders(pl.int_range(rows, eager=True))


def batch(rows, keys, updates=UPDATES, inserts=INSERTS):
    """`keys` is "scattered", over all orders, or "recent", among the last 100,000."""
    start = 0 if keys == "scattered" else rows - RECENT
    updated = pl.int_range(start, rows, eager=True).sample(updates, seed=1)
    return orders(pl.concat([updated, pl.int_range(rows, rows + inserts, eager=True)]), revision=1)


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
