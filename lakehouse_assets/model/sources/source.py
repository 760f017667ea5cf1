"""`Source`: all that the rest of the package asks of a bronze table's source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from types import MappingProxyType
from typing import Any, ClassVar

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.sources.schema import (
    CONVENTIONS,
    NOTHING_RESCUED,
    DateOrder,
    DecimalMark,
    EpochUnit,
    checked_schema,
    with_twins,
)

GIVE_UP: ContextVar[Event | None] = ContextVar("give_up", default=None)
"""Once its event is set, a source that `may_hang` stops waiting, and a refresh stops writing."""

Originals = Mapping[str, Callable[..., Iterator[pl.DataFrame]]]
"""By name, a reader of each thing that a source holds. It takes the known columns and `twins`."""


class Source(ABC):
    """The base of a frozen dataclass, which declares as fields the options below that it offers.

    Most sources derive from `refresh.bronze.batch_source.BatchSource`, which has a `step`.
    """

    format: str | None = None
    schema: Mapping[str, Any] | None = None
    separator: str | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    epoch_unit: EpochUnit | None = None
    _twins: tuple[str, ...] = ()

    noun: ClassVar[str] = "rows of"
    """Dagster describes the table as `The <noun> <address>, as received.`"""
    may_hang: ClassVar[bool] = False
    """It asks a server, so it is probed in a thread, and raises `UnreachableError` on silence."""
    is_blind: ClassVar[bool] = False
    """Nothing shows beforehand whether its load will hang, so it goes last, or runs apart."""
    look_seconds: ClassVar[float | None] = None
    """A watch asks its server this often. With None, less and less often while nothing is new."""
    reset_advice: ClassVar[str] = ""
    """What to do instead of a reset, which a bronze table refuses."""
    types_values_alone: ClassVar[bool] = True
    """Otherwise the rest of a delivery settles how an ambiguous number or date is read."""
    has_ordered_keys: ClassVar[bool] = False
    """The change events of one key arrive in the order in which they were sent."""
    has_delivery_log: ClassVar[bool] = False
    """Its deliveries have names and times, and so can be snapshots or arrive late."""
    is_searchable: ClassVar[bool] = False
    """An erasure can search its `originals`. Otherwise it warns that they may hold the data."""

    def __post_init__(self) -> None:
        self._check_typing()

    @property
    @abstractmethod
    def address(self) -> tuple[str, str]:
        """A label and a value with no secret in it, for Dagster: `("topic", "orders")`."""

    @abstractmethod
    def step(self, target: Any, landing: str, options: Mapping[str, str] | None) -> Any:
        """Make the `BronzeStep` that loads what is new into a `Target`. Both lie above `model`.

        `landing` is the landing folder, and `options` are the storage options.
        """

    def glance(self, target: Any, landing: str, options: Mapping[str, str] | None) -> str | None:
        """A sensor's cheap look: a token for news, "" for none, or None if it takes a `step`.

        It may overlook news for a bounded time. No refresh relies on it.
        """
        return None

    def signature(self, landing: str) -> int | None:
        """A number that changes when there may be news, found with no request. None if it has none.

        A watch asks for it many times a second.
        """
        return None

    @property
    def asset_kind(self) -> str | None:
        """The kind of its Dagster asset, which picks the icon."""
        return None

    @property
    def checks(self) -> Mapping[str, str]:
        """The description of each check of a load, by name."""
        return {NOTHING_RESCUED: "Every value of the latest load fits its declared type."}

    def originals(self, landing: str, options: Mapping[str, str] | None) -> Originals:
        return {}

    def _check_typing(self, taken: tuple[str, ...] = ()) -> None:
        """Check the conventions, and freeze `schema`. `taken` are the source's own columns."""
        for option, choices in CONVENTIONS.items():
            self._check_choice(option, (None, *choices))
        if self.schema is not None:
            schema, twins = with_twins(self.schema)
            object.__setattr__(self, "schema", MappingProxyType(checked_schema(schema, taken)))
            if twins:
                object.__setattr__(self, "_twins", twins)

    def _check_format(
        self, formats: Sequence[str | None], formats_of_option: Mapping[str, Sequence[str]]
    ) -> None:
        self._check_choice("format", formats)
        for option, fitting in formats_of_option.items():
            if getattr(self, option) is not None and self.format not in (None, *fitting):
                raise DeclarationError(f"{option} does not apply to {self.format}. Leave it out.")

    def _check_choice(self, option: str, choices: Sequence[str | None]) -> None:
        if getattr(self, option) not in choices:
            raise self._wrong(option, "one of " + ", ".join(f'"{it}"' for it in choices if it))

    def _check_flag(self, option: str) -> None:
        if not isinstance(getattr(self, option), bool):
            raise self._wrong(option, "True or False")

    @contextmanager
    def _named(self) -> Iterator[None]:
        """Name the source in a `DeclarationError`."""
        try:
            yield
        except DeclarationError as error:
            call = f'lh.{type(self).__name__}("{self.address[1]}")'
            raise DeclarationError(f"{call}: {error}") from None

    def _wrong(self, option: str, wanted: str) -> DeclarationError:
        return DeclarationError(f"{option} is {getattr(self, option)!r}. Give {wanted}.")


def declared_twins(source: Source) -> tuple[str, ...]:
    """Give the columns of the names that `schema` repeats in another case."""
    return source._twins
