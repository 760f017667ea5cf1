"""The shop's tables, worked out by DuckDB from the landed files."""

from tests.examples.oracle import assert_table_is

SALES = """
WITH orders AS (
    FROM read_csv('{landing}/orders/*.csv', types = {{'unit_price': 'DECIMAL(12, 2)'}})
    WHERE quantity > 0 OR op = 'd'
    QUALIFY row_number() OVER (PARTITION BY order_id ORDER BY updated_at DESC) = 1
), customers AS (
    FROM read_json('{landing}/customers/*.jsonl')
    QUALIFY row_number() OVER (PARTITION BY customer_id ORDER BY updated_at DESC) = 1
), sales AS (
    SELECT *, ordered_at::DATE AS day, quantity * unit_price AS amount
    FROM orders JOIN customers USING (customer_id)
    WHERE op <> 'd' AND status NOT IN ('cancelled', 'returned')
)
"""
DAILY_REVENUE = """
SELECT day, region, count(*) AS orders, sum(quantity)::BIGINT AS items, sum(amount) AS revenue
FROM sales GROUP BY ALL
"""
CUSTOMER_VALUE = """
SELECT customer_id, name AS customer, region, count(*) AS orders, sum(amount) AS spent,
    min(day) AS first_order, max(day) AS last_order
FROM sales GROUP BY ALL
"""
BEST_SELLERS = """
SELECT category, products.name AS product, sum(quantity)::BIGINT AS items, sum(amount) AS revenue,
    rank() OVER (PARTITION BY category ORDER BY revenue DESC) AS place
FROM sales JOIN (
    FROM read_parquet('{landing}/products/*.parquet', filename = true)
    QUALIFY row_number() OVER (PARTITION BY product_id ORDER BY filename DESC) = 1
) products USING (product_id)
GROUP BY category, product QUALIFY place <= 3
"""
HISTORY = """
WITH events AS (
    SELECT *, lag(region) OVER (PARTITION BY customer_id ORDER BY updated_at) AS previous
    FROM read_json('{landing}/customers/*.jsonl')
)
SELECT customer_id, region, updated_at::TIMESTAMPTZ AS valid_from,
    lead(updated_at::TIMESTAMPTZ) OVER (PARTITION BY customer_id ORDER BY updated_at) AS valid_to
FROM events WHERE region IS DISTINCT FROM previous
"""
QUARANTINED = """
SELECT order_id, status FROM read_csv('{landing}/orders/*.csv') WHERE quantity <= 0 AND op <> 'd'
"""


def assert_gold_equals_duckdb(lake, landing):
    sales = SALES.format(landing=landing)
    assert_table_is(lake, "gold.daily_revenue", sales + DAILY_REVENUE)
    assert_table_is(lake, "gold.customer_value", sales + CUSTOMER_VALUE)


def assert_models_equal_duckdb(lake, landing):
    assert_table_is(lake, "gold.best_sellers", (SALES + BEST_SELLERS).format(landing=landing))


def assert_silver_equals_duckdb(lake, landing):
    spans = ["customer_id", "region", "valid_from", "valid_to"]
    assert_table_is(lake, "silver.customer_history", HISTORY.format(landing=landing), spans)
    held = ["order_id", "status"]
    assert_table_is(lake, "silver.orders_quarantine", QUARANTINED.format(landing=landing), held)
