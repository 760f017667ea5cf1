"""Faults to put into the plan readers and the change rules, each with a function that meets it."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple

import polars as pl
from polars import col

from lakehouse_assets.ivm.algebra import evaluation, float_sums, nodes, totals
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.change_rules import join_rules, keyed_rules, propagation
from lakehouse_assets.ivm.polars_plan.expressions import columns, dependence
from lakehouse_assets.ivm.polars_plan.operators import (
    aggregates,
    frames,
    joins,
    projections,
    time_windows,
)


class Mutation(NamedTuple):
    target: Callable
    right: str
    wrong: str
    function: Callable
    operator: str
    """The one that the reason must name."""

    def code(self):
        source = textwrap.dedent(inspect.getsource(self.target))
        assert source.count(self.right) == 1, f"{self.target} no longer has {self.right!r} once"
        module = compile(ast.parse(source.replace(self.right, self.wrong)), "mutation", "exec")
        return next(it for it in module.co_consts if isinstance(it, CodeType))


def joined(how, **options):
    return lambda orders, customers: orders.join(customers, on="customer", how=how, **options)


def by_customer(*values):
    return lambda orders, _: orders.group_by("customer").agg(values)


def largest(orders, _):
    return orders.sort("amount", "id", descending=True).head(3)


def by_region(orders, customers):
    return orders.join(customers, on="customer").group_by("region").agg(col("amount").median())


def shares(orders, _):
    return orders.with_columns(col("amount", "units") / pl.sum_horizontal(col("amount", "units")))


def daily(**options):
    return lambda orders, _: (
        orders.drop_nulls("at").sort("at").group_by_dynamic("at", **options).agg(col("units").sum())
    )


READERS = {
    "a selector inside a function of several columns is written out": Mutation(
        columns.expanded,
        "_per_column(raw, schema)",
        "[rewrite(raw, lambda it: {'Column': n} if str(it).startswith(\"{'Sel\") else None)"
        " for n in sorted(columns_read(raw, schema))]",
        shares,
        "with_columns",
    ),
    "a filter keeps the other rows": Mutation(
        projections._applying,
        "rows.filter(expressions)",
        "rows.remove(expressions)",
        lambda orders, _: orders.filter(col("units") > 2),
        "filter",
    ),
    "a filter's columns are not read": Mutation(
        projections.read_projection,
        'columns_read(raws, schema) if method == "filter" else set()',
        "set()",
        lambda orders, _: orders.filter(col("status") == "lost").select("id"),
        "filter",
    ),
    "a window counts as row-wise": Mutation(
        projections.read_projection,
        "not dependence.windows and shape",
        "shape",
        lambda orders, _: orders.with_columns(col("units").sum().over("customer")),
        "with_columns",
    ),
    "two windows share the first one's keys": Mutation(
        projections.read_projection,
        "if all(part in window for window in windows)",
        "",
        lambda orders, _: orders.with_columns(
            a=col("units").sum().over("id"), b=col("units").sum().over("customer")
        ),
        "window in with_columns",
    ),
    "any function counts as elementwise": Mutation(
        dependence.keeps_rows_apart,
        "keeps_length and meta.is_row_separable(**known)",
        "keeps_length",
        lambda orders, _: orders.with_columns(col("amount").rank("dense")),
        "with_columns",
    ),
    "a sort goes the other way": Mutation(
        frames.read_sort, 'flags("descending")', "[False] * len(by)", largest, "sort"
    ),
    "a sort puts nulls at the other end": Mutation(
        frames.read_sort, 'flags("nulls_last")', "[True] * len(by)", largest, "sort"
    ),
    "head takes a row too many": Mutation(
        frames.read_slice, "slice(offset, length)", "slice(offset, length + 1)", largest, "top rows"
    ),
    "unique keeps the first row for the last": Mutation(
        frames.read_unique,
        'picks and keep == "any"',
        "picks",
        lambda orders, _: orders.sort("amount", "id").unique("customer", keep="last"),
        "unique",
    ),
    "explode loses its options": Mutation(
        frames.read_explode,
        '**body["options"]',
        "keep_nulls=True",
        lambda orders, _: orders.explode("tags", keep_nulls=False),
        "explode",
    ),
    "a join loses nulls_equal": Mutation(
        joins.read_join,
        '{"nulls_equal": arguments["nulls_equal"]}',
        "{}",
        joined("inner", nulls_equal=True),
        "inner join",
    ),
    "a left join is read as an inner one": Mutation(
        joins.read_join,
        "kind.lower(),",
        'kind.lower().replace("left", "inner"),',
        joined("left"),
        "inner join",
    ),
    "an as-of join looks backward for forward": Mutation(
        joins._as_of,
        'raw["strategy"].lower()',
        '"backward"',
        lambda orders, customers: (
            orders.drop_nulls("at")
            .sort("at")
            .join_asof(
                customers.drop_nulls("since").sort("since"),
                left_on="at",
                right_on="since",
                strategy="forward",
            )
        ),
        "as-of join",
    ),
    "having is left out": Mutation(
        aggregates.read_group_by,
        "produced, having)",
        "produced)",
        lambda orders, _: orders.group_by("customer").having(pl.len() > 2).agg(col("units").sum()),
        "group_by",
    ),
    "an aggregate's filter is left out": Mutation(
        aggregates._measure,
        "for condition in conditions:",
        "for condition in ():",
        by_customer(col("amount").filter(col("units") > 2).sum()),
        "group_by",
    ),
    "count takes nulls for values": Mutation(
        aggregates._measure,
        'not options.get("include_nulls")',
        'operation != "Count"',
        by_customer(col("amount").count()),
        "group_by",
    ),
    "overlapping windows count as fixed": Mutation(
        time_windows._is_tumbling,
        'window["period"] == window["every"]',
        "True",
        daily(every="1d", period="3d"),
        "group_by_dynamic",
    ),
    "a column that an operator uses is not needed": Mutation(
        ViewPlan.needed.func, "node.uses.union(", "frozenset().union(", by_region, "inner join"
    ),
    "ties are broken before the order": Mutation(
        evaluation.run, "last.order.keys", "()", largest, "top rows"
    ),
}

RULES = {
    "a row-wise step removes nothing": Mutation(
        propagation.Propagation._change,
        "change.removed for",
        "change.removed.clear() for",
        lambda orders, _: orders.select("id", twice=col("amount") * 2),
        "select",
    ),
    "a concat looks up rows in its first input alone": Mutation(
        propagation.Propagation._rows,
        "for child in node.inputs]",
        "for child in node.inputs[:1]]",
        lambda orders, _: (
            pl.concat([orders, orders.with_columns(col("units") + 9)])
            .group_by("customer")
            .agg(col("units").median())
        ),
        "group_by",
    ),
    "a lookup reads the state from before the change": Mutation(
        propagation.Propagation._new_state,
        "self.replacements.get(node)",
        "None",
        lambda orders, _: orders.join(
            orders.group_by("customer").agg(total=col("units").sum()), on="customer"
        ),
        "inner join",
    ),
    "a join meets the new rows of both sides twice": Mutation(
        join_rules._linear,
        "_undone(flow.collect(flow.rows(a, keys)), change_a, keys)",
        "flow.collect(flow.rows(a, keys))",
        joined("inner"),
        "inner join",
    ),
    "a left join follows its right side row by row": Mutation(
        join_rules._linear, "len(node.linear_sides) == 1", "False", joined("left"), "left join"
    ),
    "an anti join ignores its right side's change": Mutation(
        join_rules._linear, "not change_b.is_empty", "False", joined("anti"), "anti join"
    ),
    "a full join looks at the left side's keys alone": Mutation(
        join_rules._full, ", renamed])", "])", joined("full"), "full join"
    ),
    "a join looks up no null keys": Mutation(
        join_rules.partners,
        "node.nulls_equal or ",
        "",
        joined("inner", nulls_equal=True),
        "inner join",
    ),
    "undoing a change leaves out what it removed": Mutation(
        join_rules._undone, "[kept.added, removed]", "[kept.added]", joined("full"), "full join"
    ),
    "keys are pushed to the wrong side": Mutation(
        nodes.push_keys,
        "origin[0] == number",
        "origin[0] != number",
        lambda orders, _: (
            orders.join(orders, on="customer").group_by("units_right").agg(col("units").median())
        ),
        "group_by",
    ),
    "removed rows touch no key": Mutation(
        keyed_rules.step,
        "touched(node, change.both)",
        "touched(node, change.added)",
        lambda orders, _: orders.unique(["id", "amount", "units"], keep="none").select("status"),
        "unique",
    ),
    "the top rows survive their removal": Mutation(
        keyed_rules.step,
        " and having_keys(old, change.removed.select(old.columns)).is_empty()",
        "",
        largest,
        "top rows",
    ),
    "a group with no rows stays": Mutation(
        keyed_rules._adjusted,
        "merged[ROWS] > 0",
        "merged[ROWS] >= 0",
        lambda orders, _: orders.group_by("id").agg(col("units").sum()),
        "group_by",
    ),
    "a removed extreme is not looked for again": Mutation(
        totals.Totals.adjust,
        "& ~kept",
        "& kept",
        by_customer(col("amount").max()),
        "group_by",
    ),
    "removed values are added": Mutation(
        totals._signed_sum, "then(-1)", "then(1)", by_customer(col("units").sum()), "group_by"
    ),
    "a minimum is a maximum": Mutation(
        totals.Measure.extreme, '== "min"', '!= "min"', by_customer(col("at").min()), "group_by"
    ),
    "a mean divides by all rows": Mutation(
        totals.Measure.accumulators,
        "value.count()",
        "value.len()",
        by_customer(col("amount").mean()),
        "group_by",
    ),
    "a float sum loses its fractions": Mutation(
        float_sums._rounded,
        " + fraction).cast",
        ").cast",
        by_customer(col("amount").sum()),
        "group_by",
    ),
}
