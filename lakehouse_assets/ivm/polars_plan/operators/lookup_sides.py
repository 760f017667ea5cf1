"""Parses a streaming table's plan with what it does to its lookups before it joins them."""

from collections.abc import Callable

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Node
from lakehouse_assets.ivm.polars_plan.format.codec import Subplan, placeholder_number, walk_plan
from lakehouse_assets.ivm.polars_plan.operators.plans import PlanReader


class LookupReader(PlanReader):
    """A subplan that reads only lookups is parsed as a view is. `bind` makes a constant of it."""

    def __init__(self, schemas: list[pl.Schema], bind: Callable[[Node], Node]) -> None:
        super().__init__(schemas, lookups=True)
        self._sides, self._bind = PlanReader(schemas, lookups=False), bind

    def read(self, plan: Subplan) -> Node:
        if not self._reads_placeholder(plan) or _reads_first_input(plan):
            return super().read(plan)
        if plan not in self._nodes:
            self._nodes[plan] = self._bind(self._sides.read(plan))
        return self._nodes[plan]


def _reads_first_input(plan: Subplan) -> bool:
    steps = (it for it in (plan, *walk_plan(plan)) if isinstance(it, Subplan))
    return any(placeholder_number(step) == 0 for step in steps)
