from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.tables import bag

TEXTS = [
    "SELECT k, count(*) FROM t WHERE day > current_date - 3 GROUP BY k",
    "SELECT k FROM t WHERE day BETWEEN date_sub(current_date(), 2) AND current_date",
    "SELECT k, sum(CASE WHEN day >= current_date - INTERVAL 2 DAYS THEN k END) FROM t GROUP BY k",
    "SELECT k, datediff(current_date, max(day)) FROM t WHERE day < '2026-03-05' GROUP BY k",
    "SELECT a.k, b.k FROM t a LEFT JOIN t b ON a.day = b.day + 1 AND b.day < current_date",
    "SELECT k FROM t WHERE day = (SELECT max(day) FROM t WHERE day <= current_date)",
    "SELECT a.k, b.k FROM t a, t b WHERE a.k < b.k AND (b.day > current_date OR a.k = 0)",
    "SELECT day FROM t ORDER BY abs(datediff(day, current_date)), day LIMIT 2",
    "SELECT current_date",
]


@pytest.mark.slow
def test_current_date_is_followed_incrementally_as_the_days_turn(lake):
    def view(place, text):
        return lh.gold(lh.external("default.t"), name=f"v{place}")(lambda t: lh.query(text, t=t))

    days = [date(2026, 3, 1) + timedelta(n) for n in range(10)]
    table = lake.create("t", pl.DataFrame({"k": [n % 3 for n in range(10)], "day": days}))
    views = [view(place, text) for place, text in enumerate(TEXTS)]
    for today in (4, 5, 8):
        with clock.using(datetime(2026, 3, today, 12, tzinfo=UTC).timestamp):
            if today == 8:
                table.delete(pl.col("day") == days[6])
            reports = lake.refresh(views, strategy="incremental")
            for each, text in zip(views, TEXTS, strict=True):
                report = reports[each.name]
                assert today == 4 or report.mode == "incremental", (text, report.reason)
                assert bag(lake.table(each).scan()) == bag(lake.sql(text)), text
