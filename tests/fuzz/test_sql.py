import re
import shutil

import pytest

import lakehouse_assets as lh
from lakehouse_assets.sql.script import statements
from tests.fuzz.fuzzing import mutated, randoms, text_of

TABLE = """
CREATE TABLE t (id INT NOT NULL, name STRING, day DATE, s STRUCT<a: INT>) PARTITIONED BY (day)
TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true', 'delta.columnMapping.mode' = 'name');
INSERT INTO t (id, name, day) VALUES (1, 'a', '2026-01-01'), (2, NULL, NULL)
"""
STATEMENTS = """
SELECT * EXCEPT (s) FROM t VERSION AS OF 1 WHERE id IN (1, 2) ORDER BY 1 LIMIT 1
SELECT id FROM t@v1 UNION SELECT id FROM table_changes('t', 0, 1)
SELECT count(*) FROM t TIMESTAMP AS OF '2999-01-01' JOIN (DESCRIBE HISTORY t) h ON id = version
WITH c AS (SELECT 3 AS id) INSERT INTO t BY NAME SELECT * FROM c
INSERT OVERWRITE t PARTITION (day = '2026-01-02') (id) VALUES (4)
INSERT INTO t REPLACE WHERE id = 1 SELECT * FROM t WHERE id = 1
UPDATE t AS x SET name = 'b', s.a = id + 1 WHERE x.id = 1
DELETE FROM t WHERE day < DATE '2026-02-01'
MERGE WITH SCHEMA EVOLUTION INTO t USING (VALUES (1)) v(id) ON t.id = v.id WHEN MATCHED THEN DELETE
MERGE INTO t USING t v ON t.id = v.id WHEN NOT MATCHED BY SOURCE AND id > 0 THEN UPDATE SET id = 1
CREATE TABLE u (a DECIMAL(5, 2) COMMENT 'x', b ARRAY<VARCHAR(3)>, CONSTRAINT c CHECK (a > 0))
CREATE OR REPLACE TABLE u USING DELTA CLUSTER BY (id) AS SELECT id FROM t
CREATE OR REPLACE TEMPORARY VIEW w AS SELECT 1
ALTER TABLE t ADD COLUMNS (s.b MAP<STRING, INT> FIRST, c INT AFTER id)
ALTER TABLE t RENAME COLUMN name TO label
ALTER TABLE t DROP COLUMNS IF EXISTS (name)
ALTER TABLE t ALTER COLUMN id DROP NOT NULL
ALTER TABLE t ADD CONSTRAINT c CHECK (id > 0)
ALTER TABLE t SET TBLPROPERTIES ('delta.targetFileSize' = 100, delta.appendOnly = true)
COMMENT ON TABLE t IS 'x'
RESTORE TABLE t TO VERSION AS OF 0
OPTIMIZE t WHERE day = '2026-01-01' ZORDER BY (id)
REORG TABLE t APPLY (PURGE)
VACUUM t RETAIN 200 HOURS DRY RUN
DESCRIBE HISTORY t LIMIT 1
SHOW TABLES IN default LIKE 't*'
SHOW TBLPROPERTIES t ('x')
SET spark.databricks.delta.properties.defaults.appendOnly = false
""".strip().splitlines()
TOKEN = re.compile(r"'[^']*'|\w+|\S")
# None of these can spell a URL, or a path outside the test's folder.
ODD = "NULL -1 0 1.5 1e999 99999999999999999999 1L 0x '' `` `*` '[' x'f' :p ? ; ' ` /* -- \0 é ²"
WORDS = [[it] for it in sorted(set(TOKEN.findall(" ".join(STATEMENTS))))]
WORDS += [[it] for it in ODD.split(" ")] * 5


def test_damaged_statement_gives_a_result_or_one_of_our_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lh.Lakehouse("start").sql(TABLE)
    crashes, ran = {}, 0
    for rng in randoms(30):
        text = " ".join(mutated(rng, TOKEN.findall(rng.choice(STATEMENTS)), WORDS))
        shutil.rmtree("lake", ignore_errors=True)
        shutil.copytree("start", "lake")
        try:
            lh.Lakehouse("lake").sql(text)
            ran += 1
        except lh.LakehouseError as error:
            if "Panic" in str(error) or "INTERNAL" in str(error):
                crashes[text] = str(error)
        except Exception as error:
            crashes[text] = repr(error)
    assert not crashes, "\n".join(f"{text!r}: {error}" for text, error in crashes.items())
    assert ran


@pytest.mark.parametrize("item", ["a + 1", "a b", "a IN (1)", "1", "'a'"])
def test_star_leaves_out_only_columns(lake, item):
    with pytest.raises(lh.LakehouseError, match="EXCEPT takes the names of columns"):
        lake.sql(f"SELECT * EXCEPT ({item}) FROM (SELECT 1 AS a, 2 AS b)")


PIECES = [*";'\"`\\\n r", "--", "/*", "*/", "é", ":p", "{", "%", "$", "@v1", "\\n", "\t"]


def literal(rng, text):
    quote = rng.choice("'\"")
    if quote not in text and rng.random() < 0.3:
        return f"r{quote}{text}{quote}"
    inner = text.replace("\\", "\\\\").replace(quote, rng.choice(["\\", quote]) + quote)
    return quote + inner + quote


def blank(rng):
    inner = text_of(rng, [*";'\"`\\ ", "--"], 4)
    return rng.choice([" ", "\n", f" --{inner} \n", f" /* {inner} */ ", f" /* /* {inner} */ ; */ "])


def test_script_is_cut_only_between_statements():
    for rng in randoms(50):
        parts = [f"SELECT{blank(rng)}{literal(rng, text_of(rng, PIECES, 5))}" for _ in range(3)]
        script = "".join(f"{blank(rng)}{part};" for part in parts)
        assert [it.text for it in statements(script)] == parts
        damaged = mutated(rng, script, PIECES)
        assert all(damaged.startswith(it.text, it.offset) for it in statements(damaged))


@pytest.mark.parametrize("kind", ["text", "name"])
def test_quoted_text_comes_back_as_it_was(lake, kind):
    for rng in randoms(1):
        texts = [f"{at}{text_of(rng, PIECES, 6)}" for at in range(20)]
        if kind == "text":
            items = [f"{literal(rng, it)}{blank(rng)}AS c{at}" for at, it in enumerate(texts)]
        else:
            items = [f"1 AS{blank(rng)}`{it.replace('`', '``')}`" for it in texts]
        found = lake.sql(f"SELECT {', '.join(items)}")
        assert list(found.row(0) if kind == "text" else found.columns) == texts
