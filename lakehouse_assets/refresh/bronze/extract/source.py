"""`lh.Extract`."""

import inspect
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.sources.rounds import round_at
from lakehouse_assets.model.sources.schema import DateOrder, DecimalMark, EpochUnit
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.refresh.bronze.extract.pages import Function
from lakehouse_assets.refresh.bronze.extract.step import ExtractStep
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.storage import clock


@dataclass(frozen=True, eq=False)
class Extract(Source):
    """What `function(cursor)` yields: pairs of rows and the cursor after them, committed together.

    Rows are a frame or a list of dicts. A cursor is any JSON value, and None at first. `schema`
    types some columns, as for `Files`. Sensors and watches call the function every `every_seconds`,
    and a refresh stops taking from it after `max_seconds`.
    """

    function: Function = field(repr=False)  # A partial's repr shows its arguments.
    _: KW_ONLY
    schema: Mapping[str, Any] | None = None
    every_seconds: float = 60
    max_seconds: float = 300
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    epoch_unit: EpochUnit | None = None

    noun = "rows of the function"
    asset_kind = "python"
    may_hang = is_blind = True

    def __post_init__(self) -> None:
        if not _takes_a_cursor(self.function):
            raise DeclarationError(
                "lh.Extract takes a function of one argument, the cursor, that yields (rows, "
                "cursor) and is not async. Pass the function itself, without calling it."
            )
        with self._named():
            self._check_typing()
            for option in ("every_seconds", "max_seconds"):
                value = getattr(self, option)
                if type(value) not in (int, float) or not value > 0:
                    raise self._wrong(option, "a number of seconds above 0")

    @property
    def address(self) -> tuple[str, str]:
        function = getattr(self.function, "func", self.function)
        return "function", getattr(function, "__name__", type(function).__name__)

    @property
    def look_seconds(self) -> float:  # type: ignore[override]
        return self.every_seconds

    def glance(self, target: Target, landing: str, options: Mapping[str, str] | None) -> str:
        """Only a call could tell what is new, and a call may take it off a queue."""
        return round_at(clock.now_ms(), self.every_seconds)

    def step(self, target: Target, landing: str, options: Mapping[str, str] | None) -> ExtractStep:
        return ExtractStep(target, self, self.function, self.max_seconds)


def has_only_cursor(dataset: Dataset, table: Snapshot) -> bool:
    """Whether the table was made to hold a cursor, and has yet to get its rows' columns."""
    if not isinstance(dataset.source, Extract):
        return False
    state = BronzeState.of(standing(table).content)
    return state is not None and not state.last_delivery


def _takes_a_cursor(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return not (inspect.isasyncgenfunction(function) or inspect.iscoroutinefunction(function))
