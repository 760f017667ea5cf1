"""Compiling distributed frames into stages that exchange Arrow blocks. It needs no Spark."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cloudpickle
import polars as pl

from lakehouse_assets.delta.failures import summary
from lakehouse_assets.errors import ClusterError, DataError, LakehouseError, StorageError
from lakehouse_assets.spark.distributed_frame import DistributedFrame, Received

MODULES_ADVICE = "Install what it imports on every node, or name that in spark.submit.pyFiles."

_HASH, _TARGET = "__lh_hash", "__lh_target"
_BYTES_AT_ONCE = 64 << 20


@dataclass(frozen=True)
class Stage:
    """`work` is a pickled function of a task's number and its messages.

    That of an input gives pairs of a task's number in this stage and a message for it.
    """

    tasks: int
    work: bytes
    inputs: Sequence["Stage"]


@dataclass
class Outcome:
    """A task's result, or the error of it or of a task before it."""

    value: Any = None
    error: LakehouseError | None = None
    """An error of the function or the data. It is returned, since a retry would repeat it."""
    digests: set[tuple[str, int]] = field(default_factory=set)
    """For each exchange, a digest of its rows as its senders reported them to these tasks."""


@dataclass(frozen=True)
class _Block:
    exchange: str
    place: tuple[int, int]
    content: bytes


@dataclass(frozen=True)
class _Receipt:
    """A sender's message to each of its targets, with a digest of all that it sent."""

    exchange: str
    outcome: Outcome


def final_stage(spreads: Sequence[DistributedFrame], work: Callable[..., Any]) -> Stage:
    """The stage whose tasks each call `work` on their rows and return an `Outcome`."""
    return _stage(spreads, partial(_finish, [each.rows for each in spreads], work))


def agree(outcomes: Iterable[Outcome]) -> bool:
    """False if a retried task sent different rows, and rows of both attempts were used."""
    digests = {digest for outcome in outcomes for digest in outcome.digests}
    return len(digests) == len(dict(digests))


def _stage(spreads: Sequence[DistributedFrame], work: Callable[..., Any]) -> Stage:
    (tasks,) = {each.tasks for each in spreads}
    inputs = [
        _stage([it.source], partial(_send, it.source.rows, it.name, it.hashed, it.targets))
        for each in spreads
        for it in each.exchanges
    ]
    return Stage(tasks, cloudpickle.dumps(work), inputs)


def _finish(
    parts: Sequence[Callable[[int, Received], pl.LazyFrame]],
    work: Callable[..., Any],
    number: int,
    messages: Iterable[_Block | _Receipt],
) -> Iterator[Outcome]:
    received, outcome = _receive(messages)
    try:
        if outcome.error is None:
            outcome.value = work(*(rows(number, received) for rows in parts))
    except (Exception, pl.exceptions.PanicException) as error:
        outcome.error = _permanent_error(error)
    yield outcome


def _send(
    rows: Callable[[int, Received], pl.LazyFrame],
    exchange: str,
    hashed: pl.Expr | None,
    targets: range,
    number: int,
    messages: Iterable[_Block | _Receipt],
) -> Iterator[tuple[int, _Block | _Receipt]]:
    received, outcome = _receive(messages)
    outcome.value = 0
    try:
        for turn, batch in enumerate(() if outcome.error else _batches(rows(number, received))):
            batch = batch.with_columns((pl.lit(0) if hashed is None else hashed).alias(_HASH))
            outcome.value += _digest(batch)
            for chosen, part in _addressed(batch, targets, to_all=hashed is None):
                content = io.BytesIO()
                part.write_ipc_stream(content, compression="lz4")
                block = _Block(exchange, (number, turn), content.getvalue())
                yield from ((target, block) for target in chosen)
    except (Exception, pl.exceptions.PanicException) as error:
        outcome.error = _permanent_error(error)
    yield from ((target, _Receipt(exchange, outcome)) for target in targets)


def _receive(messages: Iterable[_Block | _Receipt]) -> tuple[Received, Outcome]:
    blocks, outcome = [], Outcome()
    sums: dict[str, int] = defaultdict(int)
    for message in messages:
        if isinstance(message, _Block):
            blocks.append(message)
        else:
            sums[message.exchange] += message.outcome.value
            outcome.digests |= message.outcome.digests
            outcome.error = outcome.error or message.outcome.error
    outcome.digests |= {(exchange, total % 2**64) for exchange, total in sums.items()}
    # In the senders' order, whatever order they came in.
    blocks.sort(key=lambda block: block.place, reverse=True)
    frames = defaultdict(list)
    while blocks:
        block = blocks.pop()
        frames[block.exchange].append(pl.read_ipc_stream(block.content))
    return {exchange: pl.concat(parts) for exchange, parts in frames.items()}, outcome


def _batches(rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """The rows in large batches, since each is cut into a block for every target."""
    waiting, size = [], 0.0
    for batch in rows.collect_batches():
        waiting.append(batch)
        size += batch.estimated_size()
        if size >= _BYTES_AT_ONCE:
            yield pl.concat(waiting)
            waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting)


def _addressed(
    rows: pl.DataFrame, targets: range, *, to_all: bool
) -> Iterator[tuple[Sequence[int], pl.DataFrame]]:
    if to_all:
        yield targets, rows.drop(_HASH)
        return
    rows = rows.with_columns((pl.col(_HASH) % len(targets)).alias(_TARGET)).drop(_HASH)
    for (index,), part in rows.partition_by(_TARGET, as_dict=True, include_key=False).items():
        yield [targets[index]], part


def _digest(rows: pl.DataFrame) -> int:
    """A hash of the rows without their floats, whose last digit may differ between attempts."""
    exact = pl.selectors.by_dtype(pl.String, pl.Binary, pl.Boolean)
    exact |= pl.selectors.integer() | pl.selectors.decimal() | pl.selectors.temporal()
    return int(rows.select(exact).hash_rows().sum())


def _permanent_error(error: BaseException) -> LakehouseError:
    """The error to report for a task. One that Spark should retry is raised instead."""
    if isinstance(error, OSError | MemoryError | StorageError):
        raise error
    if isinstance(error, ImportError):  # Polars loads a UDF only when it runs it.
        cause = summary(error)
        return ClusterError(f"an executor cannot load the function ({cause}). {MODULES_ADVICE}")
    return error if isinstance(error, LakehouseError) else DataError(summary(error))
