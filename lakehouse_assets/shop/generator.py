"""Made-up shop data. A day's rows follow from the seed, the scale and the day alone."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.shop.bronze import MONEY

OPENING = datetime(2026, 1, 1, tzinfo=UTC)
PRODUCTS = 48
DAYS_LATE = 2
DAYS_TO_ARRIVE = 2

_PRIME = 2**31 - 1
_REGIONS = ("north", "east", "south", "west", "islands")
_FIRST_NAMES = ("Ada", "Björn", "Chloé", "Dev", "Emeka", "Farah", "Goro", "Hana", "Iván", "Jo")
_LAST_NAMES = ("Abara", "Brandt", "Costa", "Dang", "Eriksen", "Fofana", "García", "O'Hara")
_GOODS = ("kettle", "pan", "lamp", "rug", "spade", "hose", "tent", "flask")
_CATEGORIES = ("kitchen", "home", "garden", "outdoors")
_STYLES = ("Basic", "Classic", "Compact", "Grand", "Nordic", "Pro")


@dataclass(frozen=True, kw_only=True)
class Shop:
    """At scale 1, a thousand orders and fifty new customers a day. Days count from 1."""

    seed: int = 0
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.scale < float("inf"):
            raise DeclarationError(f"The shop's scale is {self.scale}. Give a number above zero.")

    def orders(self, day: int) -> pl.DataFrame:
        """The events that arrive on `day`. One in twenty is late, so newer ones overtake it."""
        daily, order = self._scaled(1000), pl.col("order_id")
        earliest = max(day - DAYS_TO_ARRIVE - DAYS_LATE, 1)
        placed = (order - 1) // daily + 1
        product = self._draw(order, "product", PRODUCTS) + 1
        fate = self._draw(order, "fate", 100)
        orders = _ids("order_id", (earliest - 1) * daily + 1, day * daily).with_columns(
            customer_id=self._draw(order, "customer", self._customers_by(placed)) + 1,
            product_id=product,
            quantity=self._draw(order, "quantity", 4) + 1,
            unit_price=self._price(product),
            ordered_at=OPENING
            + pl.duration(days=placed - 1, seconds=self._draw(order, "time", 86_400)),
        )
        # The age in days at which it happens, the event, and the orders that it happens to.
        events = (
            (0, "i", "placed", fate >= 0),
            (1, "d", "placed", fate < 2),
            (1, "u", "cancelled", fate.is_between(2, 5)),
            (1, "u", "shipped", fate > 5),
            (DAYS_TO_ARRIVE, "u", "returned", fate.is_between(6, 9)),
            (DAYS_TO_ARRIVE, "u", "delivered", fate > 9),
        )
        frames = []
        for age, op, status, applies in events:
            delay = pl.when(self._draw(order, f"late{age}", 20) == 0).then(DAYS_LATE).otherwise(0)
            # A till now and then loses the quantity.
            is_garbled = self._draw(order, f"garbled{age}", 500) == 0
            frames.append(
                orders.filter(applies, placed + age + delay == day).with_columns(
                    quantity=pl.when(is_garbled).then(0).otherwise("quantity"),
                    status=pl.lit(status),
                    updated_at=pl.col("ordered_at") + timedelta(days=age),
                    op=pl.lit(op),
                )
            )
        return pl.concat(frames).sort("updated_at", "order_id").collect()

    def customers(self, day: int) -> pl.DataFrame:
        """Those who join on `day`, and the one in two hundred who moves."""
        customer = pl.col("customer_id")
        known = pl.select(self._customers_by(pl.lit(day - 1))).item() if day > 1 else 0
        first = _pick(_FIRST_NAMES, self._draw(customer, "first", len(_FIRST_NAMES)))
        last = _pick(_LAST_NAMES, self._draw(customer, "last", len(_LAST_NAMES)))
        return (
            _ids("customer_id", 1, pl.select(self._customers_by(pl.lit(day))).item())
            .filter((customer > known) | (self._draw(customer, f"moves{day}", 200) == 0))
            .with_columns(
                name=pl.format("{} {}", first, last),
                email=pl.format("Customer{}@Example.com", customer),
                region=_pick(_REGIONS, self._draw(customer, f"region{day}", len(_REGIONS))),
                updated_at=pl.lit(OPENING + timedelta(days=day - 1)),
            )
            .collect()
        )

    def products(self, day: int) -> pl.DataFrame:
        """The catalogue on the first day, and a few new list prices each week after."""
        product = pl.col("product_id")
        good, style = (product - 1) % len(_GOODS), (product - 1) // len(_GOODS)
        repriced = (self._draw(product, f"repriced{day}", 10) == 0) & (day % 7 == 1)
        return (
            _ids("product_id", 1, PRODUCTS)
            .filter(repriced | (day == 1))
            .with_columns(
                name=pl.format("{} {}", _pick(_STYLES, style), _pick(_GOODS, good)),
                category=_pick(_CATEGORIES, good // 2),
                list_price=(self._price(product) + day // 7).cast(MONEY),
            )
            .collect()
        )

    def _scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def _customers_by(self, day: pl.Expr) -> pl.Expr:
        return day.cast(pl.Int64) * self._scaled(50) + self._scaled(2000)

    def _price(self, product: pl.Expr) -> pl.Expr:
        return pl.format("{}.99", self._draw(product, "price", 120) + 4).cast(MONEY)

    def _draw(self, key: pl.Expr, topic: str, below: int | pl.Expr) -> pl.Expr:
        """A number that looks random. Polars' own hash differs between its releases."""
        salt = zlib.crc32(f"{self.seed}/{topic}".encode()) % _PRIME
        mixed = (key % _PRIME * 1_103_515_245 + salt) % _PRIME
        for _ in range(2):
            mixed = (mixed.pow(2) + salt) % _PRIME
        return mixed % below


def _ids(name: str, first: int, last: int) -> pl.LazyFrame:
    return pl.int_range(first, last + 1, dtype=pl.Int64, eager=True).alias(name).to_frame().lazy()


def _pick(values: Sequence[str], index: pl.Expr) -> pl.Expr:
    return index.replace_strict(dict(enumerate(values)), return_dtype=pl.String)
