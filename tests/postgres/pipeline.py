"""A table of a database, followed into bronze and upserted into silver."""

import polars as pl

import lakehouse_assets as lh

OP = pl.col("_op")


class Followed:
    def __init__(self, lake, database, table="t", keys=("id",), name="raw", url=None, **options):
        self.lake, self.database, self.table, self.keys = lake, database, table, keys
        self.raw = lh.bronze(name, lh.Postgres(url or database.url, table, **options))
        write = lh.Upsert(
            list(keys),
            sequence_by="_position",
            delete_when=OP == "d",
            truncate_when=OP == "t",
            exclude=["_op", "_position"],
        )

        def rows(events):
            return events.drop("_source_ts", "_delivery", "_row", "_ingested_at", "_rescued")

        rows.__name__ = f"{name}_rows"
        self.rows = lh.silver(self.raw, write=write)(rows)

    def allowing_gaps(self):
        return Followed(self.lake, self.database, self.table, self.keys, allow_gaps=True)

    def refresh(self):
        return self.lake.refresh(self.rows)[self.raw.name]

    def events(self, *columns):
        return (
            self.lake.table(self.raw)
            .scan()
            .sort("_delivery", "_row")
            .select(columns)
            .collect()
            .rows()
        )

    def check(self, *columns):
        """Refresh, and compare silver with the database."""
        report, columns = self.refresh(), columns or ("id", "v")
        listed = ", ".join(f'"{it}"' for it in columns)
        theirs = self.database.execute(f"SELECT {listed} FROM {self.table}")
        ours = self.lake.table(self.rows).scan().select(columns).collect().rows()
        assert sorted(ours, key=repr) == sorted(theirs, key=repr)
        return report


def slots(database):
    """How far each lasting slot has been confirmed."""
    query = """SELECT slot_name, (confirmed_flush_lsn - '0/0')::int8 FROM pg_replication_slots
        WHERE database = current_database() AND NOT temporary"""
    return dict(database.execute(query))


def log_end(database):
    return database.execute("SELECT (pg_current_wal_flush_lsn() - '0/0')::int8")[0][0]
