"""Checks a parsed plan and its change rules against plain Polars, on samples of the inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise

import polars as pl

from lakehouse_assets.ivm.algebra.evaluation import Scan, broken_premise, each_operator
from lakehouse_assets.ivm.algebra.multisets import collect_small, consolidate
from lakehouse_assets.ivm.algebra.nodes import Join, Keyed, Node
from lakehouse_assets.ivm.algebra.rounding import beyond_rounding
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.arrangements.store import Arrangements
from lakehouse_assets.ivm.change_rules.propagation import Propagation, propagate
from lakehouse_assets.ivm.self_check.in_memory import CountingValues, InMemoryTables, apply_change
from lakehouse_assets.ivm.self_check.originals import OutOfOrderError, run_originals
from lakehouse_assets.ivm.self_check.samples import Variation, Version, draw_versions, real_rows

Plain = Callable[[Sequence[pl.LazyFrame]], pl.LazyFrame]
"""The user's function, run by Polars alone."""
_Rows = dict[Node, pl.LazyFrame]

_FAILURES = (Exception, pl.exceptions.PanicException)
_MOST_JOINED_ROWS = 5000
_SAMPLES_WITH_FLOATS = 3


class _UnfitSampleError(Exception):
    """The sample is unusable: the function itself fails on it, or a join grows too large."""


class _MisreadError(Exception):
    def __init__(self, node: Node, how: str, *, is_crash: bool = False) -> None:
        super().__init__(f"we misread its {node.label}, which on a sample of its inputs {how}")
        self.is_crash = is_crash


def self_check_failure(
    plan: ViewPlan, plain: Plain, inputs: Sequence[pl.LazyFrame], *, calls_python: bool = True
) -> str | None:
    """The reason for a rebuild, if our results differ from Polars' on a sample of `inputs`."""
    real = real_rows(plan, inputs, may_search=not calls_python)
    trial, fault = _Trial(plan, plain, calls_python), None
    # Rounding can tip a comparison of floats either way, but not in one sample after another.
    seeds = range(_SAMPLES_WITH_FLOATS if _combines_floats(plan) else 1)
    for variation in Variation:
        with suppress(_UnfitSampleError):
            for seed in seeds:
                try:
                    trial.run(draw_versions(plan, real, variation, seed))
                    return None
                except _MisreadError as found:
                    fault = found
            # A crash may come of a made-up row that Polars' optimizer kept from some expression.
            if fault and not fault.is_crash:
                break
    return str(fault) if fault else None


class _Trial:
    def __init__(self, plan: ViewPlan, plain: Plain, calls_python: bool) -> None:
        self._plan, self._plain, self._calls_python = plan, plain, calls_python

    def run(self, versions: Sequence[Version]) -> None:
        """Build the view from the inputs' first version, and refresh it for each later one."""
        plan = self._plan
        states: dict[Keyed, pl.DataFrame] = {}
        frames = self._built(versions[0], states)
        rows = self._checked(versions[0], frames)
        counts = CountingValues()
        for number, (before, now) in enumerate(pairwise(versions), 1):
            # The last change but one builds the value counts, and the last goes by them.
            store = counts if number >= len(versions) - 2 else Arrangements()
            tables, expected = InMemoryTables(before, now, states, store), self._expected(now)
            with suppress(*_FAILURES):
                outcome = propagate(plan, tables)
                rows, states = apply_change(rows, outcome.result), tables.states_after(outcome)
                if expected is not None and _same(rows, expected):
                    continue
                if _same(rows, self._checked(now, self._built(now, {}))):
                    continue
            tables.arrangements = Arrangements()
            raise self._wrong_change(tables, before, now)

    def _built(self, inputs: Version, states: dict[Keyed, pl.DataFrame]) -> _Rows:
        plan, frames = self._plan, {}
        operators = each_operator(plan, _scan(inputs), states)
        for node in plan.nodes:
            with self._running(node, inputs):
                frames[node] = next(operators)[1]
                is_large = isinstance(node, Join) and _count(frames[node]) > _MOST_JOINED_ROWS
            if is_large:
                raise _UnfitSampleError
        with self._running(plan.root, inputs):
            is_unfit = broken_premise(plan, _scan(inputs))
        if is_unfit:
            raise _UnfitSampleError
        return frames

    def _checked(self, inputs: Version, frames: _Rows) -> pl.DataFrame:
        """Collect our rows of the view, and raise if they differ from Polars' in more than ties."""
        plan, expected = self._plan, self._expected(inputs)
        with self._running(plan.root, inputs):
            rows = _collected(frames[plan.root])
        if expected is not None and _same(rows, expected):
            return rows
        if any(node.divides for node in plan.nodes):
            # Polars' engines round some divisions differently, and either is right.
            with suppress(*_FAILURES):
                streamed = self._plain([it.lazy() for it in inputs]).collect(engine="streaming")
                if _same(rows, streamed):
                    return rows
        how = "gives other rows than in Polars"
        try:
            originals = run_originals(plan, inputs)
        except OutOfOrderError as error:
            raise _MisreadError(error.node, "gives rows in another order than in Polars") from None
        except _FAILURES:
            raise _UnfitSampleError if expected is None else _MisreadError(plan.root, how) from None
        if self._calls_python and not _same(
            originals[plan.root], run_originals(plan, inputs)[plan.root]
        ):
            raise _UnfitSampleError  # A UDF that is not deterministic.
        if not _same(rows, originals[plan.root]):
            known = (node for node in plan.nodes if node in originals)
            wrong = (it for it in known if not _same(_collected(frames[it]), originals[it]))
            raise _MisreadError(next(wrong, plan.root), how)
        if plan.breaks_ties or any(node.sorts_by for node in plan.nodes):
            return rows
        raise _UnfitSampleError if expected is None else _MisreadError(plan.root, how)

    def _wrong_change(self, tables: InMemoryTables, before: Version, now: Version) -> _MisreadError:
        """Find the first operator whose change does not turn its old rows into its new ones."""
        plan, old, new = self._plan, self._built(before, {}), self._built(now, {})
        self._checked(now, new)
        flow, how = Propagation(plan, tables), "follows a change to other rows than Polars computes"
        for node in plan.nodes:
            if plan.in_table and node is plan.in_table[0]:
                break
            with self._running(node, now):
                change = flow.change(node)
            followed = pl.concat([_collected(old[node]), change.added])
            if not _same(followed, pl.concat([_collected(new[node]), change.removed])):
                break
        return _MisreadError(node, how)

    def _expected(self, inputs: Version) -> pl.DataFrame | None:
        with suppress(*_FAILURES):
            return _collected(self._plain([rows.lazy() for rows in inputs]))
        return None

    @contextmanager
    def _running(self, node: Node, inputs: Version) -> Iterator[None]:
        try:
            yield
        except _FAILURES:
            if self._expected(inputs) is None:
                raise _UnfitSampleError from None
            raise _MisreadError(node, "fails where Polars does not", is_crash=True) from None


def _combines_floats(plan: ViewPlan) -> bool:
    keyed = (node for node in plan.nodes if isinstance(node, Keyed))
    return plan.settles_floats or any(
        "Float" in f"{it.schema}{it.inputs[0].schema}" for it in keyed
    )


def _same(ours: pl.DataFrame, theirs: pl.DataFrame) -> bool:
    """Whether the frames are equal as multisets, in our columns and up to rounding."""
    theirs = theirs.select(name for name in ours.columns if name in theirs.columns)
    if ours.height != theirs.height or ours.width != theirs.width:
        return False
    return beyond_rounding(consolidate(ours, theirs.cast(ours.schema, strict=False))).is_empty


def _scan(inputs: Version) -> Scan:
    return lambda number, columns: inputs[number][list(columns)].lazy()


def _count(rows: pl.LazyFrame) -> int:
    return int(_collected(rows.select(pl.len())).item())


def _collected(rows: pl.LazyFrame) -> pl.DataFrame:
    return collect_small(rows)[0]
