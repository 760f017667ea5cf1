"""The options of `lh.Files`, and their checks."""

import codecs
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.sources.schema import DateOrder, DecimalMark, EpochUnit, check_names
from lakehouse_assets.model.sources.source import Source

Format = Literal[
    "csv", "tsv", "json", "jsonl", "parquet", "avro", "xlsx", "xls", "ods", "debezium", "dms"
]
FileOrder = Literal["name", "modified"]

_DELIMITED = ("csv", "tsv", "dms")
WORKBOOKS = ("xlsx", "xls", "ods")
_FORMATS_OF_OPTION = {
    "separator": _DELIMITED,
    "quote": _DELIMITED,
    "escape": _DELIMITED,
    "header_row": (*_DELIMITED, *WORKBOOKS),
    "columns": (*_DELIMITED, *WORKBOOKS),
    "sheet": WORKBOOKS,
    "records": ("json", "jsonl"),
    "encoding": (*_DELIMITED, "json", "jsonl", "debezium"),
}


@dataclass(frozen=True, eq=False)
class FileOptions(Source):
    """The fields of `lh.Files`, which is in `refresh.bronze.files.source`."""

    pattern: str
    _: KW_ONLY
    format: Format | None = None
    schema: Mapping[str, Any] | None = None
    skip_bad_files: bool = False
    order: FileOrder | None = None
    """Which of two files is the later. By default the names decide, where they can."""
    separator: str | None = None
    quote: str | None = None
    """The character around a field, or "" if no field is quoted. By default it is `"`."""
    escape: str | None = None
    """The character that makes the next one plain text, or "" if none does."""
    records: str | None = None
    """The dotted path of the array of records in a JSON document."""
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    epoch_unit: EpochUnit | None = None
    columns: Sequence[str] | None = None
    """The columns, in order, of a file that has no header."""

    def __post_init__(self) -> None:
        given: object = self.pattern
        pattern = os.fspath(given) if isinstance(given, os.PathLike) else given
        if not isinstance(pattern, str) or not pattern.strip() or "\0" in pattern:
            raise DeclarationError(f'lh.Files takes a glob, such as "orders/*.csv", not {given!r}.')
        object.__setattr__(self, "pattern", pattern)
        with self._named():
            self._check_format((None, *get_args(Format)), _FORMATS_OF_OPTION)
            self._check_flag("skip_bad_files")
            self._check_typing()
            self._check_options()
            if self.columns is not None:
                object.__setattr__(self, "columns", self._column_names())

    def _check_options(self) -> None:
        if self.separator is not None and not _is_mark(self.separator, '"'):
            raise self._wrong("separator", 'one ASCII character, such as ";" or "\\t"')
        if self.order not in (None, *get_args(FileOrder)):
            raise self._wrong("order", '"name" or "modified"')
        if self.quote not in (None, "") and not _is_mark(self.quote, self.separator):
            raise self._wrong("quote", 'one ASCII character that is not the separator, or ""')
        if self.escape not in (None, "") and not _is_mark(self.escape, self.separator):
            raise self._wrong("escape", 'one ASCII character that is not the separator, or ""')
        path = self.records
        if path is not None and not (isinstance(path, str) and all(path.split("."))):
            raise self._wrong("records", 'the dotted path of an array, such as "result.items"')
        if self.encoding is not None and not _is_encoding(self.encoding):
            raise self._wrong("encoding", 'the name of a text encoding, such as "cp1250"')
        row = self.header_row
        if row is not None and (type(row) is not int or row < 1):
            raise self._wrong("header_row", "the header's line or row number, counted from 1")
        if self.sheet is not None and not (isinstance(self.sheet, str) and self.sheet):
            raise self._wrong("sheet", "the sheet's name")

    def _column_names(self) -> tuple[str, ...]:
        if not isinstance(self.columns, list | tuple) or not self.columns:
            raise self._wrong("columns", 'the names in order, as in ["id", "amount"]')
        if self.header_row is not None:
            raise DeclarationError("columns is for files with no header. Leave out header_row.")
        check_names(self.columns, "columns")
        return tuple(self.columns)


def _is_mark(text: object, taken: str | None) -> bool:
    """Whether it is one ASCII character that can structure a line, other than `taken`."""
    is_ascii = isinstance(text, str) and len(text) == 1 and text.isascii()
    return is_ascii and text not in ("\r", "\n", "\0", taken)


def _is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
        codecs.getincrementaldecoder(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True
