"""The declarations of a streaming table's write modes: append, upsert and history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.names import column_names

VALID_FROM, VALID_TO = "valid_from", "valid_to"


class Write:
    """What any write mode can be asked. An option that a mode lacks reads as not set."""

    name: ClassVar[str]
    """The name under which a table's state records the mode."""
    has_keys: ClassVar[bool] = False
    """Whether a row replaces its key's row. If not, the table is a log in arrival order."""
    keeps_every_image: ClassVar[bool] = True
    """Whether a row stays in the table after a later image of it has arrived."""
    keeps_history: ClassVar[bool] = False
    """Whether the table has `valid_from` and `valid_to`, which hold the sequence."""

    keys: tuple[str, ...] = ()
    sequence_by: tuple[str, ...] = ()
    delete_when: pl.Expr | None = None
    exclude: tuple[str, ...] = ()
    snapshot: bool | Literal["folder"] = False
    truncate_when: pl.Expr | None = None
    ignore_nulls: bool = False
    track: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return f"lh.{type(self).__name__}"

    @property
    def by_key(self) -> "ByKey | None":
        """Itself, if it takes its rows as change events."""
        return None

    @property
    def expressions(self) -> list[object]:
        """The options that are part of the function's fingerprint."""
        return []

    @property
    def unstored(self) -> set[str]:
        """The function's columns that neither the table nor its state holds."""
        return {*self.exclude} - {*self.sequence_by}

    def table_schema(self, given: Mapping[str, pl.DataType]) -> pl.Schema:
        """The table's columns, for a function that gives these."""
        return pl.Schema({k: v for k, v in given.items() if k not in self.exclude})


@dataclass(frozen=True)
class Append(Write):
    """Add the rows."""

    name = "append"


@dataclass(frozen=True, eq=False, init=False)
class ByKey(Write):
    """A write mode whose rows are events, each about one key.

    With `snapshot`, each file, or each folder, is the full set, and keys missing from the newest
    are deleted. An event that meets `truncate_when` deletes every older row. With `ignore_nulls`,
    a null in an event leaves the column unchanged.
    """

    has_keys = True

    keys: tuple[str, ...]
    sequence_by: tuple[str, ...]
    delete_when: pl.Expr | None
    exclude: tuple[str, ...]
    snapshot: bool | Literal["folder"]
    truncate_when: pl.Expr | None
    ignore_nulls: bool

    def __init__(
        self,
        keys: str | Sequence[str],
        sequence_by: str | Sequence[str] | None,
        delete_when: pl.Expr | None,
        exclude: str | Sequence[str],
        *,
        snapshot: bool | Literal["folder"],
        truncate_when: pl.Expr | None,
        ignore_nulls: bool,
    ) -> None:
        object.__setattr__(self, "keys", column_names(keys, "keys"))
        object.__setattr__(self, "sequence_by", column_names(sequence_by, "sequence_by"))
        object.__setattr__(self, "delete_when", delete_when)
        object.__setattr__(self, "exclude", column_names(exclude, "exclude"))
        object.__setattr__(self, "snapshot", snapshot)
        object.__setattr__(self, "truncate_when", truncate_when)
        object.__setattr__(self, "ignore_nulls", ignore_nulls)
        if not self.keys:
            raise DeclarationError(f"{self.label} needs at least one column in keys.")
        for option, given, op in (
            ("delete_when", delete_when, "d"),
            ("truncate_when", truncate_when, "t"),
        ):
            if given is not None and not isinstance(given, pl.Expr):
                raise DeclarationError(
                    f'{option} takes a Polars expression, such as pl.col("op") == "{op}".'
                )
        if not (isinstance(snapshot, bool) or (isinstance(snapshot, str) and snapshot == "folder")):
            raise DeclarationError(
                f'{self.label}: snapshot is {snapshot!r}. Give True, "folder" or False.'
            )
        if not isinstance(ignore_nulls, bool):
            raise DeclarationError(
                f"{self.label}: ignore_nulls is {ignore_nulls!r}. Give True or False."
            )
        if snapshot and truncate_when is not None:
            raise DeclarationError(
                f"{self.label}: a snapshot already deletes the rows that it lacks, so "
                "truncate_when has nothing to do. Give one of the two."
            )
        if snapshot and ignore_nulls:
            raise DeclarationError(
                f"{self.label}: a snapshot holds whole rows, and ignore_nulls is for updates that "
                "hold only what changed. Give one of the two."
            )
        for option, names in (("exclude", self.exclude), ("sequence_by", self.sequence_by)):
            if both := [key for key in self.keys if key in names]:
                raise DeclarationError(
                    f'{self.label}: "{both[0]}" is a key, so it cannot be in {option} too.'
                )

    @property
    def expressions(self) -> list[object]:
        # An unset `truncate_when` is left out, so that stored fingerprints stay valid.
        truncates = [] if self.truncate_when is None else [self.truncate_when]
        return [self.delete_when, self.exclude, *truncates]

    @property
    def by_key(self) -> Self:
        return self

    @property
    def moment(self) -> pl.Expr:
        """An event's sequence as a history's `valid_from`: a struct if it has several columns."""
        names = self.sequence_by
        return (pl.col(names[0]) if len(names) == 1 else pl.struct(names)).alias(VALID_FROM)

    @property
    def sequence_of_moment(self) -> pl.Expr:
        """The `sequence_by` columns, from a history's `valid_from`."""
        names, moment = self.sequence_by, pl.col(VALID_FROM)
        return moment.alias(names[0]) if len(names) == 1 else moment.struct.unnest()


@dataclass(frozen=True, eq=False, init=False)
class Upsert(ByKey):
    """Keep one row for each key: the highest `sequence_by`, and among ties the last to arrive."""

    name = "upsert"
    keeps_every_image = False

    def __init__(
        self,
        keys: str | Sequence[str],
        *,
        sequence_by: str | Sequence[str] | None = None,
        delete_when: pl.Expr | None = None,
        exclude: str | Sequence[str] = (),
        snapshot: bool | Literal["folder"] = False,
        truncate_when: pl.Expr | None = None,
        ignore_nulls: bool = False,
    ) -> None:
        super().__init__(
            keys,
            sequence_by,
            delete_when,
            exclude,
            snapshot=snapshot,
            truncate_when=truncate_when,
            ignore_nulls=ignore_nulls,
        )


@dataclass(frozen=True, eq=False, init=False)
class Scd2(ByKey):
    """Keep each key's history, in `valid_from` and `valid_to`.

    Only a change to a column in `track` opens a new row. By default that is every column.
    """

    name = "scd2"
    keeps_history = True

    track: tuple[str, ...] | None

    def __init__(
        self,
        keys: str | Sequence[str],
        *,
        sequence_by: str | Sequence[str],
        delete_when: pl.Expr | None = None,
        track: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] = (),
        snapshot: bool | Literal["folder"] = False,
        truncate_when: pl.Expr | None = None,
        ignore_nulls: bool = False,
    ) -> None:
        super().__init__(
            keys,
            sequence_by,
            delete_when,
            exclude,
            snapshot=snapshot,
            truncate_when=truncate_when,
            ignore_nulls=ignore_nulls,
        )
        object.__setattr__(self, "track", None if track is None else column_names(track, "track"))
        if not self.sequence_by:
            raise DeclarationError("lh.Scd2 needs sequence_by, which gives valid_from.")
        if both := [name for name in self.track or () if name in self.exclude]:
            raise DeclarationError(
                f'lh.Scd2: "{both[0]}" is not stored, so it cannot be tracked. '
                "Take it out of exclude, or out of track."
            )

    def table_schema(self, given: Mapping[str, pl.DataType]) -> pl.Schema:
        moment = pl.LazyFrame(schema=given).select(self.moment).collect_schema()[VALID_FROM]
        return pl.Schema({**super().table_schema(given), VALID_FROM: moment, VALID_TO: moment})


WRITES: Mapping[str, type[Write]] = {it.name: it for it in (Append, Upsert, Scd2)}
