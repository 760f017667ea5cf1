"""A declared table."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal, Protocol, get_args

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.expectations import Expectation, TableRule
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.model.writes import ByKey, Write

Layer = Literal["bronze", "silver", "gold", "external", "sink"]
Kind = Literal["bronze", "view", "streaming", "external", "sink"]
Strategy = Literal["auto", "incremental", "strict", "rebuild"]
Engine = Literal["polars", "spark"]

QUARANTINE = "_quarantine"


class RetentionPolicy(Protocol):
    def properties(self, table: str, layer: str | None = None) -> Mapping[str, str]:
        """The Delta properties that say how long `table` keeps its history."""


class SqlText(ABC):
    """A dataset's function that is written in SQL."""

    text: str
    replaces: str | None = None
    """For a materialized view, the stored definition that this one may take the place of."""

    @property
    @abstractmethod
    def logic(self) -> object:
        """Plain values that say what it computes, whatever its comments and spacing."""


@dataclass(frozen=True, repr=False)
class Sink:
    function: Callable[[Any, int], object]
    batch_size: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """A table and how it is made. Get one from `bronze`, `silver`, `gold` or `external`."""

    name: str
    layer: Layer
    inputs: tuple[Dataset, ...] = ()
    linked: tuple[Dataset, ...] = ()
    """The models that a table upstream reads as `lh.external`, since it was declared first."""
    function: Callable[..., Any] | None = None
    reads_feed: bool = False
    """The function gets its first input's change feed."""
    streams: Mapping[int, bool] = field(default_factory=dict)
    """The places of the later inputs that are feeds, and whether it gets each one's change feed."""
    source: Source | None = None
    sink: Sink | None = None
    keep: timedelta | None = None
    """How long a bronze table keeps the rows that its consumers have taken. None is for ever."""
    uri: str | None = None
    write: Write | None = None
    expect: tuple[Expectation, ...] = ()
    table_rules: tuple[TableRule[Dataset], ...] = ()
    """The rules across rows, which leave the rows as they are."""
    keys: tuple[str, ...] = ()
    partition_by: tuple[str, ...] = ()
    cluster_by: tuple[str, ...] = ()
    deletion_vectors: bool = False
    properties: Mapping[str, str] = field(default_factory=dict)
    strategy: Strategy = "auto"
    version: str | None = None
    iceberg: bool = False
    engine: Engine = "polars"
    owners: tuple[str, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    freshness: Any = None
    descriptions: Mapping[str, str] = field(default_factory=dict)
    group_name: str | None = None
    deps: tuple[Any, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    kinds: frozenset[str] | None = None
    automation_condition: Any = None
    retry_policy: Any = None
    pool: str | None = None
    op_tags: Mapping[str, Any] = field(default_factory=dict)
    declared_at: tuple[str, int] | None = None
    """The file and line of the declaration."""

    def __post_init__(self) -> None:
        for read in (it for it in self.upstream if it.sink):
            raise DeclarationError(
                f"{self.name}: {read.name} is a sink, and has no rows. Read its input, "
                f"{read.inputs[0].name}."
            )

    @property
    def kind(self) -> Kind:
        if self.layer != "silver" and self.layer != "gold":
            return self.layer
        return "view" if self.write is None else "streaming"

    @property
    def feed_places(self) -> Mapping[int, bool]:
        """As `streams`, with a streaming table's first input."""
        return {0: self.reads_feed, **self.streams} if self.write else {}

    @property
    def feeds(self) -> tuple[Dataset, ...]:
        """The inputs of which a streaming table gets the new rows."""
        return tuple(self.inputs[at] for at in self.feed_places)

    @property
    def lookups(self) -> tuple[Dataset, ...]:
        """A streaming table's other inputs."""
        feeds = self.feed_places
        return tuple(it for at, it in enumerate(self.inputs) if feeds and at not in feeds)

    @property
    def by_key(self) -> ByKey | None:
        """Its write mode, if that takes the rows as change events."""
        return self.write.by_key if self.write else None

    @property
    def referenced(self) -> tuple[Dataset, ...]:
        """The other tables that its rules read."""
        parents = {it.parent.name: it.parent for it in self.table_rules if it.parent}
        return tuple(
            it for it in parents.values() if it.uri or it.name.lower() != self.name.lower()
        )

    @property
    def upstream(self) -> tuple[Dataset, ...]:
        """The tables that are refreshed before it."""
        return (*self.inputs, *self.referenced)

    def reading(self, declared: Mapping[str, Dataset]) -> Dataset:
        """Itself, with these in place of the tables of their names that it reads."""
        rules = (
            replace(it, parent=declared.get(it.parent.name, it.parent)) if it.parent else it
            for it in self.table_rules
        )
        inputs = tuple(declared.get(it.name, it) for it in self.inputs)
        return replace(self, inputs=inputs, table_rules=tuple(rules))

    @property
    def quarantine(self) -> str | None:
        """The name of the table that holds the rows which its rules quarantine."""
        sets_aside = any(rule.action == "quarantine" for rule in self.expect)
        return self.name + QUARANTINE if sets_aside else None

    @property
    def description(self) -> str | None:
        function = self.sink.function if self.sink else self.function
        return inspect.getdoc(function) if function else None

    def __call__(self, *frames: Any, **named: Any) -> Any:
        """Call the plain function."""
        if self.sink:
            return self.sink.function(*frames, **named)
        if self.function is None:
            raise DeclarationError(f"{self.name}: {self.layer} tables have no function to call.")
        return self.function(*frames, **named)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}>"


@dataclass(frozen=True)
class ChangeFeed:
    dataset: Dataset


@dataclass(frozen=True)
class Stream:
    feed: Dataset | ChangeFeed


def check_strategy(strategy: str) -> None:
    if strategy not in get_args(Strategy):
        raise DeclarationError(
            f'strategy is {strategy!r}. Use "auto", "incremental", "strict" or "rebuild".'
        )
