"""Tables as applications have them, each compared with the database's own SELECT."""

import time

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.postgres.pipeline import OP, Followed, slots
from tests.tables import rows_of

pytestmark = pytest.mark.server
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n)"


def many(item):
    return f"ARRAY(SELECT {item} FROM generate_series(1, 1500) n)"


def test_large_values_of_every_type_outlast_updates_and_changed_keys(lake, postgres):
    values = {
        "text": LARGE,
        "numeric(9, 2)[]": many("n / 7.0"),
        "timestamp[]": many("'2020-01-01'::timestamp + n * n * interval '1 s'"),
        "boolean[]": many("n % 2 = 0") + " || " + many("true"),
        "real[]": many("n"),
    }
    columns = {f"c{n}": it for n, it in enumerate(values)}
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v text)")
    for name, kind in columns.items():
        postgres.execute(f"ALTER TABLE t ADD {name} {kind}, ALTER {name} SET STORAGE EXTERNAL")
    postgres.execute(
        f"INSERT INTO t SELECT generate_series(1, 3), 'a', {', '.join(values.values())}"
    )
    postgres.execute("UPDATE t SET c0 = c0 || id")
    followed = Followed(lake, postgres)
    followed.refresh()
    for statements in [
        "UPDATE t SET v = 'b' WHERE id = 1; UPDATE t SET id = 9 WHERE id = 2",
        "; ".join(f"UPDATE t SET id = {new} WHERE id = {old}" for old, new in ("10", "31", "03")),
    ]:
        postgres.execute(statements)
        followed.check("id", "v", *columns)


def test_a_large_document_read_as_a_struct_outlasts_an_update(lake, postgres):
    postgres.execute(f"""CREATE TABLE t (id int PRIMARY KEY, v text, doc jsonb);
        INSERT INTO t VALUES (1, 'a', jsonb_build_object('n', 1, 's', {LARGE}))""")
    followed = Followed(lake, postgres, schema={"doc": pl.Struct({"n": pl.Int64, "s": pl.String})})
    followed.refresh()
    postgres.execute("UPDATE t SET v = 'b'")
    followed.check("id", "v", "doc")


def test_what_is_computed_from_a_large_value_outlasts_an_update(lake, postgres):
    postgres.execute(f"""CREATE TABLE t (id int PRIMARY KEY, v text, doc jsonb);
        INSERT INTO t VALUES (1, 'a', jsonb_build_object('n', 1, 's', {LARGE}))""")
    raw = Followed(lake, postgres).raw

    @lh.silver(raw, write=lh.Upsert(["id"], delete_when=OP == "d", exclude=["_op"]))
    def parsed(events):
        return events.select("id", "v", "_op", n=pl.col("doc").str.json_path_match("$.n"))

    lake.refresh(parsed)
    postgres.execute("UPDATE t SET v = 'b'")
    lake.refresh(parsed)
    assert rows_of(lake, parsed) == postgres.execute("SELECT id, v, doc ->> 'n' FROM t")


def test_a_partition_and_an_inheriting_table_are_followed_by_their_own_names(lake, postgres):
    postgres.execute("""
        CREATE TABLE base (id int, v text); CREATE TABLE t (PRIMARY KEY (id)) INHERITS (base);
        CREATE TABLE whole (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF whole DEFAULT; INSERT INTO part VALUES (7, 'z')""")
    both = [Followed(lake, postgres), Followed(lake, postgres, "part", name="part")]
    for statements in [
        "INSERT INTO t VALUES (1, 'a'); INSERT INTO whole VALUES (1, 'a')",
        "UPDATE base SET id = 2; UPDATE whole SET id = 2 WHERE id = 1",
        "TRUNCATE base, whole",
    ]:
        postgres.execute(statements)
        for it in both:
            it.check()


def test_a_join_in_gold_equals_the_databases(lake, postgres):
    postgres.execute("""
        CREATE TABLE film (code text NOT NULL UNIQUE, rating text);
        ALTER TABLE film REPLICA IDENTITY USING INDEX film_code_key;
        CREATE TABLE t (id int PRIMARY KEY, amount numeric(5, 2),
            code text REFERENCES film (code) ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO film VALUES ('a', 'G'), ('b', 'R');
        INSERT INTO t VALUES (1, 1.5, 'a'), (2, 2, 'b'), (3, 4, 'a')""")
    films = Followed(lake, postgres, "film", ["code"], name="films")

    @lh.gold(Followed(lake, postgres).rows, films.rows)
    def sales(paid, films):
        return paid.join(films, on="code").group_by("rating").agg(pl.col("amount").sum())

    query = "SELECT rating, sum(amount) FROM t JOIN film USING (code) GROUP BY 1 ORDER BY 1"
    for it in [
        "SELECT",
        "UPDATE film SET code = code || 'x'",
        "DELETE FROM film WHERE code = 'bx'",
    ]:
        postgres.execute(it)
        lake.refresh(sales)
        assert rows_of(lake, sales) == postgres.execute(query)


def test_after_a_trim_a_changed_key_that_lacks_a_value_stops_until_a_snapshot(lake, postgres):
    postgres.execute(f"""CREATE TABLE t (id int PRIMARY KEY, v text);
        INSERT INTO t SELECT n, {LARGE} || n FROM generate_series(1, 2) n""")
    raw = lh.bronze("raw", lh.Postgres(postgres.url, "t", allow_gaps=True), keep="1 day")
    write = lh.Upsert(["id"], delete_when=OP == "d", truncate_when=OP == "t", exclude=["_op"])
    rows = lh.silver(raw, name="rows", write=write)(lambda it: it.select("id", "v", "_op"))

    def check(statement):
        postgres.execute(statement)
        lake.refresh(rows)
        assert rows_of(lake, rows) == postgres.execute("TABLE t ORDER BY id")

    lake.refresh(rows)
    with clock.using(lambda: time.time() + 3 * 86_400):
        lake.maintain(rows)
        assert rows_of(lake, raw) == []
        check("UPDATE t SET id = id")
        with pytest.raises(lh.RefreshError, match="REPLICA IDENTITY FULL"):
            check("UPDATE t SET id = 9 WHERE id = 1")
        check(f"SELECT pg_drop_replication_slot('{min(slots(postgres))}')")


def test_a_numeric_that_is_kept_as_text_says_how_to_make_it_a_number(lake, postgres):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v numeric); INSERT INTO t VALUES (1, 9)")
    followed = Followed(lake, postgres)
    assert 'schema={"v": pl.Decimal(38, 9)}' in followed.refresh().warnings[0]
    postgres.execute("INSERT INTO t VALUES (2, 10.5)")
    assert followed.refresh().warnings == ()
    declared = Followed(lake, postgres, schema={"v": pl.Decimal(38, 9)})
    lake.refresh(declared.rows, reset=[declared.rows])
    query = "SELECT max(v) FROM t"
    found = lake.table(declared.rows).scan().select(pl.max("v")).collect().rows()
    assert found == postgres.execute(query)
