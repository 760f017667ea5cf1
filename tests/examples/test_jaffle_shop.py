import polars as pl

import lakehouse_assets as lh
from tests.examples.oracle import assert_table_is

ID = pl.Int64
raw_customers = lh.bronze("raw_customers", lh.Files("raw_customers*.csv", schema={"id": ID}))
raw_orders = lh.bronze(
    "raw_orders",
    lh.Files("raw_orders*.csv", schema={"id": ID, "user_id": ID, "order_date": pl.Date}),
)
raw_payments = lh.bronze(
    "raw_payments", lh.Files("raw_payments*.csv", schema={"order_id": ID, "amount": pl.Int64})
)


@lh.silver(raw_customers, write=lh.Upsert(keys=["customer_id"]))
def customers(raw):
    return raw.select(pl.col("id").alias("customer_id"), "first_name", "last_name")


@lh.silver(raw_orders, write=lh.Upsert(keys=["order_id"]))
def orders(raw):
    return raw.select("order_date", "status", order_id="id", customer_id="user_id")


@lh.silver(raw_payments, write=lh.Append())
def payments(raw):
    return raw.select("order_id", "payment_method", cents="amount")


@lh.gold(customers, orders, payments)
def customer_summary(customers, orders, payments):
    paid = payments.group_by("order_id").agg(pl.col("cents").sum())
    history = (
        orders.join(paid, on="order_id", how="left")
        .group_by("customer_id")
        .agg(
            first_order=pl.col("order_date").min(),
            orders=pl.len(),
            cents=pl.col("cents").sum(),
        )
    )
    return customers.join(history, on="customer_id", how="left")


@lh.gold(orders, payments)
def takings(orders, payments):
    joined = payments.join(orders, on="order_id")
    return joined.group_by("status", "payment_method").agg(pl.col("cents").sum())


def assert_gold_equals_duckdb(lake, folder):
    customers, orders, payments = (
        f"read_csv('{folder}/raw_{name}*.csv')" for name in ("customers", "orders", "payments")
    )
    assert_table_is(
        lake,
        "gold.customer_summary",
        f"""
        SELECT c.id AS customer_id, first_name, last_name, min(order_date) AS first_order,
            nullif(count(DISTINCT o.id), 0) AS orders,
            if(count(o.id) > 0, coalesce(sum(amount), 0), NULL)::BIGINT AS cents
        FROM {customers} c LEFT JOIN {orders} o ON o.user_id = c.id
        LEFT JOIN {payments} p ON p.order_id = o.id GROUP BY c.id, first_name, last_name
        """,
    )
    assert_table_is(
        lake,
        "gold.takings",
        f"""
        SELECT status, payment_method, sum(amount)::BIGINT AS cents
        FROM {payments} p JOIN {orders} o ON p.order_id = o.id GROUP BY ALL
        """,
    )


def test_gold_equals_duckdb_on_the_files_as_published(corpus, tmp_path):
    lake = lh.Lakehouse(tmp_path, corpus / "jaffle_shop")
    lake.refresh(customer_summary, takings)
    assert_gold_equals_duckdb(lake, corpus / "jaffle_shop")


def test_gold_equals_duckdb_when_the_files_come_in_pieces(corpus, lake, tmp_path):
    landing = tmp_path / "landing"
    landing.mkdir(exist_ok=True)
    for piece in range(3):
        for path in (corpus / "jaffle_shop").glob("*.csv"):
            header, *lines = path.read_bytes().splitlines(keepends=True)
            (landing / f"{path.stem}_{piece}.csv").write_bytes(b"".join([header, *lines[piece::3]]))
        lake.refresh(customer_summary, takings, strategy="incremental")
    assert_gold_equals_duckdb(lake, corpus / "jaffle_shop")
