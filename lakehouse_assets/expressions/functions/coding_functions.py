"""Spark's functions that hash, encode and format values, and take URLs apart."""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from lakehouse_assets.expressions.errors import SqlError, unsupported
from lakehouse_assets.expressions.rowwise import hashes, texts
from lakehouse_assets.expressions.rowwise.calling import Maker, rowwise_sql
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.binding import bound
from lakehouse_assets.expressions.typing.casts import cast, field_of, implicitly
from lakehouse_assets.expressions.typing.signatures import Function, literal_of, templated
from lakehouse_assets.expressions.typing.types import BIGINT, BINARY, DOUBLE, INT, STRING, Type
from lakehouse_assets.expressions.typing.values import Value, text_sql, typed

_FIELD = re.compile(r"%(?:([1-9]\d*)\$)?([-+0,]*)(\d*)(?:\.(\d+))?(.?)|[^%]+", re.DOTALL)


def _bytes(value: Value) -> Value:
    return value if value.dtype == BINARY else cast(implicitly(value, STRING), BINARY)


def _hash(gives: Type, first: Value, *rest: Value) -> Value:
    kinds, sqls = zip(*(it for each in (first, *rest) for it in _hashed(each)), strict=True)
    return typed(rowwise_sql(hashes.spark_hash, (32 if gives == INT else 64, kinds), *sqls), gives)


def _hashed(value: Value) -> Iterator[tuple[str, str]]:
    """How Spark holds each part of a value, and SQL for it."""
    dtype, sql = value.dtype, value.sql
    if isinstance(dtype, pl.Struct):
        for name in dtype.to_schema():
            yield from _hashed(field_of(value, name))
    elif dtype.is_nested() or dtype == pl.Duration:
        raise unsupported(f"Hashing {types.spark_name(dtype)}", advice="Hash its to_json().")
    elif dtype in (STRING, BINARY):
        yield "binary", f"hex({sql})"
    elif dtype.is_decimal():
        yield "bigint" if dtype.precision <= 18 else "decimal", sql
    elif dtype == types.DATE:
        yield "int", f"({sql} - DATE '1970-01-01')"
    elif types.is_moment(dtype):
        yield "bigint", f"epoch_us({sql})"
    elif dtype.is_float() or dtype == BIGINT:
        yield types.spark_name(dtype), sql
    else:
        yield "int", cast(value, INT).sql


def _digest(name: str, value: Value, gives: Type = STRING) -> Value:
    content = value if value.dtype == BINARY else implicitly(value, STRING)
    if name in ("md5", "sha1", "sha256"):
        return typed(f"{name}({content.sql})", STRING)
    return typed(rowwise_sql(hashes.digest, [name], f"hex({content.sql})"), gives)


def _sha2(value: Value, bits: Value) -> Value:
    if (size := literal_of(bits, int, "the number of bits") or 256) not in (224, 256, 384, 512):
        raise SqlError("It gives 224, 256, 384 or 512 bits.")
    return _digest(f"sha{size}", value)


def _base64(value: Value) -> Value:
    """In lines of 76 characters, as MIME has it."""
    lines = "regexp_replace(to_base64({0}), '(.{{76}})', '\\1' || chr(13) || chr(10), 'g')"
    return bound(f"rtrim({lines}, chr(13) || chr(10))", STRING, _bytes(value))


def _unbase64(value: Value) -> Value:
    """Other characters are ignored, and the padding is optional."""
    bare = f"regexp_replace({implicitly(value, STRING).sql}, '[^A-Za-z0-9+/]', '', 'g')"
    padded = "from_base64({0} || repeat('=', (4 - length({0}) % 4) % 4))"
    return bound(padded, BINARY, Value(bare, STRING))


def _hex(value: Value) -> Value:
    content = value if value.dtype in (STRING, BINARY) else implicitly(value, BIGINT)
    return typed(f"hex({content.sql})", STRING)


def _utf8(target: Type, value: Value, charset: Value) -> Value:
    if literal_of(charset, str, "the character set").upper() != "UTF-8":
        raise unsupported("A character set other than UTF-8")
    return cast(_bytes(value), target)


def _format_number(value: Value, places: Value) -> Value:
    if places.dtype == STRING:
        raise unsupported("A pattern", advice="Give the number of places.")
    is_float = not (value.dtype.is_integer() or value.dtype.is_decimal())
    given = implicitly(value, DOUBLE) if is_float else value, implicitly(places, INT)
    return typed(rowwise_sql(texts.format_number, [is_float], *(it.sql for it in given)), STRING)


def _format_string(pattern: Value, *values: Value) -> Value:
    parts, used = ["''"], 0
    for match in _FIELD.finditer(literal_of(pattern, str, "the format")):
        place, flags, width, places, kind = match.groups()
        if kind is None or match[0] in ("%%", "%n"):
            parts.append(text_sql({"%%": "%", "%n": "\n"}.get(match[0], match[0])))
            continue
        used += not place
        if int(place or used) > len(values):
            raise SqlError(f"There is no argument for {match[0]}.")
        value = values[int(place or used) - 1]
        dtype = value.dtype
        fits = {
            "s": dtype in (STRING, types.BOOLEAN) or dtype.is_numeric(),
            "d": dtype.is_integer(),
            "f": dtype.is_float() or dtype.is_decimal(),
        }
        if kind not in fits or not (fits[kind] or dtype == types.NULL):
            raise unsupported(
                f"{match[0]} of {types.spark_name(dtype)}", advice="Use %s, %d or %f."
            )
        settings = flags, int(width or 0), places and int(places), kind
        given = cast(value, DOUBLE if kind == "f" and dtype.is_float() else STRING)
        parts.append(rowwise_sql(texts.format_field, settings, given.sql))
    return typed(" || ".join(parts), STRING)


def _of_texts(maker: Maker, gives: Type, *values: Value, settings: tuple[bool, ...] = ()) -> Value:
    return typed(
        rowwise_sql(maker, settings, *(implicitly(it, STRING).sql for it in values)), gives
    )


def _parse_url(is_lenient: bool, url: Value, part: Value, key: Value | None = None) -> Value:
    given = filter(None, (url, part, key))
    return _of_texts(texts.parse_url, STRING, *given, settings=(is_lenient,))


CODING_FUNCTIONS: dict[str, Function] = {
    "hash": partial(_hash, INT),
    "xxhash64": partial(_hash, BIGINT),
    "md5": lambda value: _digest("md5", value),
    **dict.fromkeys(("sha", "sha1"), lambda value: _digest("sha1", value)),
    "sha2": _sha2,
    "crc32": lambda value: _digest("crc32", value, BIGINT),
    "base64": _base64,
    "unbase64": _unbase64,
    "hex": _hex,
    "unhex": templated(
        "unhex(if(regexp_full_match({0}, '[0-9A-Fa-f]*'), {0}, NULL))", [STRING], BINARY
    ),
    "encode": partial(_utf8, BINARY),
    "decode": partial(_utf8, STRING),
    "octet_length": lambda value: typed(f"octet_length({_bytes(value).sql})", INT),
    "format_number": _format_number,
    **dict.fromkeys(("format_string", "printf"), _format_string),
    "levenshtein": lambda one, other: _of_texts(texts.levenshtein, INT, one, other),
    "parse_url": partial(_parse_url, False),
    "try_parse_url": partial(_parse_url, True),
    "url_encode": lambda value: _of_texts(texts.url_encode, STRING, value),
    "url_decode": lambda value: _of_texts(texts.url_decode, STRING, value),
}
