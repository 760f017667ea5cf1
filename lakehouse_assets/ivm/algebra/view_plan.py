"""Plans a view's maintenance: the columns that each operator needs, and which ones keep state."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Join, Keyed, Node, RowWise, Source, Union, bottom_up
from lakehouse_assets.ivm.algebra.totals import Totals

_KEEP_ROWS = ("select", "with_columns", "rename", "sort")


@dataclass(frozen=True, eq=False)
class ViewPlan:
    root: Node
    is_stored: bool = True
    """Whether the table holds all of the root's rows. Expectations can make this false."""

    @cached_property
    def nodes(self) -> list[Node]:
        return bottom_up(self.root)

    @cached_property
    def needed(self) -> dict[Node, list[str]]:
        """The columns to compute for each node. At least one, so that rows can be counted."""
        wanted: dict[Node, set[str]] = {node: set() for node in self.nodes}
        wanted[self.root] = set(self.root.schema)
        needed = {}
        for node in reversed(self.nodes):
            names = wanted[node] or set(node.schema.names()[:1])
            if isinstance(node, Keyed):
                names |= {name for name in node.keys if name in node.schema}
                # The top rows are their own input again.
                names |= {column for _, column in node.uses} if node.is_top else set()
            needed[node] = [name for name in node.schema if name in names]
            for number, column in node.uses.union(*(node.lineage.get(name, ()) for name in names)):
                wanted[node.inputs[number]].add(column)
        return needed

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        """The nodes that take each node's rows, one for each time that they do."""
        readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for child in node.inputs:
                readers[child].append(node)
        return readers

    @cached_property
    def picks(self) -> dict[Node, dict[str, str]]:
        """The steps that only pick and rename columns, with the input's name for each."""
        steps = (it for it in self.nodes if isinstance(it, RowWise) and it.label in _KEEP_ROWS)
        return {
            node: {name: node.passes[name][1] for name in self.needed[node]}
            for node in steps
            if all(name in node.passes for name in self.needed[node])
        }

    @cached_property
    def self_joined(self) -> set[tuple[Node, str]]:
        """The inputs that a join matches with themselves on one column, with that column."""
        joins = (it for it in self.nodes if isinstance(it, Join) and len(it.keys[0]) == 1)
        pairs = (
            [_origin(join.inputs[n], join.keys[n][0].column) for n in (0, 1)] for join in joins
        )
        return {left for left, right in pairs if left and left == right}

    @cached_property
    def totals(self) -> dict[Keyed, Totals]:
        keyed = (node for node in self.nodes if isinstance(node, Keyed))
        return {node: node.totals.only(self.needed[node]) for node in keyed if node.totals}

    @cached_property
    def summaries(self) -> dict[Keyed, Totals]:
        keyed = (node for node in self.nodes if isinstance(node, Keyed))
        return {node: node.summary.only(self.needed[node]) for node in keyed if node.summary}

    @cached_property
    def source_columns(self) -> dict[int, list[str]]:
        return {node.number: self.needed[node] for node in self.nodes if isinstance(node, Source)}

    @cached_property
    def in_table(self) -> tuple[Keyed, dict[str, str]] | None:
        """The last keyed operator, if the view's own table can serve as its state.

        With it come the view's columns that hold its keys.
        """
        node, names = self.root, {name: name for name in self.root.schema}
        # A step that uses the day needs the rows below it when that turns.
        while isinstance(node, RowWise) and not node.zones:
            names = {node.passes[own][1]: view for own, view in names.items() if own in node.passes}
            node = node.inputs[0]
        if not (self.is_stored and isinstance(node, Keyed)) or node.totals or node.is_top:
            return None
        by_input = {node.passes[own][1]: view for own, view in names.items() if own in node.passes}
        columns = {
            name: names.get(name) if name in node.schema else by_input.get(key.column or "")
            for name, key in node.keys.items()
        }
        found = {name: view for name, view in columns.items() if view is not None}
        is_whole = len(set(found.values())) == len(columns)
        return (node, found) if is_whole else None

    @cached_property
    def stateful(self) -> dict[Keyed, str]:
        """The operators that keep state, each with the name of its state."""
        standing_in = self.in_table[0] if self.in_table else None
        keyed = [node for node in self.nodes if isinstance(node, Keyed) and node is not standing_in]
        return {node: str(number) for number, node in enumerate(keyed)}

    def only_tests(self, join: Join) -> bool:
        """Whether the join filters its left side by the one row on its right, as by an average."""
        shown = {side for name in self.needed[join] for side, _ in join.lineage[name]}
        return join.filtered is not None and join.inputs[1].is_one_row and 1 not in shown

    @property
    def state_layout(self) -> list[object]:
        return [(node.label, list(node.keys), self.needed[node]) for node in self.stateful]

    @property
    def hidden_keys(self) -> list[list[pl.Expr]]:
        """What the numbered keys of each operator hold, where two of them could change places."""
        keyed = (node for node in self.nodes if isinstance(node, Keyed))
        hidden = ([key for name, key in it.keys.items() if name not in it.schema] for it in keyed)
        return [[key.value for key in keys] for keys in hidden if len(keys) > 1]

    @property
    def breaks_ties(self) -> bool:
        return any(isinstance(node, Keyed | Join) and node.breaks_ties for node in self.nodes)

    @property
    def settles_floats(self) -> bool:
        """Whether it sums or divides floats, which Polars may round differently from us."""
        sums = any(totals.sums_floats for totals in self.totals.values())
        return sums or bool(self.summaries) or any(node.divides for node in self.nodes)

    def treatments(self) -> Iterator[str]:
        for node in self.nodes:
            if isinstance(node, RowWise) and node.label != "sort":
                turning = ", and again when the day turns" if node.zones else ""
                yield f"{node.label}: row by row{turning}"
            elif isinstance(node, Union):
                yield f"{node.label}: its inputs' changes"
            elif isinstance(node, Join):
                on = ", ".join(key.column or "an expression" for key in node.keys[0])
                partners = f"the rows that match on {on}" if on else "all of the other side"
                yield f"{node.label}: each side's change against {partners}"
            elif isinstance(node, Keyed):
                yield f"{node.label}: {_keyed_treatment(node)}"


def _origin(node: Node, column: str | None) -> tuple[Node, str] | None:
    """The input and the column of it whose values a column holds, past no keyed operator."""
    while isinstance(node, RowWise | Join) and column and column in node.passes:
        number, column = node.passes[column]
        node = node.inputs[number]
    return (node, column) if isinstance(node, Source) and column else None


def _keyed_treatment(node: Keyed) -> str:
    if node.totals:
        return "adjusted from the change alone"
    if node.summary:
        return "adjusted from the change and its value counts, once its input is large"
    if node.reach:
        return "merged with the change, and refilled from a reserve once its input is large"
    names = [name if name in node.schema else key.column for name, key in node.keys.items()]
    if not names:
        return "recomputed from all of its input"
    return f"recomputed for the touched {', '.join(name or 'expression' for name in names)}"
