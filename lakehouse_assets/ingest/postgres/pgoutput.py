"""Decoding the messages of `pgoutput`, version 1, into change events whose values are text."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from struct import Struct
from typing import IO, NamedTuple

import polars as pl

from lakehouse_assets.ingest.change_events.positions import in_epoch
from lakehouse_assets.ingest.postgres.held_rows import HeldRows, Values
from lakehouse_assets.ingest.postgres.values import LEFT_OUT
from lakehouse_assets.state.postgres import Shape

_CHUNK_BYTES = 4 << 20
_COPY_HEADER = 19
_MICROSECONDS_TO_2000 = 946_684_800_000_000
_INT, _OID = Struct(">i").unpack_from, Struct(">I").unpack_from
_TYPE, _PAIR = Struct(">Ii").unpack_from, Struct(">Qq").unpack_from
_BEGIN, _COMMIT, _RELATION, _INSERT, _UPDATE, _DELETE, _TRUNCATE = b"BCRIUDT"
_TEXT, _NULL, _NEW, _WHOLE = b"tnNO"
_LEFT_OUT = LEFT_OUT.encode()


class Field(NamedTuple):
    name: str
    type: int
    modifier: int


@dataclass(frozen=True)
class Events:
    fields: tuple[Field, ...]
    texts: list[pl.Series]
    about: pl.DataFrame
    """`_op`, `_position` and `_source_ts`."""


def position(epoch: int, lsn: int, number: int) -> str:
    """A snapshot's truncate is number 0, its rows are 1, and a transaction's changes follow."""
    return in_epoch(epoch, f"{lsn:020}:{number:010}")


class Decoder:
    """Takes the transactions whose commit records start within `wanted`."""

    def __init__(self, shape: Shape, wanted: range, epoch: int, *, is_keyed: bool) -> None:
        self._shape, self._wanted, self._epoch, self._is_keyed = shape, wanted, epoch, is_keyed
        self.count = 0
        """Of all messages."""
        self.last: tuple[int, int] | None = None
        """The LSN and the time of the last commit taken."""
        self.end = wanted.start
        """Where that commit's record ends."""
        self.relations: set[int] = set()
        """Those that were described. A partition is, before its first change."""
        self.headers: set[tuple[str, ...]] = set()
        """Each list of column names that rows came with."""
        self._fields = tuple(Field(it.name, it.type, it.modifier) for it in shape.columns)
        self._identity: list[int] = []
        self._key: list[int] = []
        self._values: Values = []
        self._about: list[object] = []

    def events(self, file: IO[bytes]) -> Iterator[Events]:
        """`file` has a message in each row of COPY's binary format."""
        with closing(HeldRows()) as held:
            yield from self._events(file, held)

    def _events(self, file: IO[bytes], held: HeldRows) -> Iterator[Events]:
        read, values, about, wanted = file.read, self._values, self._about, self._wanted
        oid, size, is_taken = self._shape.oid.to_bytes(4), 0, False
        lsn = time = number = 0
        read(_COPY_HEADER)
        while len(head := read(6)) == 6:
            message = read(_INT(head, 2)[0])
            kind = message[0]
            self.count += 1
            if kind == _BEGIN:
                lsn, time = _PAIR(message, 1)
                is_taken, number = lsn in wanted, 1
            elif kind == _RELATION:
                if is_taken:
                    self.relations.add(_OID(message, 1)[0])
                if message[1:5] == oid:
                    yield from self._describe(message, self._release(held, lsn, number, time))
            elif not is_taken:
                continue
            elif kind == _COMMIT:
                if held.count:
                    yield from self._release(held, lsn, number, time)
                self.last, self.end = (lsn, time), _PAIR(message, 10)[0]
            elif kind == _TRUNCATE:
                if oid in (message[at : at + 4] for at in range(6, len(message), 4)):
                    yield from self._release(held, lsn, number, time)
                    number += 1
                    values += [None] * len(self._fields)
                    about += "t", lsn, number, time
            elif kind in (_INSERT, _UPDATE, _DELETE) and message[1:5] == oid:
                number += 1
                end = _read_tuple(message, 6, values)
                if kind == _INSERT:
                    about += "c", lsn, number, time
                elif not self._is_keyed and message[5] == _WHOLE:
                    if self._hold(message, end, held):
                        about += "d", lsn, number, time
                elif kind == _DELETE:
                    about += "d", lsn, number, time
                elif message[5] == _NEW:
                    about += "u", lsn, number, time
                else:
                    for op in self._update(message, end):
                        about += op, lsn, number, time
                # Python's objects take some 60 bytes for each value.
                size += len(message) + 20 * len(self._fields)
                if size > _CHUNK_BYTES:
                    size = 0
                    yield from self._flush()
        yield from self._flush()

    def _hold(self, message: bytes, at: int, held: HeldRows) -> bool:
        """Go on with a change of a table with no key. Whether its old row is to be deleted."""
        start = len(self._values) - len(self._fields)
        old = self._values[start:]
        if was_held := held.remove(old):
            del self._values[start:]
        if message[0] == _UPDATE:
            held.add(_new_row(message, at, old))
        return not was_held

    def _release(self, held: HeldRows, lsn: int, number: int, time: int) -> Iterator[Events]:
        size = 0
        for row, length in held.drain():
            self._values += row
            self._about += "c", lsn, number, time
            if (size := size + length + 20 * len(row)) > _CHUNK_BYTES:
                size = 0
                yield from self._flush()

    def _update(self, message: bytes, at: int) -> str:
        """Go on with an update whose old row has been read, and give the `_op` of its events."""
        width = len(self._fields)
        old = self._values[-width:]
        new = _new_row(message, at, old)
        key = self._key if message[5] == _WHOLE else self._identity
        # The key is not known while one of its columns has another name.
        is_moved = not key or any(old[it] != new[it] for it in key)
        if not is_moved:
            del self._values[-width:]
        self._values += new
        return "dc" if is_moved else "u"

    def _describe(self, message: bytes, release: Iterator[Events]) -> Iterator[Events]:
        at = message.index(0, message.index(0, 5) + 1) + 4  # After two names, a letter, a count.
        fields, identity = list[Field](), []
        while at < len(message):
            end = message.index(0, at + 1)
            if message[at] & 1:
                identity.append(len(fields))
            fields.append(Field(message[at + 1 : end].decode(), *_TYPE(message, end + 1)))
            at = end + 9
        if tuple(fields) != self._fields:
            yield from release
            yield from self._flush()
        self._fields, self._identity = tuple(fields), identity
        key = [at for at, it in enumerate(fields) if it.name in self._shape.key]
        self._key = key if len(key) == len(self._shape.key) else []

    def _flush(self) -> Iterator[Events]:
        if not self._about:
            return
        width, about = len(self._fields), self._about
        self.headers.add(tuple(it.name for it in self._fields))
        texts = [
            pl.Series(self._values[at::width], dtype=pl.Binary).cast(pl.String)
            for at in range(width)
        ]
        lsn, number, time = (pl.lit(pl.Series(about[at::4], dtype=pl.Int64)) for at in (1, 2, 3))
        place = lsn.cast(pl.String).str.zfill(20) + ":" + number.cast(pl.String).str.zfill(10)
        frame = pl.select(
            _op=pl.Series(about[::4], dtype=pl.String),
            _position=pl.lit(in_epoch(self._epoch, "")) + place,
            _source_ts=(time + _MICROSECONDS_TO_2000).cast(pl.Datetime("us", "UTC")),
        )
        self._values.clear()
        about.clear()
        yield Events(self._fields, texts, frame)


def _new_row(message: bytes, at: int, old: Values) -> Values:
    """That of an update, with the large values that only its old row has."""
    new: Values = []
    _read_tuple(message, at + 1, new)
    return [was if it is _LEFT_OUT and was else it for was, it in zip(old, new, strict=True)]


def _read_tuple(message: bytes, at: int, values: Values) -> int:
    """Append the tuple's values, and give where it ends."""
    count, append = message[at] << 8 | message[at + 1], values.append
    at += 2
    for _ in range(count):
        kind = message[at]
        if kind == _TEXT:
            start = at + 5
            at = start + _INT(message, at + 1)[0]
            append(message[start:at])
        else:
            at += 1
            append(None if kind == _NULL else _LEFT_OUT)
    return at
