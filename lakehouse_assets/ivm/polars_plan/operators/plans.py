"""Parses a Polars plan into a graph of nodes, choosing a reader for each step."""

from dataclasses import replace
from functools import partial

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Constant, Node, Original, Source
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.ivm.polars_plan.expressions.dependence import api_name
from lakehouse_assets.ivm.polars_plan.expressions.division import divides
from lakehouse_assets.ivm.polars_plan.format.codec import (
    PLACEHOLDER,
    Literal,
    Raw,
    Subplan,
    decode_expression,
    encode_expression,
    encode_plan,
    folded_into_scan,
    inputs_of,
    on_inputs,
    placeholder_number,
    rewrite,
    split,
    walk,
    walk_plan,
)
from lakehouse_assets.ivm.polars_plan.format.days import zones_in
from lakehouse_assets.ivm.polars_plan.format.unreadable import reading, unreadable
from lakehouse_assets.ivm.polars_plan.operators import frames
from lakehouse_assets.ivm.polars_plan.operators.aggregates import read_group_by
from lakehouse_assets.ivm.polars_plan.operators.joins import read_join
from lakehouse_assets.ivm.polars_plan.operators.parts import check_fields
from lakehouse_assets.ivm.polars_plan.operators.projections import read_projection
from lakehouse_assets.ivm.polars_plan.operators.rewrites import pivot_as_group_by, sql_as_steps
from lakehouse_assets.ivm.polars_plan.operators.sequences import read_in_sequence

_ONE_INPUT = {
    "GroupBy": read_group_by,
    "Sort": frames.read_sort,
    "Slice": frames.read_slice,
    "Distinct": frames.read_unique,
    "Rename": frames.read_rename,
    "Explode": frames.read_explode,
    "Unnest": frames.read_unnest,
    "Unpivot": frames.read_unpivot,
    "RowIndex": frames.read_row_index,
}
_OPAQUE = {
    "OpaquePython": "LazyFrame.map_batches is an opaque function; use expressions, or "
    "Expr.map_batches with is_elementwise=True and return_dtype",
    "PipeWithSchema": "pipe_with_schema is an opaque function; use pipe and collect_schema",
    "HConcat": "a horizontal concat depends on the order of the rows; join on a key",
    "MergeSorted": "merge_sorted depends on the order of the rows; use concat",
    "Scan": "it scans a file itself, which has no change feed; make that an input",
    "PythonScan": "it scans a source itself, which has no change feed; make that an input",
}
_STATISTICS = ("Sum", "Mean", "Min", "Max", "Median")
_IDLE = "lakehouse-idle-feed"


def idle_feed(schema: pl.Schema) -> pl.LazyFrame:
    """No rows, for a feed whose turn it is not. Only for a function that `check_separable` passed.

    Whatever such a function makes of them alone has no rows either, so a concat leaves that out.
    """
    return pl.LazyFrame(schema=schema).filter(pl.lit(True).alias(_IDLE))


class PlanReader:
    """Converts subplans to nodes. Identical subplans become one node.

    With `lookups`, a subplan that reads no placeholder becomes a constant, and is not parsed.
    """

    def __init__(self, schemas: list[pl.Schema], *, lookups: bool) -> None:
        self._schemas, self._lookups = schemas, lookups
        self._identities: dict[Subplan, str] = {}
        self._nodes: dict[object, Node] = {}
        self._reading: dict[Subplan, bool] = {}

    @reading("a step")
    def read(self, plan: Subplan) -> Node:
        if self._lookups and not self._reads_placeholder(plan):
            return _constant(plan)
        identity = plan if self._lookups else self._identity(plan)
        if identity not in self._nodes and "SQL" in plan.raw:
            self._nodes[identity] = self._query(plan.raw["SQL"])
        elif identity not in self._nodes:
            with reading(f"a {api_name(split(plan.raw)[0])} step"):
                self._nodes[identity] = self._with_original(self._node(plan), plan)
        return self._nodes[identity]

    def _query(self, body: Raw) -> Node:
        try:
            with reading("its query"):
                return self.read(sql_as_steps(body))
        except Unprovable as obstacle:
            # Not `Unreadable`: Polars translates SQL into steps that its API does not have.
            raise Unprovable(f"in pl.sql, {obstacle} (lh.query keeps up more SQL)") from obstacle

    def _with_original(self, node: Node, plan: Subplan) -> Node:
        inputs = tuple(map(self.read, inputs_of(plan)))
        if not inputs or node in inputs:
            return node
        original = Original(inputs, partial(on_inputs, plan))
        return replace(
            node,
            original=original,
            divides=node.divides or divides(plan.raw),
            zones=node.zones.union(zones_in(plan.raw)),
        )

    def _identity(self, plan: Subplan) -> str:
        """A hash of the plan's exact bytes. A fingerprint could miss what a UDF can reach."""

        def inlined(piece: Raw) -> Raw | None:
            if isinstance(piece, Subplan):
                return self._identity(piece)
            return piece.raw if isinstance(piece, Literal) else None

        if plan not in self._identities:
            is_source = placeholder_number(plan) is not None
            self._identities[plan] = digest_of(
                plan.raw if is_source else rewrite(plan.raw, inlined)
            )
        return self._identities[plan]

    def _node(self, plan: Subplan) -> Node:
        if (number := placeholder_number(plan)) is not None:
            if folded_into_scan(plan):
                raise Unprovable(f"with_row_index {frames.ORDER_ADVICE}")
            return Source(label="input", schema=self._schemas[number], number=number)
        kind, body = split(plan.raw)
        if kind == "DataFrameScan":
            return _constant(plan)
        if kind == "Union":
            union = frames.read_union(body, [self.read(each) for each in body["inputs"]])
            idle = [self._lookups and _is_idle(each) for each in body["inputs"]]
            return frames.without_inputs(union, idle) if any(idle) else union
        if kind == "Join":
            return read_join(body, self.read(body["input_left"]), self.read(body["input_right"]))
        source = body.get("input")
        if kind == "MapFunction":
            kind, body = split(body["function"])
        if kind in _OPAQUE:
            raise Unprovable(_OPAQUE[kind])
        if not isinstance(source, Subplan):
            raise unreadable(f"the step {api_name(kind)}")
        child = self.read(source)
        if kind == "Pivot":
            kind, body = "GroupBy", pivot_as_group_by(plan, child.schema)
        return read_in_sequence(partial(self._over, kind=kind, body=body), child)

    def _over(self, child: Node, kind: str, body: Raw) -> Node:
        if kind in _ONE_INPUT:
            return _ONE_INPUT[kind](body, child)
        keeps_height = True
        match kind:
            case "Cache" | "Hint":
                return child
            case "Filter":
                check_fields("filter", body, "input predicate")
                method, raws = "filter", [body["predicate"]]
            case "HStack" | "Select":
                method = "select" if kind == "Select" else "with_columns"
                field = "expr" if kind == "Select" else "exprs"
                check_fields(method, body, f"input options {field}")
                understood = "run_parallel duplicate_check maintain_dataframe_height"
                check_fields(method, body["options"], understood, should_broadcast=True)
                raws = body[field]
                keeps_height = kind == "HStack" or body["options"]["maintain_dataframe_height"]
            case "FillNan":
                filled = pl.selectors.float().as_expr().fill_nan(encode_expression(body))
                method, raws = "with_columns", [decode_expression(filled)]
            case "Stats" if body in _STATISTICS:
                method, raws, keeps_height = "select", _statistics(body.lower(), child), False
            case "Stats":
                name = api_name(split(body)[0])
                raise Unprovable(f"LazyFrame.{name} is not known; use select(pl.all().{name}(...))")
            case _:
                raise unreadable(f"the step {api_name(kind)}")
        return read_projection(
            method, raws, child, keeps_height=keeps_height, lenient=self._lookups
        )

    def _reads_placeholder(self, plan: Subplan) -> bool:
        if plan not in self._reading:
            # By its path alone, wherever that lies: some steps hold their inputs inline.
            is_named = any(isinstance(it, str) and PLACEHOLDER in it for it in walk(plan.raw))
            self._reading[plan] = is_named or any(map(self._reads_placeholder, inputs_of(plan)))
        return self._reading[plan]


def _is_idle(plan: Subplan) -> bool:
    pieces = [plan, *walk_plan(plan)]
    if not any(isinstance(it, str) and it == _IDLE for it in pieces):
        return False
    return all(placeholder_number(it) != 0 for it in pieces if isinstance(it, Subplan))


def _constant(plan: Subplan) -> Node:
    frame = encode_plan(plan)
    return Constant(label="constant", schema=frame.collect_schema(), frame=frame)


def _statistics(method: str, child: Node) -> list[Raw]:
    """Rewrite `frame.sum()`, `frame.mean()` and similar calls as the expressions of a select."""
    values = []
    for name, dtype in child.schema.items():
        if dtype == pl.Struct([]):  # Polars' own column, which holds the frame's height.
            values.append(pl.lit(None, dtype).alias(name))
        elif dtype.is_numeric() or (method in ("min", "max") and not dtype.is_nested()):
            values.append(getattr(pl.col(name), method)())
        else:
            raise Unprovable(f"{method}() meets the {dtype} column {name!r}; select numbers first")
    return [decode_expression(value) for value in values]
