"""How the log names a deletion vector's file."""

import base64
import uuid

from lakehouse_assets.delta.protocol.actions import DataFile, Json

CODE_LENGTH = 20
"""The characters of a file's id, which follow its folder."""

_DIGITS = "0123456789"
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
# Z85 is the standard library's base 85 with another alphabet.
_Z85 = _DIGITS + _LETTERS + _LETTERS.upper() + ".-:+=^!/*?&<>()[]{}@%$#"
_B85 = _DIGITS + _LETTERS.upper() + _LETTERS + "!#$%&()*+-;<=>?@^_`{|}~"
_TO_B85, _TO_Z85 = str.maketrans(_Z85, _B85), str.maketrans(_B85, _Z85)


def vector_path(descriptor: Json) -> str | None:
    """The path of a deletion vector's file. None for one that is inline in the log."""
    text = descriptor["pathOrInlineDv"]
    if descriptor["storageType"] == "u":
        folder, name = (
            text[:-CODE_LENGTH],
            file_name(uuid.UUID(bytes=from_z85(text[-CODE_LENGTH:]))),
        )
        return f"{folder}/{name}" if folder else name
    return DataFile({"path": text}).path if descriptor["storageType"] == "p" else None


def file_name(identifier: uuid.UUID) -> str:
    return f"deletion_vector_{identifier}.bin"


def to_z85(data: bytes) -> str:
    return base64.b85encode(data).decode().translate(_TO_Z85)


def from_z85(text: str) -> bytes:
    """Spark pads a short last block with zeros. Rust's z85 puts a # before it for each byte.

    Spark misreads the latter, and revives the vector's last row. delta-rs reads it as we do.
    """
    whole, last = text[:-5], text[-5:]
    absent = len(last) - len(last.lstrip("#"))
    data = base64.b85decode((whole + "0" * absent + last[absent:]).translate(_TO_B85))
    return data[:-4] + data[-4:][absent:]
