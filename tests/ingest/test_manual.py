import json
import re
from decimal import Decimal
from pathlib import Path

GUIDES = Path(__file__).parents[2] / "docs/guides"
PAGES = [GUIDES / it for it in ("ingestion.md", "change-events.md")]


def test_examples_in_the_manual_run(lake, tmp_path):
    declared = {}
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), declared)
    events = [
        {"op": "c", "after": {"id": 1, "name": "saw"}},
        {"op": "c", "after": {"id": 2, "name": "axe"}},
        {"op": "d", "before": {"id": 1}},
    ]
    for name, content in {
        "orders/2026/a.csv": "Order ID;Amount\n1;2,50\n",
        "products/a.jsonl": "\n".join(map(json.dumps, events)),
    }.items():
        path = tmp_path / "landing" / name
        path.parent.mkdir(parents=True)
        path.write_text(content)

    lake.refresh(declared["raw_orders"], declared["products"])

    orders = lake.table("bronze.raw_orders").scan().select("order_id", "amount").collect()
    assert orders.rows() == [(1, Decimal("2.50"))]
    assert lake.table("silver.products").scan().collect().rows() == [(2, "axe")]
