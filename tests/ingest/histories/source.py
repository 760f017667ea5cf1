"""A source table's random history, and the files in which each kind of export delivers it."""

import csv
import io
import json
from dataclasses import dataclass
from datetime import date, timedelta

import polars as pl

import lakehouse_assets as lh

c = pl.col
# Each is the start of another, so that a cut value is a valid one.
KEYS = [1, 12, 123, 2, 20, 3]
NUMBERS = [1, 10, 100, 7, 75]
NOTES = ["a", "ab", "Ærø", "x,y", 'say "hi"', "two\nlines"]
TYPES = {"id": pl.Int64, "n": pl.Int64}
LEFT_OUT = "__debezium_unavailable_value"


@dataclass(frozen=True)
class Change:
    number: int
    op: str
    key: int | None
    row: dict | None
    before: dict | None


@dataclass(frozen=True)
class Export:
    """`files` are in the order in which the source wrote them."""

    files: list[tuple[str, bytes]]
    source: lh.Files
    options: dict
    extra: tuple[str, ...] = ()


def history(rng, *, truncates):
    """Batches of changes, each with the table as it stood afterwards."""
    table, number, batches = {}, 6, []
    for _ in range(rng.randint(3, 5)):
        changes = []
        for _ in range(rng.randint(1, 4)):
            key, number = rng.choice(KEYS), number + 1
            before = table.get(key)
            if truncates and table and rng.random() < 0.08:
                table = {}
                changes.append(Change(number, "t", None, None, None))
            elif before and len(table) > 1 and rng.random() < 0.3:
                changes.append(Change(number, "d", key, None, table.pop(key)))
            else:
                note = before["note"] if before and rng.random() < 0.5 else rng.choice(NOTES)
                table[key] = {"id": key, "note": note, "n": rng.choice(NUMBERS)}
                changes.append(Change(number, "u" if before else "c", key, table[key], before))
        batches.append((changes, dict(table)))
    return batches


def snapshots(rng, batches):
    ending, label = _ending(rng), _labels(rng)
    files = [
        (f"dump_{label(at)}{ending}", _text(ending, table.values()))
        for at, (_, table) in enumerate(batches)
    ]
    return Export(files, lh.Files("**/*.*", schema=TYPES), {"snapshot": True})


def snapshot_folders(rng, batches):
    ending, label, is_marked = _ending(rng), _labels(rng), rng.random() < 0.5
    files = []
    for at, (_, table) in enumerate(batches):
        rows, count = list(table.values()), rng.randint(1, min(3, len(table)))
        files += [
            (f"{label(at)}/part-{part}{ending}", _text(ending, rows[part::count]))
            for part in range(count)
        ]
        files += [(f"{label(at)}/_SUCCESS", b"")] * is_marked
    return Export(files, lh.Files("**/*.*", schema=TYPES), {"snapshot": "folder"})


def increments(rng, batches):
    """Ordered by a sequence, which may be left as text, or only by the files' names."""
    ending, label = _ending(rng), _labels(rng)
    files = [
        (f"export_{label(at)}{ending}", _text(ending, map(_flat, changes)))
        for at, (changes, _) in enumerate(batches)
    ]
    schema = TYPES | rng.choice([{}, {"at": pl.Int64}, {"at": pl.Int64}])
    options = {"delete_when": c("op") == "d"} | rng.choice([{}, {"sequence_by": "at"}])
    return Export(files, lh.Files("**/*.*", schema=schema), options, ("op", "at"))


def log(rng, batches):
    """One file that grows."""
    ending, lines = _ending(rng), []
    files = []
    for changes, _ in batches:
        lines += map(_flat, changes)
        files.append((f"changes{ending}", _text(ending, lines)))
    return Export(files, lh.Files("**/*.*", schema=TYPES), {"delete_when": c("op") == "d"}, ("op",))


def events(rng, batches):
    """Debezium's, which sends some again after a restart."""
    origin, label = rng.choice([_postgres, _mysql])(rng), _labels(rng)
    sent, files = [], []
    for at, (changes, _) in enumerate(batches):
        again = sent[-rng.randint(1, 3) :] if rng.random() < 0.25 else []
        new = [_event(rng, it, origin(it.number)) for it in changes]
        sent += new
        files.append((f"events_{label(at)}.jsonl", _text(".jsonl", again + new)))
    options = {"delete_when": c("_op") == "d", "truncate_when": c("_op") == "t"}
    # A first file may hold only a truncate, which names no column.
    source = lh.Files("**/*.*", format="debezium", schema=TYPES | {"note": pl.String})
    return Export(files, source, options | {"sequence_by": "_position"}, ("_op", "_position"))


def _postgres(rng):
    def origin(number):
        lsn = 900 + 10 * number
        return {"connector": "postgresql", "lsn": lsn, "ts_ms": _time(number), "snapshot": "false"}

    return origin


def _mysql(rng):
    failover = rng.choice([99, rng.randint(8, 14)])

    def origin(number):
        server, file = (1, "bin.000900") if number < failover else (2, "bin.000002")
        place = {"file": file, "pos": 40 * number, "row": 0, "server_id": server}
        return {"connector": "mysql", "ts_ms": _time(number), **place}

    return origin


def _time(number):
    return 1_780_000_000_000 + 1000 * number


def _event(rng, change, origin):
    row = change.row
    is_unchanged = change.op == "u" and row["note"] == change.before["note"]
    if origin["connector"] == "postgresql" and is_unchanged and rng.random() < 0.7:
        row = row | {"note": LEFT_OUT}
    before = change.before if change.op == "d" else None
    return {"op": change.op, "before": before, "after": row, "source": origin}


def _flat(change):
    return {"at": change.number, "op": change.op, **(change.row or change.before)}


def _ending(rng):
    return rng.choice([".csv", ".csv", ".jsonl"])


def _labels(rng):
    day = date(2026, 1, 30)
    return rng.choice(
        [
            lambda at: str(8 + at),
            lambda at: f"{8 + at:03}",
            lambda at: (day + timedelta(at)).isoformat(),
            lambda at: (day + timedelta(at)).strftime("%d-%m-%Y"),
            lambda at: ["jan", "feb", "mar", "apr", "may"][at],
        ]
    )


def _text(ending, rows):
    rows = list(rows)
    if ending == ".jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
