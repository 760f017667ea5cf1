"""dbt's generic tests, as rules."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock

ROWS = lh.external("raw.rows")
ID = {"id": pl.Int64}
PLACE = {"database": "db", "schema": "main", "package_name": "shop", "original_file_path": "a.yml"}
NODES = {
    "model.a": {"compiled_code": "select * from db.raw.rows", "depends_on": {"nodes": ["rows"]}},
    "model.b": {"compiled_code": "select id from db.main.a"},
    "seed.kinds": {"original_file_path": "kinds.csv"},
}


def check(name, kind, column, on="model.a", to=None, config=None, macro="dbt", **arguments):
    return {
        **PLACE,
        "resource_type": "test",
        "name": name,
        "attached_node": on,
        "config": config or {},
        "depends_on": {
            "nodes": [*filter(None, (to, on))],
            "macros": [f"macro.{macro}.test_{kind}"],
        },
        "test_metadata": {"name": kind, "kwargs": {"column_name": column, **arguments}},
    }


@pytest.fixture
def project(tmp_path):
    def declare(*tests, adapter="duckdb"):
        (tmp_path / "target").mkdir(exist_ok=True)
        (tmp_path / "kinds.csv").write_text("kind\nx\ny\n")
        nodes = {
            name: PLACE | dict(zip(("resource_type", "name"), name.split("."), strict=True)) | it
            for name, it in NODES.items()
        }
        source = {**PLACE, "resource_type": "source", "schema": "raw", "name": "rows"}
        whole = {
            "metadata": {"adapter_type": adapter, "project_name": "shop"},
            "nodes": nodes | {f"test.{number}": it for number, it in enumerate(tests)},
            "sources": {"rows": source},
        }
        (path := tmp_path / "target/manifest.json").write_text(json.dumps(whole))
        return lh.dbt_models(path, ROWS)

    return declare


def failed(reports):
    return {name: it.failed for report in reports.values() for name, it in report.checks.items()}


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["duckdb", "spark"])
def test_tests_count_as_in_dbt_and_leave_a_running_project_its_rows(lake, project, adapter):
    given = {"id": [1, 1, 2, None, None], "Kind": ["x", "z", None, "z", "y"]}
    rows = lake.create("raw.rows", pl.DataFrame(given))
    lake.refresh(project(adapter=adapter))
    warn = {"severity": "WARN"}
    models = project(
        check("ids", "unique", "ID", config=warn),
        check("some_ids", "unique", "id", config={"where": "kind <> 'z' -- new"}),
        check("pairs", "unique", "id || '-' || kind"),
        check("has_id", "not_null", "id", config={"error_if": ">5"}),
        check("kinds", "accepted_values", "kind", values=["x", "y"], config=warn),
        check("small", "accepted_values", "id", values=[1, 2], config=warn),
        check("known", "relationships", "kind", to="seed.kinds", field="kind", config=warn),
        check("in_source", "relationships", "id", on="model.b", to="rows", field="id"),
        check("own", "relationships", "id", field="id"),
        check("text", "relationships", "cast(id as string)", to="rows", field="id"),
        check("seed", "unique", "kind", on="seed.kinds"),
        check("off", "unique", "id", config={"enabled": False}),
        check("redefined", "unique", "id", macro="shop"),
        adapter=adapter,
    )
    reports = lake.refresh(models["b"], strategy="strict")
    passing = dict.fromkeys(["some_ids", "pairs", "small", "in_source", "own", "text", "seed"], 0)
    assert failed(reports) == passing | {"ids": 2, "has_id": 2, "kinds": 2, "known": 2}
    assert {(it.rows_added, it.rows_removed) for it in reports.values()} == {(0, 0)}

    rows.delete(pl.col("Kind") == "z")
    rows.append(pl.DataFrame({"id": [3], "Kind": ["w"]}))
    counts = failed(lake.refresh(models, strategy="strict"))
    assert counts == passing | {"ids": 0, "has_id": 1, "kinds": 1, "known": 1, "small": 1}

    rows.append(pl.DataFrame({"id": [3], "Kind": ["x"]}))
    with pytest.raises(lh.RefreshError, match=r'"some_ids".*id=.3.*severity: warn') as raised:
        lake.refresh(models)
    assert raised.value.reports["main.b"].mode == "blocked"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("adapter", "daily", "always"),
    [
        ("duckdb", ["day < current_date", "age(day) > interval 0 day"], ["ago('1 hour')"]),
        ("spark", ["day <= DATE 'yesterday'"], ["getdate()", "TIMESTAMP 'now'", "now()"]),
    ],
)
def test_a_condition_on_the_clock_is_checked_again(
    lake, project, monkeypatch, adapter, daily, always
):
    def row(at):
        return pl.DataFrame({"id": [None], "day": at.date(), "due": at}, schema_overrides=ID)

    def counts_at(at):
        monkeypatch.setattr(clock, "now_ms", lambda: int(at.timestamp() * 1000))
        report = lake.refresh(models["a"], strategy="incremental")["main.a"]
        return report.mode, [it.failed for it in report.checks.values()]

    conditions = [*daily, *(f"due < {it}" for it in always)]
    configs = ({"where": it, "severity": "warn"} for it in conditions)
    tests = (check(f"t{n}", "not_null", "id", config=it) for n, it in enumerate(configs))
    models, start = project(*tests, adapter=adapter), datetime(2100, 1, 1, tzinfo=UTC)
    rows = lake.create("raw.rows", row(start + timedelta(days=1)))
    rows.append(row(start + timedelta(days=5, hours=3)))
    assert counts_at(start)[1] == [0] * len(conditions)
    assert counts_at(start + timedelta(days=5)) == ("incremental", [1] * len(conditions))
    assert counts_at(start + timedelta(days=5, hours=9))[0] == "skip"
    rows.append(row(start + timedelta(days=9)))
    assert counts_at(start + timedelta(days=5, hours=9))[1][len(daily) :] == [2] * len(always)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["duckdb", "spark"])
def test_what_dbt_can_test_raises_no_false_alarm(lake, project, adapter):
    given = {"tags": [["a"], None], "current_time_zone": ["x", "over"], "paid": [True, False]}
    lake.create("raw.rows", pl.DataFrame(given))
    where = "a.current_time_zone <> 'x' -- don't select these"
    models = project(
        check("nested", "not_null", "tags", config={"severity": "warn"}),
        check("named", "not_null", "tags", config={"where": where, "severity": "warn"}),
        check("flags", "accepted_values", "paid", values=[True, False]),
        check("any", "unique", "paid", config={"error_if": ">=1"}),
        adapter=adapter,
    )
    reports = lake.refresh(models["a"])
    assert failed(reports) == {"nested": 1, "named": 1, "flags": 0, "any": 0}
    assert reports["main.a"].checks["any"].action == "fail"


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        (check("t", "unique", "id", on=None), "not on a model or a seed"),
        (check("t", "relationships", "id", to="model.b", field="id"), "main.b is refreshed after"),
        (check("t", "not_null", "id", config={"where": "id in (from b)"}), "a subquery"),
        (check("t", "unique", "rank() over (order by id)"), "a window"),
        (check("t", "not_null", "id", config={"where": "id in (select 1)"}), "a subquery"),
        (check("t", "accepted_values", "id", values=["{{ var('a') }}"]), "Jinja"),
    ],
)
def test_one_that_cannot_be_a_rule_is_named_in_a_warning(project, test, cause):
    with pytest.warns(UserWarning, match=rf"not run: t \(a\.yml\), since .*{cause}"):
        assert not any(it.table_rules for it in project(test))
