"""How an accumulating table takes its function's rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.names import column_names


@dataclass(frozen=True)
class Append:
    """Add the rows."""


@dataclass(frozen=True, eq=False, init=False)
class Upsert:
    """Keep one row for each key: the highest `sequence_by`, and among ties the last to arrive."""

    keys: tuple[str, ...]
    sequence_by: tuple[str, ...]
    delete_when: pl.Expr | None
    exclude: tuple[str, ...]

    def __init__(
        self,
        keys: str | Sequence[str],
        *,
        sequence_by: str | Sequence[str] | None = None,
        delete_when: pl.Expr | None = None,
        exclude: str | Sequence[str] = (),
    ) -> None:
        object.__setattr__(self, "keys", column_names(keys, "keys"))
        object.__setattr__(self, "sequence_by", column_names(sequence_by, "sequence_by"))
        object.__setattr__(self, "delete_when", delete_when)
        object.__setattr__(self, "exclude", column_names(exclude, "exclude"))
        if not self.keys:
            raise DeclarationError("lh.Upsert needs at least one column in keys.")
        if delete_when is not None and not isinstance(delete_when, pl.Expr):
            raise DeclarationError(
                'delete_when takes a Polars expression, such as pl.col("op") == "d".'
            )
        for option, names in (("exclude", self.exclude), ("sequence_by", self.sequence_by)):
            if both := [key for key in self.keys if key in names]:
                raise DeclarationError(
                    f'lh.Upsert: "{both[0]}" is a key, so it cannot be in {option} too.'
                )


Write = Append | Upsert
