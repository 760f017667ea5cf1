"""The page's script decides on skipping by itself, so it is held to the library's decisions."""

import math
import operator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.model.cells import page_texts

pytestmark = pytest.mark.browser

TESTS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "is null": lambda column, _: column.is_null(),
    "is not null": lambda column, _: column.is_not_null(),
}
FILES_READ = """(filters) => {
  const table = currentTable();
  const entry = latestOf(table);
  const live = filesAt(table, entry.version).filter((it) => it.fate !== "removed");
  const indexes = new Map(table.definitions[entry.definition].filters);
  return filters.map(([name, operator, text]) => {
    const column = table.ranges[indexes.get(name)];
    const value = KINDS[column.kind].read(text);
    const isRead = (it) => mustRead(column, rangeOf(column, it.index), operator, value);
    return value === null ? null : live.filter(isRead).map((it) => it.file.path);
  });
}"""
NOON = datetime(2026, 1, 22, 12, tzinfo=UTC)
VALUES = {
    "long": pl.Series([-(2**63), 2**53, 2**53 + 1, 2**53 + 2, 2**63 - 2, 2**63 - 1]),
    "small": pl.Series(map(Decimal, ["-1.5", "-0.01", "0", "0.01", "0.1", "22"])),
    "large": pl.Series(
        [Decimal(f"{10**24 + step}.01") for step in (0, 1, 2, 10**9, 10**12, 10**24)]
    ),
    "single": pl.Series([-0.0, 0.1, 0.2, 0.3, 1e30, math.inf], dtype=pl.Float32),
    "double": pl.Series([-1e300, 0.0, 0.1, 0.1 + 0.2, 5.0, math.nan]),
    "text": pl.Series(["B", "a" * 70, "a" * 70 + "b", "\uffff", "\U0001f600", "\U0001f601"]),
    "day": pl.Series([date(1, 1, 1), *(date(1969, 12, 29) + timedelta(it) for it in range(5))]),
    "time": pl.Series([NOON + timedelta(microseconds=it) for it in (0, 1, 1000, 1001, 3000, 9000)]),
    "flag": pl.Series([False, False, True, True, False, True]),
}


def assert_same_decisions(page, table, most_values):
    """Gives how many of the filters skip a file."""
    snapshot = load_snapshot(Catalog("unused").named_or_at(table.uri))
    names = page.evaluate("currentTable().definitions.at(-1).filters.map(([name]) => name)")
    rows, filters, expected = table.scan().collect(), [], []
    for name in names:
        values = rows[name].drop_nulls().unique().sort()
        values = values.gather_every(len(values) // most_values + 1)
        for index, text in enumerate(page_texts(values)):
            for word, test in TESTS.items():
                where = test(pl.col(name), pl.lit(values[index], values.dtype))
                filters.append([name, word, text])
                files = files_matching(snapshot.metadata, snapshot.files, where)
                expected.append({file.path for file in files})
    found = page.evaluate(FILES_READ, filters)
    for asked, paths, wanted in zip(filters, found, expected, strict=True):
        assert paths is not None, asked
        assert set(paths) == wanted, asked
    return sum(len(paths) < len(snapshot.files) for paths in expected)


@pytest.mark.parametrize("partition_by", [(), ("long", "small", "day", "time", "flag")])
def test_page_skips_the_files_that_a_scan_skips(lake, visit, partition_by):
    rows = pl.DataFrame(VALUES)
    table = lake.create("t", rows.clear(1), partition_by)
    for part in (rows[:2], rows[2:3], pl.concat([rows[3:5], rows.clear(1)]), rows[5:]):
        table.append(part)
    assert assert_same_decisions(visit("t"), table, 10) > 250


def test_page_skips_the_same_files_of_other_engines(lake, corpus, visit):
    for name in ("column_mapping_partitioned", "decimals", "timestamp_ntz", "type_widening"):
        table = lake.table(corpus / "delta" / name / "table")
        assert assert_same_decisions(visit(table.uri), table, 3) > 0, name


def test_quoted_value_skips_the_files_that_the_bare_one_does(lake, visit):
    names = ['"A"', "O'Brien", "shipped"]
    rows = pl.DataFrame({"name": names, "n": [1, 2, 3], "day": VALUES["day"][1:4]})
    table = lake.create("t", rows[:1])
    table.append(rows[1:2])
    table.append(rows[2:])
    page = visit("t")
    page.get_by_role("tab", name="Files").click()
    verdicts = page.get_by_role("group", name="Ranges").locator("tbody .chip")
    # The value that the page starts with has quotes of its own.
    assert verdicts.all_text_contents() == ["read", "skipped", "skipped"]
    for column, file, spellings in [
        ("name", 2, ["shipped", "'shipped'", '"shipped"', " 'shipped' ", "\u201cshipped\u201d"]),
        ("name", 1, ["O'Brien", "'O''Brien'", '"O\'Brien"']),
        ("n", 1, ["2", "'2'"]),
        ("day", 2, ["1969-12-31", "'1969-12-31'", "DATE '1969-12-31'"]),
    ]:
        page.get_by_label("Column").select_option(column)
        for text in spellings:
            page.get_by_label("Value").fill(text)
            wanted = ["read" if at == file else "skipped" for at in range(3)]
            assert verdicts.all_text_contents() == wanted, text
