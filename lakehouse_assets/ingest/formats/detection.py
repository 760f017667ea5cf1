"""Detecting a file's format from its name and its first bytes."""

import re
from pathlib import PurePosixPath

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats import compression
from lakehouse_assets.model.sources.files import WORKBOOKS, Format

_BY_ENDING: dict[str, Format] = {
    ".csv": "csv",
    ".psv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".avro": "avro",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xls": "xls",
    ".ods": "ods",
}
_ARCHIVE_ENDINGS = {".zip": "zip", ".tar": "tar"}
_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SIGNATURES = {
    b"PAR1\x15": "Parquet",
    b"Obj\x01": "Avro",
    _ZIP: "a zip archive or a workbook",
    _OLE: "an old .xls workbook, or one with a password",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!\x1a": "a RAR archive",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
    b"%PDF-": "a PDF document",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
}
_OWN_SIGNATURE = {"parquet": b"PAR1\x15", "dms": b"PAR1\x15", "avro": b"Obj\x01"}
_ROTATION = re.compile(r"(?<=[a-z])[.-][0-9][0-9_.-]*\Z")
_PACKED = re.compile(r"\.(?:zip|tgz|tar(?:\.\w+)?)\Z")
_MARKUP = re.compile(rb"\s*<(\?xml|[!a-zA-Z])")
_TAR = re.compile(rb".{257}ustar(\x0000|  \0)", re.DOTALL)


def ending_of(name: str) -> str:
    """The extension that names the format: .csv in app.csv, app.csv.gz and app.csv.2.gz."""
    path = PurePosixPath(name.lower())
    plain = path.stem if path.suffix in compression.ENDINGS else path.name
    return PurePosixPath(_ROTATION.sub("", plain)).suffix


def tells_format(name: str) -> bool:
    return ending_of(name) in _BY_ENDING


def archive_kind(name: str, declared: Format | None, start: bytes) -> str | None:
    """ "zip" or "tar" for an archive, else None. A workbook does not count as a zip archive."""
    if _TAR.match(start):
        return "tar"
    ending = ending_of(name)
    if ending in _ARCHIVE_ENDINGS:
        return _ARCHIVE_ENDINGS[ending]
    is_workbook = declared in WORKBOOKS or _BY_ENDING.get(ending) in WORKBOOKS
    return "zip" if start.startswith(_ZIP) and not is_workbook else None


def format_of(name: str, declared: Format | None, start: bytes) -> Format:
    """The declared format, or else the extension's. Refuses content of another kind."""
    chosen = declared or _BY_ENDING.get(ending_of(_PACKED.sub("", name.lower())))
    if chosen is None:
        raise BadFileError(
            'its name does not tell its format. Pass one, as in lh.Files(..., format="csv"), or '
            "narrow the pattern."
        )
    if chosen in WORKBOOKS and start.startswith((_ZIP, _OLE)):
        # Programs save one kind of workbook under another's ending.
        if start.startswith(_OLE):
            return "xls"
        return "ods" if chosen == "ods" or b"opendocument.spreadsheet" in start else "xlsx"
    kinds = _SIGNATURES
    if chosen in ("csv", "tsv") and not declared:
        kinds = kinds | dict.fromkeys((b'{"', b"[{", b"{\n", b"[\n", b"{\r", b"[\r"), "JSON")
    for signature, kind in kinds.items():
        if start.startswith(signature) and signature != _OWN_SIGNATURE.get(chosen):
            raise _wrong_format(chosen, kind)
    if _TAR.match(start):
        raise _wrong_format(chosen, "a tar archive")
    if any(it.signature.match(start) for it in compression.CODECS.values()):
        raise _wrong_format(chosen, "compressed twice")
    if chosen == "xls" and (actual := _posing_as_xls(start)):
        raise _wrong_format(chosen, actual)
    return chosen


def _posing_as_xls(start: bytes) -> str | None:
    """What an .xls file really is. Programs export HTML and CSV under that extension."""
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        start = start[2:].replace(b"\0", b"")
    if _MARKUP.match(start.removeprefix(b"\xef\xbb\xbf")):
        return "a web page or XML"
    return "text, such as CSV" if start and b"\0" not in start else None


def _wrong_format(chosen: Format, kind: str) -> BadFileError:
    return BadFileError(
        f"it should be {chosen}, but is {kind}. Deliver it as {chosen}, or pass its format to "
        'lh.Files, as in format="csv": csv, tsv, json, jsonl, parquet, avro, xlsx, xls or ods.'
    )
