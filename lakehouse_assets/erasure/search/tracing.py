"""Following the rows through the streaming tables' functions, before any is deleted.

A tombstone has only a key, and a function may drop or reshape the column that shows whose a row is.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE, COMMIT_VERSION
from lakehouse_assets.delta.scan.changes import INSERT
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.erasure.search.copies import Search
from lakehouse_assets.erasure.search.scope import hidden_copy, reshaped_copy, untraced
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.multisets import consolidate, having_keys, lacking_keys
from lakehouse_assets.ivm.algebra.nodes import conformed
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW
from lakehouse_assets.model.dataset import QUARANTINE, Dataset
from lakehouse_assets.refresh.expectations.quarantine import quarantine_of
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.steps.blame import blamed_on
from lakehouse_assets.refresh.steps.erasing import REDACTED
from lakehouse_assets.refresh.streaming.events.flags import LEFT_OUT, NEEDS_VALUE
from lakehouse_assets.refresh.streaming.events.function import ColumnUse, EventFunction
from lakehouse_assets.refresh.streaming.events.placeholders import without_placeholders
from lakehouse_assets.refresh.streaming.feeds.flows import FEED_SPAN, flows_of
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.inputs.row_function import read_function
from lakehouse_assets.refresh.streaming.intake import added_columns
from lakehouse_assets.refresh.streaming.signature import table_alteration
from lakehouse_assets.state.streaming import StreamingState


@dataclass(frozen=True)
class Traced:
    """What an erasure does to the keys of an upsert or a history."""

    keys: pl.DataFrame
    """The keys of the erased events."""
    own_keys: pl.DataFrame
    """The keys that are erased whole: only deletes are left of them."""
    erased: pl.DataFrame
    """The erased events of keys that have others too."""


class Tracer:
    def __init__(self, runner: Runner, searches: Mapping[str, Search]) -> None:
        self._runner, self._searches = runner, searches
        self._former: dict[str, pl.DataFrame] = {}
        """What each table made of the erased rows, whether or not it still has that."""
        self.keys: dict[str, Traced] = {}
        self.warnings: list[str] = []

    def follow(self, datasets: Sequence[Dataset], named: Mapping[str, object]) -> None:
        """Trace each streaming table. Raises if one has derived rows that no condition finds."""
        for dataset in (it for it in datasets if it.kind == "streaming"):
            if dataset.name in self._searches:
                try:
                    with blamed_on(dataset):
                        flows = self._flows(dataset)
                        is_fed = any(it.name in self._searches for it in dataset.feeds)
                        if is_fed or self._held(dataset).height:
                            self._follow(dataset, flows, is_named=dataset.name in named)
                        for flow in flows if dataset.name not in named else ():
                            self._check_not_reshaped(flow)
                except DataError as error:  # It applies to new rows, and need not fit old ones.
                    if dataset.name not in named:
                        raise untraced(dataset.name, error) from None
                    self.warnings.append(
                        f"{dataset.name}: its function fails on the rows of its input, so only "
                        f"what the condition finds in the table itself is erased. {error}"
                    )

    def _flows(self, dataset: Dataset) -> list[Dataset]:
        """For each feed that has a table, the dataset as if it had that feed alone."""
        if not dataset.streams:
            return [dataset]
        target = self._runner.target(dataset)
        inputs = [*map(self._snapshot, target.dataset.inputs)]
        return [it.target.dataset for it in flows_of(target, inputs, None)]

    def _follow(self, dataset: Dataset, flows: Sequence[Dataset], *, is_named: bool) -> None:
        own, also, rest = [], [], []
        for at, flow in enumerate(flows):
            source = flow.inputs[0]
            rows = scan(self._snapshot(source))
            search = self._searches.get(source.name, Search(None, ()))
            if not is_named and (hidden := self._hidden(flow, rows, search)).height:
                raise hidden_copy(dataset.name, source.name, hidden)
            where = search.predicate(rows)
            found = self._given(flow, rows.filter(where)).collect()
            own.append(found.with_columns(pl.col(BATCH) + at * FEED_SPAN) if at else found)
            rest.append(self._given(flow, rows.remove(where)))
            if source.name in self._former:
                former = conformed(self._former[source.name].lazy(), rows.collect_schema())
                also.append(self._given(flow, former).collect())
        theirs = pl.concat(own, how="diagonal_relaxed")
        self._former[dataset.name] = given = pl.concat([theirs, *also], how="diagonal_relaxed")
        if not (write := dataset.by_key):
            return
        keys, rules = list(write.keys), Rules(dataset.name, dataset.expect)
        sequence, held = list(write.sequence_by), self._held(dataset)
        touched = given.select(keys)
        if held.height:
            held = held.cast({it: given.schema[it] for it in held.columns}, strict=False)
            touched = pl.concat([touched, held.select(keys)])
        touched = touched.drop_nulls().unique()
        others = rules.kept(pl.concat(rest, how="diagonal_relaxed"))
        others = others if touched.height else others.clear()
        left = having_keys(
            others.select(*dict.fromkeys([*keys, *sequence]), IS_DELETE), touched
        ).collect()
        shared = left.remove(IS_DELETE).select(keys)
        staying = self._staying_among(dataset, touched).collect()
        erased = rules.kept(theirs)
        if held.height:  # Only the table knows of an event that its input has lost.
            in_input = pl.concat(each.select(held.columns) for each in (erased, left))
            erased = pl.concat([erased, lacking_keys(held, in_input)], how="diagonal")
        erased = having_keys(erased, shared).drop_nulls(sequence)
        feeds = [it.inputs[0] for it in flows if not it.reads_feed]
        logs = [it for it in feeds if it.kind == "bronze" or (it.write and not it.write.has_keys)]
        if not logs or write.snapshot:
            erased = erased.clear()  # What a reset reads there is not outdated.
        elif any(it.kind != "bronze" for it in logs) and not write.sequence_by:
            # Only the table knows whether the erased event came last.
            counts = left.group_by(keys).agg(pl.len().cast(pl.Int64).alias(ROW))
            erased = lacking_keys(erased.drop(ROW), staying).join(counts, keys)
            erased = erased.with_columns(pl.lit(None, pl.Int64).alias(BATCH))
        whole = lacking_keys(lacking_keys(touched, shared), staying)
        self.keys[dataset.name] = Traced(touched, whole, erased)

    def _held(self, dataset: Dataset) -> pl.DataFrame:
        """The key and sequence of each of the table's matching rows, if it goes by a sequence."""
        if not (write := dataset.by_key) or not write.sequence_by:
            return pl.DataFrame()
        keys, sequence = list(write.keys), list(write.sequence_by)
        rows = scan(self._snapshot(dataset))
        rows = rows.filter(self._searches[dataset.name].predicate(rows))
        target = self._runner.target(dataset)
        state = StreamingState.of(target.standing.content)
        if write.keeps_history:
            rows = rows.with_columns(write.sequence_of_moment)
        elif {*sequence} & {*write.exclude} and state and state.tombstones:
            known = KeyedRows(target.log, state.write.keys, state.tombstones).scan()
            known = known.rename(table_alteration(target, state).renamed)
            rows = known.join(rows, keys, "semi")
        columns = list(dict.fromkeys([*keys, *sequence]))
        is_known = {*columns} <= {*rows.collect_schema()}
        return rows.select(columns).collect() if is_known else pl.DataFrame()

    def _hidden(self, dataset: Dataset, rows: pl.LazyFrame, search: Search) -> pl.DataFrame:
        """Its rows that derive from a copy in its input's `_event`, `_rescued` or `_key`."""
        widened, redaction = search.theirs(rows), search.redaction(rows)
        if widened is search.where and redaction is None:
            return pl.DataFrame()
        where, plain = (pl.lit(False) if it is None else it for it in (widened, search.where))
        before, after = rows.filter(where).remove(plain), rows.clear()
        if redaction:
            quoting = rows.remove(where).filter(redaction.where)
            before, after = pl.concat([before, quoting]), quoting.with_columns(**redaction.values)
        stored = self._staying(dataset)
        old, new = (self._given(dataset, each).collect() for each in (before, after))
        types = stored.collect_schema()
        columns = [name for name in old.columns if name in types and name not in REDACTED]
        data = [name for name in columns if not name.startswith("_")]
        if not data:
            return pl.DataFrame()
        gone = consolidate(new.select(columns), old.select(columns)).removed
        gone = gone.remove(pl.all_horizontal(pl.col(data).is_null()))
        gone = gone.select(pl.col(it).cast(types[it], strict=False) for it in columns)
        return having_keys(stored.select(columns), gone).collect()

    def _check_not_reshaped(self, dataset: Dataset) -> None:
        """Raise if the function keeps a column's name but changes its values, as to lower case."""
        if (where := self._searches[dataset.name].where) is None:
            return
        read = where.meta.root_names()
        keys = dataset.write.keys if dataset.write else ()
        holders = [dataset]
        holders += [quarantine_of(dataset)] * (dataset.name + QUARANTINE in self._searches)
        for source, made in self._made_of_them(dataset, list(dict.fromkeys([*keys, *read]))):
            missed = made.remove(where).remove(pl.all_horizontal(pl.col(read).is_null()))
            for holder in holders if missed.height else ():
                if (left := self._staying_among(holder, missed).head(1).collect()).height:
                    raise reshaped_copy(dataset.name, source, left)

    def _made_of_them(
        self, dataset: Dataset, columns: list[str]
    ) -> Iterator[tuple[str, pl.DataFrame]]:
        """For each input, the values that the function makes of its matching rows."""
        inputs = [scan(self._snapshot(each)) for each in dataset.inputs]
        if not {*columns} <= {*self._given(dataset, inputs[0]).collect_schema()}:
            return

        def values(first: pl.LazyFrame, *lookups: pl.LazyFrame) -> pl.LazyFrame:
            return self._given(dataset, first, lookups).select(columns).unique()

        for at, source in enumerate(dataset.inputs):
            where = self._searches[source.name].where if source.name in self._searches else None
            if where is None or inputs[at].filter(where).head(1).collect().is_empty():
                continue
            if at == 0:
                yield source.name, values(inputs[0].filter(where), *inputs[1:]).collect()
            else:
                without = values(*inputs[:at], inputs[at].remove(where), *inputs[at + 1 :])
                made = values(*inputs).join(without, columns, "anti", nulls_equal=True)
                yield source.name, made.collect()

    def _given(
        self, dataset: Dataset, rows: pl.LazyFrame, lookups: Sequence[pl.LazyFrame] = ()
    ) -> pl.LazyFrame:
        """The function's rows, with the rules' flags and their arrival."""
        assert dataset.function is not None
        first, *others = map(self._snapshot, dataset.inputs)
        schema = first.metadata.schema
        if dataset.reads_feed:
            schema = new_rows.feed_schema(first)
            as_inserts = {CHANGE_TYPE: pl.lit(INSERT), COMMIT_VERSION: pl.lit(0, pl.Int64)}
            rows = conformed(rows.with_columns(**as_inserts), schema)
        function = read_function(dataset.function, schema, lookups or [*map(scan, others)])
        added = added_columns(self._runner.target(dataset), function.schema)
        write, is_bronze = dataset.by_key, dataset.inputs[0].kind == "bronze"
        if write and is_bronze and not dataset.reads_feed:
            rules, stored = Rules(dataset.name, dataset.expect), new_rows.as_stored(rows, schema)
            events = EventFunction(rules, write, function, stored).flagged()
            return events.drop(LEFT_OUT, NEEDS_VALUE, strict=False)
        if write:
            rows = without_placeholders(rows, only=ColumnUse(function, schema).computed_with)
        unknown = pl.lit(None, pl.Int64)
        given = function.plain(rows).with_columns(unknown.alias(BATCH), unknown.alias(ROW))
        return given.with_columns(added)

    def _staying(self, dataset: Dataset) -> pl.LazyFrame:
        rows = scan(self._snapshot(dataset))
        return rows.remove(self._searches[dataset.name].predicate(rows))

    def _staying_among(self, dataset: Dataset, values: pl.DataFrame) -> pl.LazyFrame:
        """Those of `values` that are in rows which the erasure leaves in the table."""
        casts = (pl.col(name).cast(it, strict=False) for name, it in values.schema.items())
        return having_keys(self._staying(dataset).select(casts), values)

    def _snapshot(self, dataset: Dataset) -> Snapshot:
        snapshot = self._runner.snapshot(dataset)
        assert snapshot is not None
        return snapshot
