"""Archives, Avro files and workbooks, as other programs write them."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from datetime import date, datetime
from xml.sax.saxutils import escape

import fastavro
import pyarrow as pa
import xlwt

PACKERS = {
    "gz": lambda content: gzip.compress(content, mtime=0),
    "bz2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}
_SPACES = " ".join(
    f'xmlns:{it}="urn:oasis:names:tc:opendocument:xmlns:{it}:1.0"'
    for it in ("office", "table", "text", "style")
)
_CALC = 'xmlns:calcext="urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"'


def zipped(members, method=zipfile.ZIP_DEFLATED, years=None):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            info = zipfile.ZipInfo(name, ((years or {}).get(name, 2026), 1, 1, 0, 0, 0))
            archive.writestr(info, content, method)
    return out.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def tarred(members):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def record(name="row", /, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def avro(schema, rows, **options):
    fastavro.writer(out := io.BytesIO(), schema, rows, sync_marker=b"M" * 16, **options)
    return out.getvalue()


def encoded(schema, value):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return out.getvalue()


def avro_block(schema, count, data, codec="null"):
    """A file of one block, whose bytes are as given."""
    header = avro(schema, []).replace(encoded("string", "null"), encoded("string", codec), 1)
    return header + encoded("long", count) + encoded("bytes", data) + b"M" * 16


def xls(date_1904=False, hidden=(), **sheets):
    """A cell is a value, or a value and its number format."""
    book = xlwt.Workbook()
    book.dates_1904 = date_1904
    for title, rows in sheets.items():
        sheet = book.add_sheet(title)
        sheet.visibility = int(title in hidden)
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                usual = "yyyy-mm-dd" if isinstance(cell, date) else "General"
                value, shown = cell if isinstance(cell, tuple) else (cell, usual)
                if value == "#DIV/0!":
                    sheet.row(row).set_cell_error(column, value)
                elif value is not None:
                    sheet.write(row, column, value, xlwt.easyxf(num_format_str=shown))
    book.save(out := io.BytesIO())
    return out.getvalue()


def ods_cell(attributes, shown=None):
    text = "" if shown is None else f"<text:p>{shown}</text:p>"
    return f"<table:table-cell {attributes}>{text}</table:table-cell>".encode()


def ods_row(cells, repeats=1):
    inside = "".join(_ods_cell(cell).decode() for cell in cells)
    return f'<table:table-row table:number-rows-repeated="{repeats}">{inside}</table:table-row>'


def ods(hidden=(), **sheets):
    """A row is its cells or its XML, and a cell is a value or the bytes of its XML."""
    tables = "".join(
        f'<table:table table:name="{title}" table:style-name="{title not in hidden}">'
        + "".join(row if isinstance(row, str) else ods_row(row) for row in rows)
        + "</table:table>"
        for title, rows in sheets.items()
    )
    styles = "".join(
        f'<style:style style:name="{it}" style:family="table">'
        f'<style:table-properties table:display="{str(it).lower()}"/></style:style>'
        for it in (True, False)
    )
    content = (
        f"<office:document-content {_SPACES} {_CALC}><office:automatic-styles>{styles}"
        f"</office:automatic-styles><office:body><office:spreadsheet>{tables}"
        "</office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    parts = {"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content}
    return zipped(parts, zipfile.ZIP_STORED)


def _ods_cell(value):
    def typed(kind, attribute, text):
        return ods_cell(f'office:value-type="{kind}" office:{attribute}="{text}"', text)

    match value:
        case bytes():
            return value
        case None:
            return b"<table:table-cell/>"
        case bool():
            return typed("boolean", "boolean-value", str(value).lower())
        case int() | float():
            return typed("float", "value", value)
        case date() | datetime():
            return typed("date", "date-value", value.isoformat())
    return ods_cell('office:value-type="string"', escape(value))
