"""The new rows of a transaction's updates, held back until its old rows have been deleted.

With no key to stop it, `SET id = id + 1` has two rows share an id for a moment. In the log's order,
the second one's delete would take the first out of a table that is keyed on `id`.
"""

import sqlite3
from collections.abc import Iterator

from msgspec import msgpack

Values = list[bytes | None]


class HeldRows:
    """In a temporary database, which spills to disk, since a transaction can have any size."""

    def __init__(self) -> None:
        self.count = 0
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript("CREATE TABLE held (hash, row); CREATE INDEX i ON held (hash)")

    def add(self, values: Values) -> None:
        row = msgpack.encode(values)
        self._database.execute("INSERT INTO held VALUES (?, ?)", (hash(row), row))
        self.count += 1

    def remove(self, values: Values) -> bool:
        """Whether it held such a row."""
        if not self.count:
            return False
        row, one = msgpack.encode(values), "SELECT rowid FROM held WHERE hash = ? AND row = ?"
        found = self._database.execute(f"DELETE FROM held WHERE rowid = ({one})", (hash(row), row))
        self.count -= found.rowcount
        return bool(found.rowcount)

    def drain(self) -> Iterator[tuple[Values, int]]:
        """Each row with its bytes, in the order in which they came."""
        for (row,) in self._database.execute("SELECT row FROM held ORDER BY rowid"):
            yield msgpack.decode(row), len(row)
        self._database.execute("DELETE FROM held")
        self.count = 0

    def close(self) -> None:
        self._database.close()
