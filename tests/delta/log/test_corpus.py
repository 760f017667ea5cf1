"""Tables that other engines wrote."""

import json
import shutil
import stat

import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.tables import bag, by_delta_rs, replayed


def writable_copy(corpus, name, tmp_path):
    copy = shutil.copytree(corpus / "delta" / name / "table", tmp_path / name)
    for path in [copy, *copy.rglob("*")]:
        path.chmod(path.stat().st_mode | stat.S_IWUSR)
    return copy


def test_every_table_reads_correctly(lake, corpus):
    folders = sorted((corpus / "delta").iterdir())
    for folder in folders:
        facts = json.loads((folder / "expected.json").read_text())
        table = lake.table(folder / "table")
        rows = table.scan().collect()
        assert (table.version, rows.height) == (facts["version"], facts["rows"]), folder.name
        assert sorted(rows.columns) == sorted(facts["columns"]), folder.name
        if (folder / "expected.parquet").exists():
            expected = pl.DataFrame(pq.read_table(folder / "expected.parquet"))
        else:
            expected = by_delta_rs(table)
        assert bag(rows) == bag(expected.select(rows.columns).cast(rows.schema)), folder.name
    print(f"{len(folders)} of {len(folders)} tables read correctly")
    assert len(folders) == 28


@pytest.mark.slow
def test_no_filter_skips_a_row_that_it_matches(lake, corpus):
    for folder in sorted((corpus / "delta").iterdir()):
        table = lake.table(folder / "table")
        rows = table.scan().collect()
        for values in (each for each in rows if not each.dtype.is_nested()):
            for edge in (values.sort(nulls_last=True).head(1), values.sort().tail(1)):
                where = pl.col(values.name) == pl.lit(edge.item(), values.dtype)
                found = table.scan().filter(where).select(pl.len()).collect().item()
                assert found == rows.filter(where).height, (folder.name, values.name)


def test_every_history_replays_to_its_table(lake, corpus):
    for folder in sorted((corpus / "delta").iterdir()):
        if folder.name != "type_widening":
            table = lake.table(folder / "table")
            rows = table.scan().collect()
            assert replayed(table.changes(0), rows.columns) == bag(rows), folder.name


def test_change_feed_equals_that_of_delta_rs(lake, corpus):
    for name in ("dv_cdf", "cdf_partitioned", "in_commit_timestamps"):
        table = lake.table(corpus / "delta" / name / "table")
        ours = table.changes(0).drop("_commit_timestamp").collect()
        theirs = pl.DataFrame(DeltaTable(table.uri).load_cdf(0).read_all())
        assert bag(ours) == bag(theirs.select(ours.columns)), name


def test_writes_to_other_engines_tables_are_read_back_by_delta_rs(lake, corpus, tmp_path):
    for folder in sorted((corpus / "delta").iterdir()):
        if folder.name in ("liquid_clustering", "type_widening"):
            continue
        table = lake.table(writable_copy(corpus, folder.name, tmp_path))
        rows = table.scan().collect()
        column = next((c for c in reversed(rows.get_columns()) if not c.dtype.is_nested()), None)
        where = pl.col(column.name).eq_missing(pl.lit(column[0], column.dtype))
        table.delete(where)
        table.append(rows.head(2))
        expected = bag(pl.concat([rows.remove(where), rows.head(2)]))
        assert bag(table.scan()) == expected, folder.name
        theirs = by_delta_rs(table).select(rows.columns).cast(rows.schema)
        assert bag(theirs) == expected, folder.name


def test_table_with_a_writer_feature_that_we_lack_is_not_written(lake, corpus, tmp_path):
    table = lake.table(writable_copy(corpus, "liquid_clustering", tmp_path))
    with pytest.raises(lh.LakehouseError, match="liquid, rowTracking"):
        table.append(table.scan())
    assert table.version == 0
