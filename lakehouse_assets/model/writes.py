"""How an accumulating table takes its function's rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.names import column_names

VALID_FROM, VALID_TO = "valid_from", "valid_to"


@dataclass(frozen=True)
class Append:
    """Add the rows."""


@dataclass(frozen=True, eq=False, init=False)
class ByKey:
    """A write mode whose rows are events, each about one key."""

    keys: tuple[str, ...]
    sequence_by: tuple[str, ...]
    delete_when: pl.Expr | None
    exclude: tuple[str, ...]

    def __init__(
        self,
        keys: str | Sequence[str],
        sequence_by: str | Sequence[str] | None,
        delete_when: pl.Expr | None,
        exclude: str | Sequence[str],
    ) -> None:
        object.__setattr__(self, "keys", column_names(keys, "keys"))
        object.__setattr__(self, "sequence_by", column_names(sequence_by, "sequence_by"))
        object.__setattr__(self, "delete_when", delete_when)
        object.__setattr__(self, "exclude", column_names(exclude, "exclude"))
        if not self.keys:
            raise DeclarationError(f"{self.label} needs at least one column in keys.")
        if delete_when is not None and not isinstance(delete_when, pl.Expr):
            raise DeclarationError(
                'delete_when takes a Polars expression, such as pl.col("op") == "d".'
            )
        for option, names in (("exclude", self.exclude), ("sequence_by", self.sequence_by)):
            if both := [key for key in self.keys if key in names]:
                raise DeclarationError(
                    f'{self.label}: "{both[0]}" is a key, so it cannot be in {option} too.'
                )

    @property
    def label(self) -> str:
        return f"lh.{type(self).__name__}"


@dataclass(frozen=True, eq=False, init=False)
class Upsert(ByKey):
    """Keep one row for each key: the highest `sequence_by`, and among ties the last to arrive.

    With `snapshot`, each file is the full set, and keys missing from the newest are deleted.
    """

    snapshot: bool

    def __init__(
        self,
        keys: str | Sequence[str],
        *,
        sequence_by: str | Sequence[str] | None = None,
        delete_when: pl.Expr | None = None,
        exclude: str | Sequence[str] = (),
        snapshot: bool = False,
    ) -> None:
        super().__init__(keys, sequence_by, delete_when, exclude)
        if not isinstance(snapshot, bool):
            raise DeclarationError(f"lh.Upsert: snapshot is {snapshot!r}. Give True or False.")
        object.__setattr__(self, "snapshot", snapshot)


@dataclass(frozen=True, eq=False, init=False)
class Scd2(ByKey):
    """Keep each key's history, in `valid_from` and `valid_to`.

    Only a change to a column in `track` opens a new row. By default that is every column.
    """

    track: tuple[str, ...] | None

    def __init__(
        self,
        keys: str | Sequence[str],
        *,
        sequence_by: str | Sequence[str],
        delete_when: pl.Expr | None = None,
        track: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] = (),
    ) -> None:
        super().__init__(keys, sequence_by, delete_when, exclude)
        object.__setattr__(self, "track", None if track is None else column_names(track, "track"))
        if not self.sequence_by:
            raise DeclarationError("lh.Scd2 needs sequence_by, which gives valid_from.")
        if both := [name for name in self.track or () if name in self.exclude]:
            raise DeclarationError(
                f'lh.Scd2: "{both[0]}" is not stored, so it cannot be tracked. '
                "Take it out of exclude, or out of track."
            )


Write = Append | Upsert | Scd2
