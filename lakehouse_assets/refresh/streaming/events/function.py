"""A keyed table's function, run over rows that may be a database's change events.

A function knows nothing of placeholders and truncates. It would turn a placeholder into a value
that looks real, and filter out a truncate for its nulls. So both are followed through its plan.
"""

from collections.abc import Iterator
from functools import cached_property

import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.lineage import NO_INPUT, column_origins
from lakehouse_assets.ivm.algebra.nodes import Node, RowWise, bottom_up
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.polars_plan.expressions.columns import columns_of
from lakehouse_assets.ivm.streaming.arrival import (
    ARRIVAL,
    ROW,
    ParsedFunction,
    RowFunction,
    run_with,
)
from lakehouse_assets.ivm.streaming.pieces import in_pieces, plan_in_pieces
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.steps.slices import passed_on
from lakehouse_assets.refresh.streaming.events.flags import IS_TRUNCATE, event_flags
from lakehouse_assets.refresh.streaming.events.placeholders import (
    PLACEHOLDER,
    found_by,
    has_rescued_placeholder,
    is_rescued_placeholder,
    mentions,
    placeholder_tests,
)
from lakehouse_assets.refresh.streaming.sorting import in_arrival_order

_LACKS = "__lh_lacks_"
_RESCUED = "_rescued"
_TRUNCATE, _MESSAGE = "__lh_truncate", "__lh_message"


class ColumnUse:
    """How a function uses its first input's columns. With no parsed plan, it may do anything.

    `origins` has each result column's input columns. `deciding` are read by a filter, join or
    explode. `computed_with` are those, and all others that are not just passed on.
    """

    def __init__(self, function: RowFunction, schema: pl.Schema) -> None:
        self.root = function.root if isinstance(function, ParsedFunction) else None
        self.origins: dict[str, set[str]] = {}
        self.deciding: set[str] = set()
        self.computed_with = set(schema)
        if self.root is None:
            return
        self.origins = _origins(self.root)
        for node in bottom_up(self.root):
            for number, name in node.uses:
                self.deciding |= _origins(node.inputs[number])[name]
        passed = passed_on(self.root)
        computed = {it for k, origins in self.origins.items() if k not in passed for it in origins}
        self.computed_with = computed | self.deciding


def probes(reads: ColumnUse, schema: pl.Schema) -> dict[str, pl.Expr]:
    """Tests for the input rows that need special handling: placeholders, truncates, messages."""
    tests = placeholder_tests(schema, reads.computed_with)
    if schema.get(_RESCUED) == pl.String:
        tests[_RESCUED] = has_rescued_placeholder()
    if schema.get("_op") == pl.String and "_position" in schema:
        tests |= {_TRUNCATE: pl.col("_op") == "t", _MESSAGE: pl.col("_op") == "m"}
    return tests


class EventFunction:
    """A function applied to `rows`, which are of its first input and have `ARRIVAL`."""

    def __init__(self, rules: Rules, write: ByKey, function: RowFunction, rows: pl.LazyFrame):
        self._rules, self._write, self._function, self._rows = rules, write, function, rows
        self._schema = rows.drop(ARRIVAL).collect_schema()
        self._reads = ColumnUse(function, self._schema)
        self._tests = probes(self._reads, self._schema)
        self._found = found_by(self._tests, rows)

    @cached_property
    def given(self) -> pl.LazyFrame:
        """The function's input: no logical messages, and nulls for placeholders."""
        rows = self._rows
        if _MESSAGE in self._found:
            rows = rows.remove(self._tests[_MESSAGE])
        if not self._traced:
            return rows
        handled = {it for name in self._handled for it in self._reads.origins[name]}
        is_kept = self._reads.deciding | handled
        return rows.with_columns(
            *(it.alias(_LACKS + name) for name, it in self._lacking.items()),
            *(pl.when(~it).then(pl.col(k)) for k, it in self._lacking.items() if k not in is_kept),
        )

    def flagged(self) -> pl.LazyFrame:
        """The function's rows, with `ARRIVAL` and `event_flags`."""
        return self._flagged(self.given)

    def pieces(self) -> Iterator[pl.DataFrame]:
        """As `flagged`, in at least one frame, each of bounded size."""
        if isinstance(self._function, ParsedFunction):
            yield from plan_in_pieces(self.given, self._flagged)
            return
        start = 0  # A function that is called as it is numbers each piece's rows from zero.
        ordered = in_arrival_order(self.given)
        for rows in in_pieces(ordered, lambda piece: self._flagged(piece.lazy()).collect()):
            yield rows.with_columns(pl.col(ROW) + start)
            start += rows.select(pl.col(ROW).max().fill_null(0)).item() + 1

    def _flagged(self, given: pl.LazyFrame) -> pl.LazyFrame:
        function, write = self._function, self._write
        hidden = [_LACKS + name for name in self._lacking] if self._traced else []
        if isinstance(function, ParsedFunction) and hidden:
            kept = [*ARRIVAL, *hidden]
            rows = run_with(function.root, given, kept, sorts_joins=function.sorts_joins)
        elif isinstance(function, ParsedFunction) or write.truncate_when is None:
            rows = function.marked(given, [*write.keys, *write.sequence_by])
        else:  # A truncate has its place among the events of all keys.
            rows = pl.concat(function.in_order(given, are_few=True))
            rows = rows.with_columns(pl.int_range(pl.len()).alias(ROW))
        traced, needs = {}, {}
        for name, origins in self._traced.items():
            lacks = [
                pl.col(_LACKS + it) if it in self._lacking else pl.lit(False) for it in origins
            ]
            traced[name] = pl.any_horizontal(lacks)
            if len(origins) > 1:
                cause = f'the column "{name}", which is computed from it and from others,'
                needs[cause] = traced[name] & ~pl.all_horizontal(lacks)
        flags = event_flags(self._rules, write, function.schema, traced, needs)
        return rows.with_columns(flags).drop(hidden)

    def check(self) -> None:
        """Raise if the function would lose a truncate, or take a placeholder for a value."""
        if _TRUNCATE in self._found:
            for truncate in self._rows.filter(self._tests[_TRUNCATE]).collect().iter_slices(1):
                self._check_truncate(truncate.lazy())
        for name in self._lacking:
            if self._reads.root is None:
                self._check_handed_on(name)
            elif name in self._reads.deciding and not self._mentions_in(pl.len()):
                raise self._misread(f'filters, joins or explodes by "{name}"')

    @cached_property
    def _lacking(self) -> dict[str, pl.Expr]:
        """For each input column that some row leaves out, the test for those rows."""
        tests = {k: self._tests[k] for k in self._schema if k in self._found and k != _RESCUED}
        if _RESCUED in self._found:
            rescued = {name: is_rescued_placeholder(name) for name in self._schema}
            for name in sorted(found_by(rescued, self._rows.filter(self._tests[_RESCUED]))):
                tests[name] = rescued[name] | tests.get(name, False)
        return tests

    @cached_property
    def _handled(self) -> set[str]:
        """The columns for which the function itself looks for a placeholder."""
        made = [k for k, origins in self._reads.origins.items() if origins & self._lacking.keys()]
        in_any = self._mentions_in(pl.len()) if made else 0
        return {name for name in made if self._mentions_in(pl.col(name)) > in_any}

    @cached_property
    def _traced(self) -> dict[str, set[str]]:
        """The other columns that are computed from a left-out value, with their input columns."""
        return {
            name: origins
            for name, origins in self._reads.origins.items()
            if origins & self._lacking.keys() and name not in self._handled
        }

    def _mentions_in(self, result: pl.Expr) -> int:
        return mentions(self._function.plain(self._rows.clear()).select(result).explain())

    def _check_handed_on(self, name: str) -> None:
        """With no plan to read, a column must be unused, or come out as it went in."""
        if self._mentions_in(pl.all()):
            return
        rows, reads = self._rows.filter(self._lacking[name]).collect().lazy(), []
        given = self._function.plain(rows).collect()
        handed_on = found_by(placeholder_tests(given.schema), given.lazy())
        others = [it for it in given.columns if it not in handed_on]

        def noted(values: pl.Series) -> pl.Series:
            reads.append(len(values))
            return values

        # Polars computes the column only if the others, or a filter, need it.
        watched = pl.col(name).map_batches(noted, self._schema[name], is_elementwise=True)
        self._function.plain(rows.with_columns(watched)).select(others).collect()
        if reads:
            raise self._misread(f'computes with "{name}", by a plan that cannot be read')

    def _misread(self, how: str) -> DataError:
        return DataError(
            f"{self._rules.table}: its function {how}, and some events have {PLACEHOLDER} there, "
            "which Debezium sends for a large value that an update did not change. Hand the column "
            "on as it is, so that it keeps its value, and do that in a view of this table."
        )

    def _check_truncate(self, truncate: pl.LazyFrame) -> None:
        table, function = self._rules.table, self._function
        flags = event_flags(self._rules, self._write, function.schema)
        given = function.plain(truncate).with_columns(flags).collect()
        if self._write.truncate_when is not None and given[IS_TRUNCATE].any():
            return
        if given.height:
            cause = "no truncate_when takes it for one"
        elif not self._is_passed_over(truncate):
            cause = "its function filters it out, as its columns are null"
        else:
            return
        raise DataError(
            f'{table}: its input has a truncate (_op is "t"), but {cause}, so the rows that it '
            'deleted would stay. Have the function hand on "_op" and that event, and give '
            f'{self._write.label} truncate_when=pl.col("_op") == "t". To keep those rows, begin '
            'the function with .filter(pl.col("_op") != "t").'
        )

    def _is_passed_over(self, truncate: pl.LazyFrame) -> bool:
        """Whether the function filters it out on purpose, as by `_op` or `_topic`."""
        if self._reads.root is None:
            return '"t"' in self._function.plain(self._rows.clear()).explain()
        return any(_refusals(self._reads.root, truncate))


def _refusals(root: Node, event: pl.LazyFrame) -> Iterator[bool]:
    """For each filter, whether it drops the event by bronze's metadata columns alone."""
    for node in bottom_up(root):
        if isinstance(node, RowWise) and node.condition is not None:
            before = node.inputs[0]
            origins = _origins(before)
            read = {it for k in columns_of(node.condition, before.schema) for it in origins[k]}
            refused = run_with(before, event.drop(ARRIVAL), ()).filter(~node.condition)
            yield all(it.startswith("_") for it in read) and refused.collect().height > 0


def _origins(node: Node) -> dict[str, set[str]]:
    """For each column, those of the first input that it is computed from."""
    return {
        name: {column for number, column in origins if number != NO_INPUT}
        for name, origins in column_origins(node).items()
    }
