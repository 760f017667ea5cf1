import json
from datetime import datetime

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import rows_of

MACROS = {"macro.shop.lately": {"depends_on": {"macros": ["macro.dbt.is_incremental"]}}}


def node(name, code="select 1 as n", kind="model", **fields):
    file = f"{kind}s/{name}.{'csv' if kind == 'seed' else 'sql'}"
    place = {"database": "db", "schema": "main", "package_name": "shop", "original_file_path": file}
    return {"resource_type": kind, "name": name, "compiled_code": code, **place, **fields}


def source(name, table, schema="raw", **fields):
    return node(table, kind="source", source_name=name, schema=schema, **fields)


@pytest.fixture
def manifest(tmp_path):
    """Write a manifest in which every model depends on every source."""

    def write(*nodes, adapter="spark", flags=None):
        (target := tmp_path / "target").mkdir(exist_ok=True)
        named = {f"{it['resource_type']}.{number}": it for number, it in enumerate(nodes)}
        sources = {k: v for k, v in named.items() if v["resource_type"] == "source"}
        rest = {
            k: {"depends_on": {"nodes": [*sources]}, **named[k]} for k in named if k not in sources
        }
        metadata = {"adapter_type": adapter, "project_name": "shop", "invocation_id": "1"}
        whole = {"metadata": metadata, "nodes": rest, "sources": sources, "macros": MACROS}
        (target / "manifest.json").write_text(json.dumps(whole))
        (target / "run_results.json").write_text(json.dumps({**whole, "args": flags or {}}))
        return target / "manifest.json"

    return write


RECENT = node(
    "recent",
    config={"materialized": "incremental"},
    raw_code="{{ config(post_hook='analyze {{ this }}') }} select 1 as n {{ lately() }}",
    depends_on={"macros": ["macro.shop.lately"]},
)
BRANCH = "{%- if is_incremental() %} where n > (select max(n) from {{ this }}) {% endif -%}"
LATELY = "{% if is_incremental() %} where n > 7 {% endif %}"


def incremental(raw, **config):
    return node("a", config={"materialized": "incremental", **config}, raw_code=raw)


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        *(
            ([incremental(raw)], {}, r"is_incremental\(\).*--full-refresh")
            for raw in (
                f"{{# {BRANCH} #}} {LATELY}",
                f"{{% if var('exact') %}} {BRANCH} {{% else %}} {LATELY} {{% endif %}}",
                f"{{% set last %}} {BRANCH} {{% endset %}} where n > {{{{ value_of(last) }}}}",
                "{% if is_incremental() %} where n > {{ value_of('{{ this }}') }} {% endif %}",
            )
        ),
        ([node("a", "select * from (select * from db.b.c where false limit 0)")], {}, "--empty"),
        ([node("a", None)], {}, r"models/a\.sql is not compiled"),
        ([node("a", language="python")], {}, "a Python model"),
        ([node("a", kind="snapshot")], {}, r"snapshot.*lh\.Scd2"),
        ([node("a")], {"adapter": "snowflake"}, "adapter snowflake"),
        ([node("a")], {"flags": {"empty": True}}, "--empty"),
        ([node("a", kind="seed")], {}, r"seeds/a\.csv is not in"),
        ([node("a", schema="my-schema")], {}, "not a table name"),
        ([node("a"), node("a", database="other")], {}, "one database"),
        ([node("a"), source("crm", "people")], {}, r'crm\.people.*lh\.external\("raw\.people"\)'),
        ([node("a", "\nselect * from elsewhere")], {}, r"(?s)a\.sql, as compiled.*line 2"),
        ([node("a"), node("b", "select m from db.main.a")], {}, r'b\.sql.*no column "m"'),
        ([RECENT], {}, r"is_incremental\(\).*--full-refresh"),
        (
            [node("a", "select * from db.main.a", config={"materialized": "incremental"})],
            {},
            r"\{\{ this \}\}.*--full-refresh",
        ),
    ],
)
def test_what_cannot_be_run_is_refused(manifest, nodes, options, message):
    with pytest.raises(lh.LakehouseError, match=message):
        lh.dbt_models(manifest(*nodes, **options))


def test_other_json_is_refused(tmp_path):
    (path := tmp_path / "catalog.json").write_text("{}")
    with pytest.raises(lh.LakehouseError, match="not a dbt manifest"):
        lh.dbt_models(path)


def test_an_incremental_model_is_taken_from_a_full_refresh(manifest):
    assert "main.recent" in lh.dbt_models(manifest(RECENT, flags={"full_refresh": True}))
    assert "main.a" in lh.dbt_models(manifest(incremental(LATELY, full_refresh=True)))
    blocks = "{% set n = 1 %}{% for it in [1] %}{% if it %}{% endif %}{% endfor %}"
    assert "main.a" in lh.dbt_models(manifest(incremental(blocks + LATELY + BRANCH)))


def test_datasets_stand_for_sources_and_for_what_cannot_be_run(manifest):
    names = ["raw.a", "crm.b", "bronze.c", "silver.d"]
    nodes = [*(source("crm", it) for it in "abc"), node("d", kind="snapshot")]
    code = "select * from `db`.`raw`.`a`, db.raw.b, db.raw.c, db.main.d"
    (model,) = lh.dbt_models(manifest(node("a", code), *nodes), map(lh.external, names))
    assert {it.name for it in model.inputs} == {*names}

    twins = source("crm", "c"), source("shop", "c", schema="shop")
    with pytest.raises(lh.LakehouseError, match="no dataset is the source"):
        lh.dbt_models(manifest(node("a"), *twins), lh.external("bronze.c"))
    reader = node("a", "select * from db.raw.c", depends_on={"nodes": ["source.1"]})
    with pytest.raises(lh.LakehouseError, match=r"no dataset is the source crm\.c"):
        lh.dbt_models(manifest(reader, *twins), lh.external("shop.c"))


def test_a_seed_has_dbts_values_and_types(manifest, tmp_path):
    (seed := tmp_path / "seeds/a.csv").parent.mkdir()
    seed.touch()
    (rows,) = lh.dbt_models(manifest(node("a", kind="seed"), adapter="duckdb"))
    seed.write_text(
        'size,day,minute,at\n5" long,2020-13-45,2020-01-02 03:04,2020-01-02T03:04:05\n'
        '3" long,2020-01-02\n"a\n\nb"\n'
    )
    assert rows().rows() == [
        ('5" long', "2020-13-45", "2020-01-02 03:04", datetime(2020, 1, 2, 3, 4, 5)),
        ('3" long', "2020-01-02", None, None),
        ("a\n\nb", None, None, None),
    ]
    for text, cause in (
        ("a\n1,2", "line 2: it has more"),
        ('a\n"1', "line 2"),
        ("a,A", "own name"),
    ):
        seed.write_text(text)
        with pytest.raises(lh.LakehouseError, match=cause):
            rows()


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        ("1e3|1.50E+1|.0|1_000|-0|2.", pl.Int32, [1000, 15, 0, 1000, 0, 2]),
        ("1e3|1e-3|inf", pl.Float64, [1000.0, 0.001, float("inf")]),
        (' "5"|  "x"| "a""b"', pl.String, ["5", '  "x"', 'a"b']),
        (' "x|y"', pl.String, [' "x', 'y"']),
        # dbt-duckdb fails on these.
        ("1e10|3000000000", pl.Int64, [10**10, 3 * 10**9]),
        ("1e30", pl.Float64, [1e30]),
        ("Nan|1", pl.String, ["Nan", "1"]),
    ],
)
def test_a_seed_spells_numbers_and_quotes_as_in_dbt(manifest, tmp_path, cells, dtype, values):
    (seed := tmp_path / "seeds/a.csv").parent.mkdir()
    seed.write_text("id,v\n" + "".join(f"1,{cell}\n" for cell in cells.split("|")))
    (rows,) = lh.dbt_models(manifest(node("a", kind="seed"), adapter="duckdb"))
    assert (rows()["v"].dtype, rows()["v"].to_list()) == (dtype, values)


@pytest.mark.slow
def test_a_seed_holds_what_its_file_has_now(lake, manifest, tmp_path):
    (seed := tmp_path / "seeds/codes.csv").parent.mkdir()
    seed.write_bytes(b"\xef\xbb\xbfid ;zip;name\r\n1;007;a\r\n  \r\n2;010;NULL\r\n\r\n")
    config = {"delimiter": ";", "column_types": {"zip": "string"}}
    reader = node("zips", "select zip from db.main.codes")
    models = lh.dbt_models(manifest(node("codes", kind="seed", config=config), reader))
    lake.refresh(models)
    assert rows_of(lake, "main.codes") == [(1, "007", "a"), (2, "010", None)]
    assert lake.table("main.codes").scan().collect_schema()["id"] == pl.Int64
    assert {it.mode for it in lake.refresh(models).values()} == {"skip"}
    (warning,) = lake.erase(models, where=pl.col("id") == 1).warnings
    assert "main.codes still has 1 such row(s). Take them out of its seed" in warning
    seed.write_text("id;zip;name\n2;010;\n3;300;c\n")
    report = lake.refresh(models, strategy="incremental")["main.zips"]
    assert (report.mode, rows_of(lake, "main.zips")) == ("incremental", [("010",), ("300",)])


@pytest.mark.slow
def test_the_sensors_build_a_seed_and_follow_its_file(lake, manifest, tmp_path):
    from tests.assets.deployment import deploy

    (seed := tmp_path / "seeds/codes.csv").parent.mkdir()
    seed.write_text("id\n1\n")
    total = node("total", "select sum(id) as n from db.main.codes")
    deployment = deploy(tmp_path, lh.dbt_models(manifest(node("codes", kind="seed"), total)))
    deployment.settle()
    seed.write_text("id\n1\n2\n")
    assert set().union(*deployment.settle()) == {"main.codes", "main.total"}
    assert rows_of(lake, "main.total") == [(3,)]
