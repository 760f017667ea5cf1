"""Looking for a value in every byte under a folder."""

import base64
import io
import json
import re
import zlib
from pathlib import Path

import pyarrow.parquet as pq


def traces(folder, value):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(str(path) for path in files if value in f"{path} {_text(path)}")


def _text(path):
    data = path.read_bytes()
    text = data.decode(errors="replace")
    if data.startswith(b"PAR1"):
        text += str(pq.ParquetFile(io.BytesIO(data)).read().to_pylist())
    if data.startswith(b"Obj\x01"):
        text += "".join(map(_inflated, data.split(data[-16:])[1:]))
    encoded = re.findall(r'"_value_base64":"([^"]*)"', text)
    return text + json.dumps([str(base64.b64decode(it)) for it in encoded])


def _inflated(block):
    """An Avro block: two numbers, and then the deflated records."""
    start = [at for at, byte in enumerate(block[:20]) if byte < 0x80][1:2]
    try:
        return str(zlib.decompress(block[start[0] + 1 :], -15)) if start else ""
    except zlib.error:
        return ""
