"""A function of several feeds, as a function of some of them: it gets no rows of the others."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import MissingStateError, standing
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.query import Query, call, idle_feed, read_query, read_with_lookups
from lakehouse_assets.ivm.streaming.feeds import check_separable
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.streaming.inputs.new_rows import input_schemas
from lakehouse_assets.state.inputs import Cursor

Find = Callable[[Dataset], Snapshot | None]


@dataclass(frozen=True, eq=False)
class Narrowed:
    """The function of `whole`. It takes the inputs at the places `given`, in that order."""

    whole: Dataset
    given: Sequence[int]
    idle: Mapping[int, pl.Schema]
    """The columns of the other feeds, by place."""

    def __call__(self, *frames: pl.LazyFrame) -> Any:
        return self.whole(*self.in_place(frames, idle_feed))

    def in_place(self, own: Sequence[Any], of_idle: Callable[[pl.Schema], Any]) -> list[Any]:
        placed = dict(zip(self.given, own, strict=True))
        placed |= {place: of_idle(schema) for place, schema in self.idle.items()}
        return [placed[place] for place in sorted(placed)]


def declared(dataset: Dataset) -> Dataset:
    """The dataset as the user wrote it."""
    return dataset.function.whole if isinstance(dataset.function, Narrowed) else dataset


def query_of(dataset: Dataset, schemas: Sequence[pl.Schema]) -> Query:
    """The reading of the user's own function, which is the same for each of its feeds."""
    function = dataset.function
    if isinstance(function, Narrowed):
        schemas = function.in_place(schemas, pl.Schema)
        function = function.whole.function
    assert function is not None
    return read_query(function, schemas)


def narrowed(dataset: Dataset, feeds: Sequence[int], idle: Mapping[int, pl.Schema]) -> Dataset:
    """The dataset with the feeds at these places and then its lookups. The rest are `idle`."""
    places = [*feeds, *(at for at in range(len(dataset.inputs)) if at not in dataset.feed_places)]
    function = dataset.function
    if not isinstance(function, Narrowed):
        function = Narrowed(dataset, range(len(dataset.inputs)), {})
    outer = function.given
    all_idle = {**function.idle, **{outer[at]: schema for at, schema in idle.items()}}
    as_changes = [dataset.feed_places[at] for at in feeds]
    return replace(
        dataset,
        inputs=tuple(dataset.inputs[at] for at in places),
        function=Narrowed(function.whole, [outer[at] for at in places], all_idle),
        reads_feed=as_changes[0],
        streams=dict(enumerate(as_changes[1:], 1)),
    )


def arranged(dataset: Dataset, table: Snapshot | None, find: Find) -> Dataset:
    """The dataset with its feeds before its lookups, and without the feeds that have no table yet.

    Those are left out only if the function works on the columns that they are likely to have.
    """
    whole = narrowed(dataset, [*dataset.feed_places], {})
    found = [*map(find, whole.inputs)]
    missing = [at for at, it in enumerate(found) if it is None]
    present = [at for at in whole.feed_places if at not in missing]

    def can_be_idle(at: int) -> bool:
        feed = whole.inputs[at]
        read: Sequence[Cursor] = ()
        with suppress(MissingStateError):
            read = standing(table).content.cursors
        is_new = all(it.name != feed.name for it in read)
        return at in whole.feed_places and feed.kind != "external" and is_new

    if not (missing and present and all(map(can_be_idle, missing))):
        return whole
    like = found[present[0]]
    assert like is not None
    schemas = input_schemas(whole, [it or like for it in found])
    for at in missing:
        if (source := whole.inputs[at].source) and source.schema:
            stated = stored_schema(whole.inputs[at].name, source.schema)
            added = {k: v for k, v in schemas[at].items() if k.startswith("_")}
            schemas[at] = pl.Schema({**stated, **added})
    assert whole.function is not None
    try:
        call(whole.function, [pl.LazyFrame(schema=it) for it in schemas]).collect_schema()
    except Exception:  # It waits for the feed's real columns.
        return whole
    return narrowed(whole, present, {at: schemas[at] for at in missing})


def with_only(dataset: Dataset, feed: Dataset, find: Find) -> Dataset:
    """The dataset as if it had that feed alone."""
    whole = arranged(dataset, None, find)
    inputs = [it for it in map(find, whole.inputs) if it]
    if len(inputs) < len(whole.inputs) or feed not in whole.feeds:
        raise Unprovable("an input has no table yet")
    own, schemas = whole.feeds.index(feed), input_schemas(whole, inputs)
    return narrowed(whole, [own], {at: schemas[at] for at in whole.feed_places if at != own})


def beside(dataset: Dataset, schemas: Mapping[str, pl.Schema]) -> Callable[..., Any]:
    """The dataset's function, where the idle feeds of these names have other columns."""
    function = dataset.function
    assert function is not None
    if not isinstance(function, Narrowed):
        return function
    inputs = function.whole.inputs
    idle = {at: schemas.get(inputs[at].name, it) for at, it in function.idle.items()}
    return replace(function, idle=idle)


def check_feeds(dataset: Dataset, inputs: Sequence[Snapshot]) -> None:
    """Refuse a function whose rows would depend on which rows of its feeds came together."""
    function, count = dataset.function, len(dataset.feeds)
    if not isinstance(function, Narrowed):
        return
    schemas = dict(zip(function.given, input_schemas(dataset, inputs)[:count], strict=False))
    schemas |= function.idle
    every = Narrowed(function.whole, [*schemas, *function.given[count:]], {})
    names = {number: function.whole.inputs[at].name for number, at in enumerate(schemas)}
    try:
        root = read_with_lookups(every, [*schemas.values()], [*map(scan, inputs[count:])])
        check_separable(root, names)
    except Unprovable as obstacle:
        raise DeclarationError(
            f"{dataset.name}: the function gets only the new rows of {', '.join(names.values())}, "
            f"so it must treat each row on its own, and may only pl.concat them, but {obstacle}. "
            "Pass an input without lh.stream to make it a lookup, or leave out write= and "
            "lh.stream to make a view."
        ) from None
