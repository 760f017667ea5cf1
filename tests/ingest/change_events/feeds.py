"""Events as each of Debezium's connectors sends them, and a table that mirrors their source."""

import itertools
import json

import polars as pl
from deltalake import DeltaTable

import lakehouse_assets as lh

START = 1_780_000_000_000


def event(op, row, second, /, sent=None, **source):
    return {
        "before": row if op == "d" else None,
        "after": None if op == "d" else row,
        "source": {"name": "shop", "ts_ms": START + 1000 * second, **source},
        "op": op,
        "ts_ms": START + 1000 * (second if sent is None else sent) + 400,
    }


def mysql(op, key, value, second, file, pos, server=1, **more):
    place = {"file": f"mysql-bin.{file:06}", "pos": pos, "row": 0}
    server, snapshot = (0, "true") if op == "r" else (server, "false")
    source = {"connector": "mysql", "server_id": server, "snapshot": snapshot, **place, **more}
    return event(op, {"id": key, "v": value}, second, **source)


def postgres(op, key, value, second, lsn, previous=None, **more):
    source = {
        "connector": "postgresql",
        "snapshot": "true" if op == "r" else "false",
        "sequence": json.dumps([previous and str(previous), str(lsn)], separators=(",", ":")),
        "lsn": None if more.get("snapshot") == "incremental" else lsn,
    }
    return event(op, {"id": key, "v": value}, second, **source | more)


def lines(events):
    return "".join(json.dumps(it) + "\n" for it in events)


class Mirror:
    def __init__(self, home, name="t", schema=None, key="id"):
        self._home, self._name, self._key, self._numbers = home, name, key, itertools.count(1)
        self.lake = lh.Lakehouse(home / "lake", home / "landing")
        types = {key: pl.Int64, **(schema or {})}
        self.raw = lh.bronze(name, lh.Files(f"{name}/*.jsonl", format="debezium", schema=types))
        write = lh.Upsert(
            [key], sequence_by="_position", delete_when=pl.col("_op") == "d", exclude=["_op"]
        )
        self.table = lh.silver(self.raw, name=name, write=write)(
            lambda events: events.select(key, "v", "_op", "_position")
        )

    def land(self, *events, name=None):
        path = self._home / "landing" / self._name / f"{name or next(self._numbers):0>4}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(lines(events))

    def after(self, *events):
        """Lands one more file, refreshes, and gives each key's value."""
        self.land(*events)
        self.lake.refresh(self.table)
        return dict(self.read("silver").select(self._key, "v").rows())

    def read(self, layer):
        table = DeltaTable(self._home / "lake" / layer / self._name)
        return pl.DataFrame(table.scan().read_all())
