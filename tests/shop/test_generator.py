import polars as pl
import pytest

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.shop.delivery import deliver
from lakehouse_assets.shop.generator import Shop


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*")}


def test_the_seed_alone_decides_the_files(tmp_path):
    deliver(tmp_path / "at_once", days=3, scale=0.1, seed=7)
    deliver(tmp_path / "by_day", scale=0.1, seed=7)
    assert list(deliver(tmp_path / "by_day", days=2)) == [2, 3]
    deliver(tmp_path / "other", days=3, scale=0.1, seed=8)

    assert contents(tmp_path / "at_once") == contents(tmp_path / "by_day")
    assert contents(tmp_path / "at_once") != contents(tmp_path / "other")


def test_the_feed_has_every_kind_of_event_and_some_are_overtaken():
    events = pl.concat(Shop().orders(day) for day in range(1, 7))
    newest_so_far = pl.col("updated_at").cum_max().over("order_id")
    deleted = (pl.col("op") == "d").any().over("order_id")

    assert set(events["op"]) == {"i", "u", "d"}
    assert set(events.filter(pl.col("updated_at") < newest_so_far)["op"]) == {"i", "u"}
    assert events.filter(pl.col("updated_at") < newest_so_far, deleted).height > 0
    assert not events.select("order_id", "updated_at").is_duplicated().any()


@pytest.mark.parametrize(("scale", "orders"), [(0.0001, 1), (1, 1000), (20, 20_000)])
def test_the_scale_sets_the_orders_of_a_day_and_each_has_its_customer(scale, orders):
    shop = Shop(scale=scale)
    first_day = pl.concat(shop.orders(day) for day in (1, 2, 3)).filter(
        pl.col("op") == "i", pl.col("ordered_at").dt.day() == 1
    )
    assert first_day.height == orders
    assert set(first_day["customer_id"]) <= set(shop.customers(1)["customer_id"])


@pytest.mark.parametrize(("scale", "message"), [(2, "scale 0.01"), (0, "above zero")])
def test_a_scale_that_does_not_fit_is_refused(tmp_path, scale, message):
    deliver(tmp_path, scale=0.01)
    with pytest.raises(DeclarationError, match=message):
        deliver(tmp_path, scale=scale)
