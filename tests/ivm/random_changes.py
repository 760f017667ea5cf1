"""Random tables, and random writes to them by us and by delta-rs."""

import polars as pl
from deltalake import DeltaTable, write_deltalake

from tests.ivm.random_plans import SCHEMA, VALUES, random_rows

_SWITCHES = ("delta.enableChangeDataFeed", "delta.enableDeletionVectors")


def create(lake, name, chance):
    properties = {switch: chance.choice(["true", "false"]) for switch in _SWITCHES}
    partition_by = chance.choice([(), (), ["k"], ["t"]])
    return lake.create(name, random_rows(chance, 12), partition_by, properties=properties)


def change(table, chance):
    chance.choice([_by_us, _by_us, _by_delta_rs])(table, chance)


def _new_rows(chance):
    rows = random_rows(chance, chance.randint(1, 4))
    return pl.concat([rows, rows.head(chance.randint(0, 2))])


def _by_us(table, chance):
    where = pl.col(name := chance.choice(["k", "g", "v"])).eq_missing(chance.choice(VALUES[name]))
    action = chance.random()
    if action < 0.35:
        table.append(_new_rows(chance))
    elif action < 0.65:
        column = chance.choice(list(SCHEMA))
        table.update(where, set={column: pl.lit(random_rows(chance, 1)[column]).first()})
    elif action < 0.9:
        table.delete(where if chance.random() < 0.95 else pl.lit(True))
    else:
        table.overwrite(pl.concat([table.scan().remove(where).collect(), random_rows(chance, 3)]))


def _by_delta_rs(table, chance):
    theirs, action = DeltaTable(table.uri), chance.random()
    where = chance.choice([f"k = {chance.randrange(6)}", f"v > {chance.randrange(8)}", "g IS NULL"])
    if action < 0.25:
        write_deltalake(theirs, _in_utc(_new_rows(chance)), mode="append")
    elif action < 0.55:
        # Its change files leave out rows that take each other's values.
        values = chance.choice([{"v": "7 - v"}, {"k": "5 - k"}, {"v": "v + 1", "g": "'a'"}])
        theirs.update(values, predicate=chance.choice([where, None]))
    elif action < 0.7:
        theirs.delete(where)
    elif action < 0.85:
        rows = _in_utc(_new_rows(chance).unique("v", keep="first", maintain_order=True))
        merge = theirs.merge(rows, "t.v = s.v", source_alias="s", target_alias="t")
        merge.when_matched_update({"g": "s.g", "f": "s.f"}).when_not_matched_insert_all().execute()
    else:
        theirs.optimize.compact()


def _in_utc(rows):
    return rows.with_columns(pl.col("z").dt.convert_time_zone("UTC"))
