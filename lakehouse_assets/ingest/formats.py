"""Which reader a file needs."""

from pathlib import PurePosixPath

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.model.sources import Format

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
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}
_SIGNATURES = {
    b"PAR1\x15": "Parquet",
    b"PK\x03\x04": "a zip archive or an xlsx workbook",
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xfd7zXZ": "compressed with xz",
    b"%PDF-": "a PDF document",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
}
_OWN_SIGNATURE = {"parquet": b"PAR1\x15", "xlsx": b"PK\x03\x04"}


def format_of(name: str, declared: Format | None, start: bytes) -> Format:
    """Go by the declaration, or else the name, and refuse content that is plainly another kind."""
    ending = PurePosixPath(name.lower().removesuffix(".gz").removesuffix(".gzip")).suffix
    chosen = declared or _BY_ENDING.get(ending)
    if chosen is None:
        raise BadFileError(
            'its name does not tell its format. Pass one, as in lh.Files(..., format="csv"), or '
            "narrow the pattern."
        )
    kinds = _SIGNATURES
    if chosen in ("csv", "tsv") and not declared:
        kinds = kinds | dict.fromkeys((b'{"', b"[{", b"{\n", b"[\n", b"{\r", b"[\r"), "JSON")
    for signature, kind in kinds.items():
        if start.startswith(signature) and signature != _OWN_SIGNATURE.get(chosen):
            raise BadFileError(
                f"it should be {chosen}, but is {kind}. Deliver it as {chosen}, or pass its "
                "format to lh.Files: csv, tsv, json, jsonl, parquet or xlsx, plain or gzipped."
            )
    return chosen
