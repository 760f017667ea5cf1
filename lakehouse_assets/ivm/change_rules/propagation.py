"""Propagates the inputs' changes through a view's operators.

Only the inputs' new rows are ever read. Old rows are the new ones with the change undone, or else
the state of a keyed operator. So nothing has to give the same floats twice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.ivm.algebra.evaluation import rows_of, run
from lakehouse_assets.ivm.algebra.multisets import (
    Change,
    collect_small,
    consolidate,
    having_keys,
    lacking_keys,
)
from lakehouse_assets.ivm.algebra.nodes import (
    Constant,
    Join,
    Keyed,
    Node,
    RowWise,
    Source,
    Turn,
    Union,
    bottom_up,
    push_keys,
)
from lakehouse_assets.ivm.algebra.small_frames import distinct, stacked
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.change_rules import day_rules, join_rules, keyed_rules
from lakehouse_assets.ivm.change_rules.flow import Tables
from lakehouse_assets.ivm.change_rules.keyed_rules import Replacement
from lakehouse_assets.ivm.change_rules.lookups import Lookups

# The most change rows to look ahead for, for each key that is asked for now.
_MOST_AHEAD = 16


@dataclass(frozen=True)
class Outcome:
    result: Change | Replacement
    states: Mapping[Keyed, Replacement]


def propagate(plan: ViewPlan, tables: Tables, turns: Mapping[Node, Turn] | None = None) -> Outcome:
    """Compute the view's change and new state. Raises `Unprovable` if a change is inconsistent.

    `turns` has the steps for which the day has turned.
    """
    flow = Propagation(plan, tables, turns)
    if plan.in_table is None:
        return Outcome(flow.change(plan.root), flow.replacements)
    node, columns = plan.in_table
    if (change := flow.change(node.inputs[0])).is_empty:
        return Outcome(flow.no_change(plan.root), flow.replacements)
    replacement = keyed_rules.renewed(flow, node, change, keyed_rules.touched(node, change.both))
    rows = replacement.rows.lazy().select(plan.needed[node])
    for above in plan.nodes[plan.nodes.index(node) + 1 :]:
        rows = run(plan, above, [rows])
    keys = None if replacement.keys is None else replacement.keys.rename(columns)
    return Outcome(Replacement(keys, flow.collect(rows)), flow.replacements)


class Propagation:
    """The `Flow` of one refresh. It picks each node's change rule, and caches the result."""

    def __init__(
        self, plan: ViewPlan, tables: Tables, turns: Mapping[Node, Turn] | None = None
    ) -> None:
        self.plan, self.tables, self._turns = plan, tables, turns or {}
        self.replacements: dict[Keyed, Replacement] = {}
        self._changes: dict[Node, Change] = {}
        self._wholes: dict[Node, pl.DataFrame] = {}
        self._found, self._ahead = Lookups(), set(plan.self_joined)
        self._reads_whole_input = False

    def change(self, node: Node) -> Change:
        if node not in self._changes:
            self._changes[node] = self._change(node)
        return self._changes[node]

    def needs_net_change(self, node: Node) -> bool:
        def passes_it_on(reader: Node) -> bool:
            if isinstance(reader, Join):
                return node is not reader.inputs[1] and 0 in reader.linear_sides
            return not isinstance(reader, Keyed)

        return node is self.plan.root or not all(map(passes_it_on, self.plan.readers[node]))

    def no_change(self, node: Node) -> Change:
        nothing = pl.DataFrame(schema={name: node.schema[name] for name in self.plan.needed[node]})
        return Change(nothing, nothing)

    def rows(self, node: Node, keys: pl.DataFrame | None) -> pl.LazyFrame:
        """The node's current rows that match `keys`, reading as little as the keys allow."""
        if keys is None:
            return self._wholes[node].lazy() if node in self._wholes else self._rows(node, None)
        if keys.is_empty():
            return self.no_change(node).added.lazy()
        # A join collects its inputs' rows anyway. An aggregate may stream them.
        if isinstance(node, Join) and any(isinstance(it, Join) for it in self.plan.readers[node]):
            return self._found.rows(
                node, keys, lambda it: self.collect(self._rows(node, it))
            ).lazy()
        return self._rows(node, keys)

    def _rows(self, node: Node, keys: pl.DataFrame | None) -> pl.LazyFrame:
        needed = self.plan.needed[node]
        match node:
            case Source():
                self._reads_whole_input |= keys is None and not self.tables.is_tiny(node.number)
                if keys is not None:
                    self._look_ahead(node, keys)
                return self.tables.rows(node.number, needed, keys)
            case Constant():
                rows = node.frame.select(needed)
            case Keyed():
                rows = rows_of(self.plan, node, self._new_state(node, keys))
            case Join():
                rows = join_rules.rows(self, node, keys)
            case Union():
                parts = [self.rows(child, _shared(keys, child.schema)) for child in node.inputs]
                rows = run(self.plan, node, parts)
            case _:
                pushed = push_keys(node, keys, 0)
                rows = run(self.plan, node, [self.rows(node.inputs[0], pushed)])
                if keys is not None and pushed is not None and pushed.width == keys.width:
                    return rows  # Its input has matched all of the keys.
        if keys is None and self._is_few(node):  # Each of a chain of scalar subqueries asks again.
            self._wholes[node] = self.collect(rows)
            return self._wholes[node].lazy()
        return rows if keys is None else having_keys(rows, keys)

    def _look_ahead(self, source: Source, keys: pl.DataFrame) -> None:
        """A self-join will ask for the changed keys, whose pages this lookup is likely to read."""
        if keys.width == 1 and (place := (source, keys.columns[0])) in self._ahead:
            self._ahead.remove(place)
            changed = self.change(source).both[keys.columns]
            if changed.schema == keys.schema and 0 < changed.height <= _MOST_AHEAD * keys.height:
                wanted = distinct(stacked([keys, changed]))
                self.tables.rows(source.number, self.plan.needed[source], wanted)

    def collect(self, rows: pl.LazyFrame) -> pl.DataFrame:
        # Over the rows that lookups find, the streaming engine takes longer to start than to run.
        return rows.collect(engine="auto" if self._reads_whole_input else "in-memory")

    def whole(self, node: Node) -> pl.DataFrame | None:
        if node not in self._wholes:
            sources = [it for it in bottom_up(node) if isinstance(it, Source | Constant)]
            # A join of more than two could be large.
            if len(sources) > 2 or not all(
                isinstance(it, Source) and self.tables.is_tiny(it.number) for it in sources
            ):
                return None
            (self._wholes[node],) = collect_small(self.rows(node, None))
        return self._wholes[node]

    def _is_few(self, node: Node) -> bool:
        """Whether it is a one-row aggregate, or a tiny input that is joined to such."""
        if isinstance(node, Join) and node.how == "cross" and node.inputs[1].is_one_row:
            node = node.inputs[0]
            while isinstance(node, RowWise) and node.label not in ("explode", "unpivot"):
                node = node.inputs[0]
            is_tiny = isinstance(node, Source) and self.tables.is_tiny(node.number)
            return is_tiny or self._is_few(node)
        return isinstance(node, Keyed) and node.is_aggregate

    def _change(self, node: Node) -> Change:
        if isinstance(node, Source):
            return self.tables.change(node.number, self.plan.needed[node])
        if turn := self._turns.get(node):
            return day_rules.change(self, node, turn)
        steps = self._run_up_to(node)
        changes = [self.change(child) for child in steps[0].inputs]
        if all(change.is_empty for change in changes):
            return self.no_change(node)
        if isinstance(node, Join):
            return join_rules.change(self, node)
        if isinstance(node, Keyed):
            old, self.replacements[node] = keyed_rules.step(self, node, changes[0])
            sides = [
                rows_of(self.plan, node, s.lazy()) for s in (self.replacements[node].rows, old)
            ]
            return consolidate(*collect_small(*sides))
        given = [change.added for change in changes], [change.removed for change in changes]
        picked = [rows for it in given if (rows := self._picked(steps, it[0])) is not None]
        if len(picked) < 2:
            picked = collect_small(*(self._through(steps, [r.lazy() for r in it]) for it in given))
        if not self.needs_net_change(node) and all(map(self._keeps_rows_apart, steps)):
            return Change(*picked)
        return consolidate(*picked)

    def _picked(self, steps: Sequence[Node], rows: pl.DataFrame) -> pl.DataFrame | None:
        """The rows after steps that only pick columns, which needs no query. Else None."""
        for step in steps:
            picks, have = self.plan.picks.get(step), rows.schema
            if not picks or any(have.get(own) != step.schema[it] for it, own in picks.items()):
                return None
            rows = pl.DataFrame({name: rows[own] for name, own in picks.items()})
        return rows

    def _run_up_to(self, node: Node) -> list[Node]:
        """The node, after the row-wise steps that only it reads. They share one query."""
        steps = [node]
        while isinstance(steps[0], RowWise):
            (child,) = steps[0].inputs
            is_shared = len(self.plan.readers[child]) > 1
            if not isinstance(child, RowWise) or is_shared or child in self._turns:
                break
            steps.insert(0, child)
        return steps

    def _through(self, steps: Sequence[Node], inputs: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
        for step in steps:
            inputs = [run(self.plan, step, inputs)]
        return inputs[0]

    def _keeps_rows_apart(self, step: Node) -> bool:
        """Whether rows that differ before the step are likely to differ after it."""
        if isinstance(step, Union):
            return True
        kept = {step.passes[it][1] for it in self.plan.needed[step] if it in step.passes}
        return kept >= set(self.plan.needed[step.inputs[0]])

    def _new_state(self, node: Keyed, keys: pl.DataFrame | None) -> pl.LazyFrame:
        self.change(node)
        stored = node.keys if node.totals else node.schema
        wanted = _shared(keys, {name: node.schema[name] for name in stored})
        if wanted is not None:  # A window's state is searched by its hidden keys.
            shown = (it for it in node.shown_keys.items() if it[1] in wanted.columns)
            wanted = wanted.hstack([wanted[own].alias(it) for it, own in shown if it != own])
        self._reads_whole_input |= wanted is None and bool(node.keys)
        old = self.tables.state(node, wanted)
        if (replacement := self.replacements.get(node)) is None:
            return old
        if replacement.keys is None:
            return replacement.rows.lazy()
        return pl.concat([lacking_keys(old, replacement.keys), replacement.rows.lazy()])


def _shared(keys: pl.DataFrame | None, schema: Mapping[str, pl.DataType]) -> pl.DataFrame | None:
    if keys is None:
        return None
    names = [name for name, dtype in keys.schema.items() if schema.get(name) == dtype]
    if len(names) == keys.width:
        return keys
    return distinct(keys[names]) if names else None
