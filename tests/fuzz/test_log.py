import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.fuzz.fuzzing import randoms, text_of

PIECES = [*'a1 /\\=%+:.#?*"{}[],\t\n', "é", "%20", "..", "__HIVE_DEFAULT_PARTITION__", "null"]
VALUES = {
    "text": lambda rng: "a" * rng.choice([1, 200]) + text_of(rng, PIECES, 4),
    "whole": lambda rng: rng.choice([-(2**63), 2**63 - 1, 0, rng.randint(-999, 999)]),
    "decimal": lambda rng: Decimal(rng.randint(-9999, 9999)).scaleb(-9),
    "day": lambda rng: date(rng.choice([1, 999, 2026, 9999]), 12, rng.randint(1, 31)),
    "time": lambda rng: datetime(rng.choice([1, 1969, 9999]), 1, 1, 0, 0, 0, rng.randrange(9), UTC),
}


@pytest.mark.parametrize("kind", VALUES)
def test_partition_value_comes_back_as_it_was(lake, kind):
    values = [VALUES[kind](rng) for rng in randoms(1)]
    table = lake.create("t", pl.DataFrame({"part": [*values, None]}).with_row_index(), ["part"])
    assert table.scan().sort("index").collect()["part"].to_list() == [*values, None]


@pytest.mark.parametrize("kind", ["commitInfo", "protocol", "metaData", "add"])
def test_field_of_another_type_gives_the_right_rows_or_is_refused(lake, kind):
    table = lake.create("t", pl.DataFrame({"id": [1, 2]}))
    commit = Path(table.uri, "_delta_log", f"{0:020}.json")
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    [action] = [it for it in actions if kind in it]
    for name, before in list(action[kind].items()):
        for value in (None, 7, "x", [7], {"x": 7}):
            if type(value) is not type(before):
                action[kind][name] = value
                commit.write_text("\n".join(map(json.dumps, actions)))
                try:
                    found = table.history().height, table.scan().collect()["id"].to_list()
                except lh.LakehouseError:
                    continue
                assert found == (1, [1, 2]), (name, value)
        action[kind][name] = before
