"""Where a bronze table's rows come from."""

import codecs
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any, Literal, get_args

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.kafka import Kafka
from lakehouse_assets.model.source_schema import (
    CONVENTIONS,
    NOTHING_RESCUED,
    DateOrder,
    DecimalMark,
    EpochUnit,
    checked_schema,
)

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "debezium"]

NO_SKIPPED_FILES = "no_skipped_files"
_CHOICES = {"format": get_args(Format), **CONVENTIONS}
_FORMATS_OF_OPTION = {
    "separator": ("csv", "tsv"),
    "header_row": ("csv", "tsv", "xlsx"),
    "sheet": ("xlsx",),
    "encoding": ("csv", "tsv", "json", "jsonl", "debezium"),
}


@dataclass(frozen=True, eq=False)
class Files:
    """The files that match a glob, each loaded once.

    `pattern` lies under the landing folder, or is an absolute path or an object-store URL.
    `schema` types some columns; the others stay as received. The options from `separator` on
    settle what a file leaves ambiguous, and the error that needs one names it.
    """

    pattern: str
    _: KW_ONLY
    format: Format | None = None
    schema: Mapping[str, Any] | None = None
    skip_bad_files: bool = False
    separator: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    epoch_unit: EpochUnit | None = None

    def __post_init__(self) -> None:
        given: object = self.pattern
        pattern = os.fspath(given) if isinstance(given, os.PathLike) else given
        if not isinstance(pattern, str) or not pattern.strip() or "\0" in pattern:
            raise DeclarationError(f'lh.Files takes a glob, such as "orders/*.csv", not {given!r}.')
        object.__setattr__(self, "pattern", pattern)
        try:
            self._check_options()
            if self.schema is not None:
                object.__setattr__(self, "schema", MappingProxyType(checked_schema(self.schema)))
        except DeclarationError as error:
            raise DeclarationError(f'lh.Files("{pattern}"): {error}') from None

    @property
    def checks(self) -> Mapping[str, str]:
        """What each load checks, by name."""
        checks = {NOTHING_RESCUED: "Every value of the latest load fits its declared type."}
        if self.skip_bad_files:
            checks[NO_SKIPPED_FILES] = "No landed file is left out because it cannot be read."
        return checks

    def _check_options(self) -> None:
        for option, choices in _CHOICES.items():
            if getattr(self, option) not in (None, *choices):
                raise self._wrong(option, "one of " + ", ".join(f'"{it}"' for it in choices))
        for option, formats in _FORMATS_OF_OPTION.items():
            if getattr(self, option) is not None and self.format not in (None, *formats):
                raise DeclarationError(f"{option} does not apply to {self.format}. Leave it out.")
        if not isinstance(self.skip_bad_files, bool):
            raise self._wrong("skip_bad_files", "True or False")
        if self.separator is not None and not _is_separator(self.separator):
            raise self._wrong("separator", 'one ASCII character, such as ";" or "\\t"')
        if self.encoding is not None and not _is_encoding(self.encoding):
            raise self._wrong("encoding", 'the name of a text encoding, such as "cp1250"')
        row = self.header_row
        if row is not None and (type(row) is not int or row < 1):
            raise self._wrong("header_row", "the header's line or row number, counted from 1")
        if self.sheet is not None and not (isinstance(self.sheet, str) and self.sheet):
            raise self._wrong("sheet", "the sheet's name")

    def _wrong(self, option: str, wanted: str) -> DeclarationError:
        return DeclarationError(f"{option} is {getattr(self, option)!r}. Give {wanted}.")


Source = Files | Kafka


def _is_separator(text: object) -> bool:
    return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in '"\r\n\0'


def _is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
        codecs.getincrementaldecoder(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True
