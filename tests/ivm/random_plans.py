"""Random Polars functions over random tables.

Floats are multiples of a quarter, so sums are exact in any order, and every sort covers all
columns. Each plan therefore has exactly one right answer.
"""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import polars.selectors as cs

SCHEMA = {
    "k": pl.Int64,
    "g": pl.String,
    "v": pl.Int32,
    "f": pl.Float64,
    "d": pl.Decimal(10, 2),
    "t": pl.Date,
    "l": pl.List(pl.Int64),
    "s": pl.Struct({"x": pl.Int64, "y": pl.String}),
    "z": pl.Datetime("us", "UTC"),
    "n": pl.List(pl.Struct({"p": pl.Int64, "q": pl.List(pl.String)})),
}
# Clocks go back in Havana on the first of these days at midnight, and in New York at two. They go
# forward in Santiago on the second at midnight, and in Berlin on the third at two.
ZONES = ["UTC", "America/Havana", "America/New_York", "America/Santiago", "Europe/Berlin"]
_CHANGES = [datetime(2025, *day, tzinfo=UTC) for day in ((11, 2), (9, 7), (3, 30))]
VALUES = {
    "k": [None, *range(6)],
    "g": [None, "a", "b", "c", ""],
    "v": [None, *range(-3, 8)],
    "f": [None, float("nan"), float("inf"), float("-inf"), *(n / 4 for n in range(-8, 20))],
    "d": [None, Decimal("0.10"), Decimal("19.99"), Decimal("-5.00")],
    "t": [date(2026, 1, day) for day in (1, 2, 5, 6, 13, 31)] + [date(2026, 2, 3)],
    "l": [None, [], [1], [1, None], [2, 3, 3]],
    "s": [None, {"x": 1, "y": "p"}, {"x": None, "y": None}, {"x": 2, "y": "q"}],
    "z": [day + timedelta(hours=hours + 0.5) for day in _CHANGES for hours in (-20, 0, 4, 5, 28)],
    "n": [None, [], [None], [{"p": 1, "q": ["a", None]}, {"p": 2, "q": []}], [{"p": 1, "q": None}]],
}


def random_rows(chance, count):
    return pl.DataFrame(
        {name: [chance.choice(VALUES[name]) for _ in range(count)] for name in SCHEMA}, SCHEMA
    )


def quarters(value):
    return (value * 4).round() / 4 + 0.0


class Plan:
    """Callable as a view's function. The same seed always builds the same query."""

    def __init__(self, seed):
        self.seed = seed

    def __call__(self, *inputs):
        return Builder(self.seed, inputs).plan(3)


class Builder:
    def __init__(self, seed, inputs):
        self.chance, self.inputs = random.Random(seed), inputs
        self.pick = self.chance.choice
        self.names = (f"c{seed}_{number}" for number in range(1000))

    def plan(self, depth):
        rows = self.pick(self.inputs)
        for _ in range(self.chance.randint(depth > 2, depth + 1)):
            operator = self.pick(OPERATORS if depth > 1 else OPERATORS[: -len(COMBINING)])
            self.depth = depth
            try:
                result = operator(self, rows)
                result.collect_schema()
                rows = result
            except (IndexError, pl.exceptions.InvalidOperationError):
                # No column of a type that the operator needs, or none but a group's keys.
                continue
        return rows

    def column(self, rows, selector):
        return self.pick(rows.select(selector).collect_schema().names())

    def number(self, rows):
        return pl.col(self.column(rows, cs.numeric()))

    def integer(self, rows):
        return pl.col(self.column(rows, cs.signed_integer()))

    def keys(self, rows):
        names = rows.collect_schema().names()
        return self.chance.sample(names[:6], min(len(names), self.pick([1, 1, 2])))

    def sorted(self, rows):
        names = rows.collect_schema().names()
        self.chance.shuffle(names)
        return rows.sort(
            names, descending=self.pick([True, False]), nulls_last=self.pick([True, False])
        )

    def additive(self, rows):
        value = self.number(rows)
        return self.pick(
            [
                value.sum(),
                value.min(),
                value.max(),
                value.count().cast(pl.Int64),
                value.null_count().cast(pl.Int64),
                pl.len().cast(pl.Int64),
                quarters(self.integer(rows).mean()),
                value.filter(self.number(rows) > 1).sum(),
                (value > 0).sum().cast(pl.Int64),
                value.max() - value.min(),
            ]
        )

    def aggregates(self, rows):
        value = self.integer(rows)
        others = [
            quarters(value.median()),
            self.number(rows).n_unique().cast(pl.Int64),
            value.sort().first(),
            value.drop_nulls().sort().implode(),
            (value > value.mean()).sum().cast(pl.Int64),
            value.quantile(0.5),
        ]
        chosen = [self.additive(rows) for _ in range(self.chance.randint(1, 3))]
        chosen += [self.pick(others)] * (self.chance.random() < 0.4)
        return [value.alias(next(self.names)) for value in chosen]

    def filter(self, rows):
        some = pl.col(self.column(rows, cs.all()))
        return rows.filter(
            self.pick([self.number(rows) > 1, some.is_not_null(), self.integer(rows) % 2 == 0])
        )

    def compute(self, rows):
        value = self.integer(rows)
        options = [
            value + 1,
            pl.when(self.number(rows) > 0).then(value),
            value.is_in({1, 2, 5}).cast(pl.Int64),
            value.map_elements(lambda n: divmod(n, 3)[1], return_dtype=pl.Int64),
            pl.sum_horizontal(cs.signed_integer()),
            pl.fold(pl.lit(0, pl.Int64), lambda a, b: a * 2 - b.fill_null(1), cs.signed_integer()),
        ]
        return rows.with_columns(self.pick(options).alias(next(self.names)))

    def by_selector(self, rows):
        name = self.column(rows, cs.all())
        return self.pick(
            [
                rows.with_columns(cs.signed_integer().fill_null(0)),
                rows.rename({name: next(self.names)}),
                rows.select(pl.col(name).alias(next(self.names)), cs.numeric()),
                rows.drop_nulls(cs.string()),
                rows.fill_nan(None),
                rows.select(pl.all().exclude(name), pl.lit(1).alias(next(self.names)), name),
            ]
        )

    def over_selectors(self, rows):
        """Each selector stands twice in its expression, or inside a function of several columns."""
        names = sorted({self.column(rows, cs.signed_integer()) for _ in range(3)})
        some = self.pick([cs.signed_integer(), cs.by_name(names), pl.col(names)])
        suffix, keys = next(self.names), self.keys(rows)
        return self.pick(
            [
                rows.with_columns((some - pl.max_horizontal(some)).name.suffix(suffix)),
                rows.with_columns(pl.when(some > 1).then(some).otherwise(pl.coalesce(some))),
                rows.with_columns((some + some.sum().over(keys)).name.suffix(suffix)),
                rows.with_columns(pl.struct(some).alias(suffix)),
                rows.filter(pl.any_horizontal(some > pl.min_horizontal(some))),
                rows.group_by(keys).agg((some * pl.sum_horizontal(some)).sum().name.suffix(suffix)),
                rows.group_by(some % 2).agg(pl.len().cast(pl.Int64).alias(suffix)),
            ]
        )

    def nested(self, rows):
        value, name = self.integer(rows), next(self.names)
        if self.chance.random() < 0.5:
            struct = pl.col(self.column(rows, cs.struct()))
            options = [struct.struct.with_fields(value.alias(name)), pl.concat_list(struct, struct)]
        else:
            values, other = pl.col(self.column(rows, cs.list())), value.meta.output_name()
            options = [
                values.list.first(),
                values.list.len().cast(pl.Int64),
                values.list.eval(pl.first().is_null()),
                values.list.eval(pl.element().len().cast(pl.Int64) + cs.by_name(other)),
            ]
        return rows.with_columns(self.pick(options).alias(name))

    def local_time(self, rows):
        local = pl.col(self.column(rows, cs.datetime())).dt.convert_time_zone(self.pick(ZONES))
        options = [local, local.dt.date(), local.dt.hour().cast(pl.Int64), local.dt.truncate("1mo")]
        return rows.with_columns(self.pick(options).alias(next(self.names)))

    def local_windows(self, rows):
        index = self.column(rows, cs.datetime())
        by = [key for key in self.keys(rows) if key != index][: self.pick([0, 1])]
        local = rows.with_columns(pl.col(index).dt.convert_time_zone(self.pick(ZONES)))
        every = self.pick(["1d", "1d", "1w", "1mo", "1q", "6h"])
        ordered = local.drop_nulls(index).sort(index)
        grouped = ordered.group_by_dynamic(index, every=every, group_by=by or None)
        return grouped.agg(self.aggregates(rows))

    def explode(self, rows):
        return rows.explode(self.column(rows, cs.list()), empty_as_null=self.pick([True, False]))

    def unnest(self, rows):
        return rows.unnest(self.column(rows, cs.struct()), separator=next(self.names))

    def unpivot(self, rows):
        index = self.keys(rows)
        on = self.column(rows, cs.signed_integer() - cs.by_name(index))
        on = sorted({on, self.column(rows, cs.signed_integer() - cs.by_name(index))})
        return rows.unpivot(
            on, index=index, variable_name=next(self.names), value_name=next(self.names)
        )

    def group_by(self, rows):
        computed = [(self.integer(rows) % 3).alias(next(self.names))]
        grouped = rows.group_by(computed if self.chance.random() < 0.2 else self.keys(rows))
        if self.chance.random() < 0.1:
            grouped = grouped.having(pl.len() > 1)
        return grouped.agg(self.aggregates(rows))

    def group_by_dynamic(self, rows):
        index = self.column(rows, cs.date())
        by = [key for key in self.keys(rows) if key != index][: self.pick([0, 1])]
        every, period = self.pick([("1w", None), ("1mo", None), ("1d", None), ("2d", "5d")])
        ordered = rows.drop_nulls(index).sort(index)
        grouped = ordered.group_by_dynamic(index, every=every, period=period, group_by=by or None)
        return grouped.agg(self.aggregates(rows))

    def aggregate(self, rows):
        return rows.select(self.aggregates(rows))

    def window(self, rows):
        keys, value, name = self.keys(rows), self.integer(rows), next(self.names)
        everything = rows.collect_schema().names()
        return self.pick(
            [
                rows.with_columns(self.additive(rows).over(keys).alias(name)),
                rows.with_columns(value.rank("dense").over(keys).cast(pl.Int64).alias(name)),
                rows.filter(value == value.max().over(keys)),
                rows.with_columns((value - value.min()).alias(name)),
                self.sorted(rows).with_columns(value.cum_sum().over(keys).alias(name)),
                rows.with_columns(value.shift().over(keys, order_by=everything).alias(name)),
                rows.select(value.sum().over(keys).alias(name), value),
            ]
        )

    def sessions(self, rows):
        keys, value = self.keys(rows), self.integer(rows)
        starts, number = next(self.names), next(self.names)
        marked = self.sorted(rows).with_columns((value != value.shift()).over(keys).alias(starts))
        if self.chance.random() < 0.3:
            marked = self.filter(marked)
        counted = pl.col(starts).fill_null(True).cum_sum().cast(pl.Int64)
        numbered = marked.with_columns(counted.over(self.pick([keys, keys[:1]])).alias(number))
        last = value.last().alias(next(self.names))
        return self.pick([numbered, numbered.group_by(*keys, number).agg(last)])

    def by_rank(self, rows):
        rank = self.integer(rows).rank("ordinal", descending=self.pick([True, False]))
        return self.sorted(rows).filter(rank.over(self.keys(rows)) <= self.pick([1, 2]))

    def pivot(self, rows):
        on = self.column(rows, cs.string())
        index = self.column(rows, cs.all() - cs.by_name(on))
        values = self.column(rows, cs.signed_integer() - cs.by_name(index))
        how = self.pick(["sum", "max", pl.len().cast(pl.Int64), quarters(pl.element().median())])
        wide = rows.pivot(on, ["a", None, "e"], index=index, values=values, aggregate_function=how)
        return wide.rename({name: next(self.names) for name in ("a", "null", "e")})

    def sql(self, rows):
        key, value = self.keys(rows)[0], self.column(rows, cs.signed_integer())
        queries = [
            'SELECT "{0}", sum("{1}") AS {2} FROM self GROUP BY 1 HAVING count(*) > 1',
            'SELECT * FROM self WHERE "{1}" > (SELECT avg("{1}") FROM self)',
            'SELECT *, dense_rank() OVER (PARTITION BY "{0}" ORDER BY "{1}") AS {2} FROM self',
            'SELECT * FROM self WHERE "{1}" IN (SELECT "{1}" + 1 FROM self)',
        ]
        return rows.sql(self.pick(queries).format(key, value, next(self.names)))

    def unique(self, rows):
        keys = self.keys(rows)
        return self.pick(
            [
                rows.unique(),
                rows.select(keys).unique(),
                rows.unique(keys, keep="none"),
                self.sorted(rows).unique(keys, keep=self.pick(["first", "last"])),
            ]
        )

    def top(self, rows):
        names = rows.collect_schema().names()
        return self.pick(
            [self.sorted(rows).head(4), self.sorted(rows).tail(3), rows.top_k(5, by=names)]
        )

    def concat(self, rows):
        other = self.plan(self.depth - 1)
        ours, theirs = rows.collect_schema(), other.collect_schema()
        if any(ours.get(name, dtype) != dtype for name, dtype in theirs.items()):
            other = self.filter(rows)
        return pl.concat([rows, other], how="diagonal")

    def join(self, rows):
        other = self.pick([rows, *[self.plan(self.depth - 1)] * 3])
        how = self.pick(["inner", "inner", "left", "left", "right", "full", "semi", "anti"])
        left, right = [self.integer(rows)], [self.integer(other)]
        if self.chance.random() < 0.3:
            left.append(pl.col(self.column(rows, cs.string())))
            right.append(pl.col(self.column(other, cs.string())))
        coalesce = self.pick([None, True, False])
        if self.chance.random() < 0.15:
            left[0], coalesce = left[0] + 1, False
        return rows.join(
            self.narrow(other, right),
            left_on=left,
            right_on=right,
            how=how,
            suffix=next(self.names),
            nulls_equal=self.pick([False, False, True]),
            coalesce=coalesce,
        )

    def cross_join(self, rows):
        other = self.plan(self.depth - 1)
        other = other.select(self.integer(other).alias(name := next(self.names)))
        condition = self.integer(rows) > pl.col(name) + 2
        return self.pick(
            [
                rows.join(other.select(pl.col(name).max()), how="cross"),
                rows.join(other.unique(), how="cross").filter(condition),
                rows.join_where(other.unique(), condition),
                rows.join_where(
                    other.with_columns(pl.col(name).abs().alias(key := next(self.names))),
                    self.integer(rows).eq_missing(pl.col(key)),
                    condition,
                    how=self.pick(["inner", "left", "right", "full"]),
                ),
            ]
        )

    def as_of_join(self, rows):
        other = self.plan(self.depth - 1)
        left, right = self.column(rows, cs.date()), self.column(other, cs.date())
        by = {}
        if self.chance.random() < 0.6:
            by = {
                "by_left": self.column(rows, cs.string()),
                "by_right": self.column(other, cs.string()),
            }
        other = self.narrow(other, [pl.col(right), pl.col(by.get("by_right", right))])
        return (
            rows.drop_nulls(left)
            .sort(left)
            .join_asof(
                other.drop_nulls(right).sort(right, pl.all().exclude(right)),
                left_on=left,
                right_on=right,
                strategy=self.pick(["backward", "forward", "nearest"]),
                suffix=next(self.names),
                check_sortedness=False,
                **by,
            )
        )

    def narrow(self, rows, keys):
        names = [key.meta.output_name() for key in keys] + self.keys(rows)
        return rows.select(*dict.fromkeys(names))


COMBINING = [Builder.concat, *[Builder.join] * 4, Builder.cross_join, Builder.as_of_join]
OPERATORS = [
    *(Builder.filter, Builder.compute, Builder.by_selector, Builder.explode, Builder.unnest),
    *(Builder.unpivot, Builder.group_by, Builder.group_by, Builder.group_by_dynamic),
    *(Builder.aggregate, Builder.window, Builder.window, Builder.unique, Builder.top),
    *(Builder.over_selectors, Builder.nested, Builder.local_time, Builder.local_windows),
    *(Builder.sessions, Builder.by_rank, Builder.pivot, Builder.sql),
    *COMBINING,
]
