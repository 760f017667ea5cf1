"""Spark's hash and xxhash64, and the digests that DuckDB lacks."""

import hashlib
import struct
import zlib
from collections.abc import Callable, Sequence

import xxhash

_MASK = 2**32 - 1
_PACKED = {"int": "<i", "bigint": "<q", "float": "<f", "double": "<d"}


def spark_hash(bits: int, kinds: Sequence[str]) -> Callable[..., str]:
    """Each value's hash is the seed of the next, and nulls are skipped."""
    step = _murmur3 if bits == 32 else xxhash.xxh64_intdigest

    def hashed(*texts: str | None) -> str:
        seed = 42
        for kind, text in zip(kinds, texts, strict=True):
            seed = seed if text is None else step(_bytes(kind, text), seed)
        return str(seed - (seed >> bits - 1 << bits))

    return hashed


def digest(name: str) -> Callable[[str], str]:
    """Of bytes that are given in hexadecimal."""
    if name == "crc32":
        return lambda text: str(zlib.crc32(bytes.fromhex(text)))
    return lambda text: hashlib.new(name, bytes.fromhex(text)).hexdigest()


def _bytes(kind: str, text: str) -> bytes:
    if kind == "binary":
        return bytes.fromhex(text)
    if kind in ("float", "double"):
        # Every NaN is one value, and so are the two zeros.
        return struct.pack(_PACKED[kind], float(text.replace("-nan", "nan")) + 0.0)
    number = int(text.replace(".", ""))
    if kind in _PACKED:
        return struct.pack(_PACKED[kind], number)
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, "big", signed=True)


def _murmur3(data: bytes, seed: int) -> int:
    """Spark's variant, which mixes each of the last bytes in as a signed word of its own."""
    words, rest = divmod(len(data), 4)
    for word in struct.unpack(f"<{words}i{rest}b", data):
        word = _rotated(word * 0xCC9E2D51 & _MASK, 15) * 0x1B873593 & _MASK
        seed = _rotated(seed ^ word, 13) * 5 + 0xE6546B64 & _MASK
    seed ^= len(data)
    seed = (seed ^ seed >> 16) * 0x85EBCA6B & _MASK
    seed = (seed ^ seed >> 13) * 0xC2B2AE35 & _MASK
    return seed ^ seed >> 16


def _rotated(word: int, by: int) -> int:
    return (word << by | word >> 32 - by) & _MASK
