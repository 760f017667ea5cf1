"""A distributed frame, and the shuffles that move its rows between tasks."""

import uuid
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import polars as pl

Received = Mapping[str, pl.DataFrame]
"""What the exchanges brought a task, by their names. One that brought nothing is absent."""


@dataclass(frozen=True, eq=False)
class Exchange:
    source: "DistributedFrame"
    hashed: pl.Expr | None
    """It picks a row's task. With None, each task gets every row."""
    targets: range
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True, eq=False)
class DistributedFrame:
    """A frame split among tasks. `rows` is sent to executors, so it must not capture a spread."""

    schema: pl.Schema
    tasks: int
    size: float
    """An estimate, in bytes of Parquet."""
    rows: Callable[[int, Received], pl.LazyFrame]
    """The rows of the task with this number."""
    exchanges: tuple[Exchange, ...] = ()

    def map(self, change: Callable[[pl.LazyFrame], pl.LazyFrame]) -> "DistributedFrame":
        return combined([self], change)

    def shuffled(self, hashed: pl.Expr | None, tasks: int) -> "DistributedFrame":
        """Rows with equal hashes meet in one task. With no hash, every task has all the rows."""
        if self.tasks == tasks == 1:
            return self
        exchange = Exchange(self, hashed, range(tasks))
        name, schema = exchange.name, self.schema

        def rows(_: int, received: Received) -> pl.LazyFrame:
            return received[name].lazy() if name in received else pl.LazyFrame(schema=schema)

        return DistributedFrame(schema, tasks, self.size, rows, (exchange,))

    def repeated(self, tasks: int) -> "DistributedFrame":
        """The frame computed whole in each of `tasks` tasks. It must have no exchange."""
        assert not self.exchanges
        own, count = self.rows, self.tasks
        return replace(
            self, tasks=tasks, rows=lambda *_: pl.concat([own(n, {}) for n in range(count)])
        )


def constant(frame: pl.LazyFrame) -> DistributedFrame:
    return DistributedFrame(frame.collect_schema(), 1, 0, lambda *_: frame)


def combined(
    spreads: Sequence[DistributedFrame], combine: Callable[..., pl.LazyFrame]
) -> DistributedFrame:
    """Combine frames that have equally many tasks, task by task."""
    (tasks,), parts = {each.tasks for each in spreads}, [each.rows for each in spreads]
    return DistributedFrame(
        combine(*(pl.LazyFrame(schema=each.schema) for each in spreads)).collect_schema(),
        tasks,
        sum(each.size for each in spreads),
        lambda number, received: combine(*(rows(number, received) for rows in parts)),
        tuple(exchange for each in spreads for exchange in each.exchanges),
    )


def chained(spreads: Sequence[DistributedFrame]) -> DistributedFrame:
    """The union of frames with the same columns: the tasks of one after those of the other."""
    *starts, tasks = accumulate((each.tasks for each in spreads), initial=0)
    parts = [each.rows for each in spreads]

    def rows(number: int, received: Received) -> pl.LazyFrame:
        index = bisect_right(starts, number) - 1
        return parts[index](number - starts[index], received)

    exchanges = tuple(
        replace(it, targets=range(start + it.targets.start, start + it.targets.stop))
        for start, each in zip(starts, spreads, strict=True)
        for it in each.exchanges
    )
    return DistributedFrame(
        spreads[0].schema, tasks, sum(each.size for each in spreads), rows, exchanges
    )
