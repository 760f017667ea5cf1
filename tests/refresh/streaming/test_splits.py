"""Random chains of streaming tables give the same rows however deliveries meet refreshes."""

import os
import random
from dataclasses import dataclass

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.ivm.drift import KINDS, drifted
from tests.tables import bag, by_delta_rs, land

ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "8"))
TYPES = {"id": pl.Int64, "seq": pl.Int64, "part": pl.String, "v": pl.Int64, "late": pl.Int64}
RAW = lh.bronze("raw", lh.Files("*.parquet"))
PARTS = pl.LazyFrame({"part": ["c", "b", "a"], "bonus": [3, 2, 1]})
ADDED = ["_file", "_delivery", "_row", "_ingested_at", "_rescued"]
v = pl.col("v")

STEPS = {
    "same": lambda t: t,
    "add": lambda t: t.with_columns(v + pl.col("seq")),
    "filter": lambda t: t.filter(v.fill_null(0) % 5 != 1),
    "sort": lambda t: t.sort("v", descending=True),
    "join": lambda t: PARTS.join(t, on="part").with_columns(v + pl.col("bonus")).drop("bonus"),
    "concat": lambda t: pl.concat([t.filter(part="b"), t.remove(part="b")]),
    "explode": lambda t: t.with_columns(v=pl.concat_list(v + 1, v)).explode("v"),
    "repartition": lambda t: t.with_columns(
        part=pl.when(v > 4).then(pl.lit("a")).otherwise("part")
    ),
    "negate numbers": lambda t: t.with_columns(
        -pl.selectors.by_name("v", "late", require_all=False)
    ),
}
WILDCARDS = {
    "drop_nulls": lambda t: t.drop_nulls(),
    "fill_null": lambda t: t.fill_null(0),
    "sum": lambda t: t.with_columns(v=pl.sum_horizontal(pl.selectors.integer())),
}
LAYOUTS = [{}, {"partition_by": "part"}, {"partition_by": ["part", "seq"]}, {"cluster_by": "v"}]
WRITES = {
    "append": lh.Append(),
    "last": lh.Upsert("id"),
    "highest": lh.Upsert("id", sequence_by="seq", delete_when=v == 3),
    "history": lh.Scd2("id", sequence_by="seq", delete_when=v == 3),
}


@dataclass
class Link:
    steps: list[str]
    write: str
    layout: dict

    def function(self):
        steps = [(STEPS | WILDCARDS)[name] for name in self.steps]

        def run(rows):
            rows = rows.drop(ADDED, strict=False)
            for step in steps:
                rows = step(rows)
            return rows

        return run

    def expected(self, rows):
        """One row at a time in plain Polars, and then the write mode in plain Python."""
        function = self.function()
        parts = [function(it.lazy()).collect() for it in (rows.clear(), *rows.iter_slices(1))]
        given = pl.concat(parts)
        if self.write == "append":
            return given
        latest = {}
        for row in given.iter_rows(named=True):
            latest[row["id"], 0 if self.write == "last" else row["seq"]] = row
        events = [latest[at] for at in sorted(latest)]
        if self.write == "history":
            schema = {**given.schema, "valid_from": pl.Int64, "valid_to": pl.Int64}
            return pl.DataFrame(spans(events), schema)
        now = {row["id"]: row for row in events}.values()
        return pl.DataFrame(
            [it for it in now if self.write == "last" or it["v"] != 3], given.schema
        )


def spans(events):
    rows, current = [], {}
    for event in events:
        row = current.get(event["id"])
        if row and all(row[name] == event[name] for name in event if name != "seq"):
            row["seq"] = event["seq"]
            continue
        if row:
            current.pop(event["id"])["valid_to"] = event["seq"]
        if event["v"] != 3:
            rows.append(event | {"valid_from": event["seq"], "valid_to": None})
            current[event["id"]] = rows[-1]
    return rows


def draw_chain(chance):
    def link(write):
        steps = chance.sample(list(STEPS), chance.randint(1, 2))
        if chance.random() < 0.12:
            steps.append(chance.choice(list(WILDCARDS)))
        return Link(steps, write, chance.choice(LAYOUTS))

    # An upsert holds only some of a key's images, so what keeps each image comes before it.
    writes = ["append"] * chance.randint(0, 2) + [chance.choice([*WRITES, "last"])]
    if writes[-1] in ("last", "highest") and chance.random() < 0.3:
        writes.append("highest")
    return [link(write) for write in writes]


def draw_deliveries(chance):
    count = chance.randint(2, 4)
    widened = chance.randint(1, count)

    def row(number):
        late = {"late": chance.choice([None, 1, 2])} if number >= widened else {}
        key = {"id": chance.randrange(4), "seq": chance.randrange(3)}
        return key | {"part": chance.choice("abc"), "v": chance.randrange(9)} | late

    files = [[row(number) for _ in range(chance.randint(1, 6))] for number in range(count)]
    return [pl.DataFrame(rows, {name: TYPES[name] for name in rows[0]}) for rows in files]


def declare(chain):
    tables = [RAW]
    for number, link in enumerate(chain):
        options = {"name": f"t{number}", "write": WRITES[link.write], **link.layout}
        tables.append(lh.silver(tables[-1], **options)(link.function()))
    return tables


def deliver(folder, tables, deliveries, depths, chance):
    """After each delivery, that many of the tables are refreshed, and some are then optimized."""
    lake = lh.Lakehouse(folder / "lake", folder / "landing")
    for number, (rows, depth) in enumerate(zip(deliveries, depths, strict=True)):
        rows.write_parquet(land(folder, f"{number}.parquet", ""))
        if depth:
            lake.refresh(tables[depth - 1])
            if chance.random() < 0.4:
                table = chance.choice(tables[:depth])
                lake.table(table).optimize(zorder_by=[] if table.cluster_by else ["v", "id"])
    return lake


def refusals(chain):
    """The only ones that such a chain may meet."""
    reasons = ["a wildcard or a selector"] * any({*it.steps} & {*WILDCARDS} for it in chain)
    if any(it.write != "append" for it in chain[:-1]):
        reasons += ["their old images would stay", "were deleted from its input"]
    return reasons


def check(tmp_path, seed):
    chance = random.Random(seed)
    chain, deliveries = draw_chain(chance), draw_deliveries(chance)
    tables, expected = declare(chain), [pl.concat(deliveries, how="diagonal")]
    for link in chain:
        expected.append(link.expected(expected[-1]))
    whole, before = len(tables), len(deliveries) - 1
    splits = [[0] * before, [whole] * before, [chance.randint(0, whole) for _ in range(before)]]
    for number, depths in enumerate(splits):
        try:
            lake = deliver(tmp_path / str(number), tables, deliveries, [*depths, whole], chance)
        except lh.RefreshError as error:
            if any(depths) and any(it in str(error) for it in refusals(chain)):
                continue
            raise
        for table, rows in zip(tables[1:], expected[1:], strict=True):
            found = by_delta_rs(lake.table(table)).select(rows.columns)
            assert bag(found) == bag(rows), (chain, depths, table.name)


SEEDS = range(ROUNDS)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_every_split_gives_the_rows_of_a_replay_or_says_why_it_cannot(tmp_path, seed):
    check(tmp_path, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(ROUNDS // 2))
def test_so_it_does_where_no_plan_can_be_read(tmp_path, seed):
    with drifted(KINDS[seed % len(KINDS)]):
        check(tmp_path, -1 - seed)
