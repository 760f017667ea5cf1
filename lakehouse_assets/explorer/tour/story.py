"""The steps of the tour. The tests check them against the tutorial."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Scene:
    title: str
    text: str
    sql: str = ""
    level: Literal["rows", "files", "log", "upkeep"] = "rows"
    table: str = "orders"
    version: int | None = None
    """The version to show, if not the latest."""
    filter: tuple[str, str, str] | None = None
    is_refused: bool = False

    @property
    def writes(self) -> bool:
        return bool(self.sql) and not self.is_refused and not self.sql.startswith("SELECT")


_COUPON = """\
INSERT INTO orders BY NAME
SELECT 9 AS order_id, 'Finn' AS customer, 40.00 AS amount, 'placed' AS status,
       DATE '2026-01-23' AS order_date, 'WELCOME10' AS coupon;"""
_AUTO_MERGE = "SET spark.databricks.delta.schema.autoMerge.enabled"
_SHOP_7 = ("shop", "=", "7")

STORY = (
    Scene(
        "Six rows",
        "A Delta table is a folder of Parquet files, and a log that says which of them make up "
        "each version. The first commit makes version 0 of a shop's orders.",
        """\
CREATE TABLE orders USING DELTA AS
SELECT order_id, customer, CAST(amount AS DECIMAL(10, 2)) AS amount, status, order_date
FROM VALUES
  (1, 'Ada',   120.00, 'delivered', DATE '2026-01-19'),
  (2, 'Ben',    35.50, 'shipped',   DATE '2026-01-19'),
  (3, 'Chloe',  64.99, 'placed',    DATE '2026-01-20'),
  (4, 'Ada',    18.25, 'shipped',   DATE '2026-01-20'),
  (5, 'Dev',   250.00, 'placed',    DATE '2026-01-21'),
  (6, 'Ben',     9.99, 'placed',    DATE '2026-01-21')
  AS t(order_id, customer, amount, status, order_date);""",
    ),
    Scene(
        "Append two",
        "The new rows go into a new file, and the old one is not touched. The log knows each "
        "file's range, so a search for order 7 opens only one of the two.",
        """\
INSERT INTO orders VALUES
  (7, 'Ema', 22.00, 'placed', '2026-01-22'),
  (8, 'Ada', 75.40, 'placed', '2026-01-22');""",
        "files",
        filter=("order_id", "=", "7"),
    ),
    Scene(
        "Update one",
        "A Parquet file never changes. The commit adds a corrected copy of the file that held "
        "order 3, and takes the old one out of the table, though not off the disk.",
        "UPDATE orders SET status = 'shipped' WHERE order_id = 3;",
        "files",
    ),
    Scene(
        "What a commit is",
        "That update is one small JSON file in the log, with a remove and an add. It appears "
        "whole or not at all, so no reader sees half of a change.",
        level="log",
    ),
    Scene(
        "Time travel",
        "The old file is still there, so version 1 can still be read. In it, order 3 is only "
        "placed.",
        "SELECT * FROM orders VERSION AS OF 1;",
        version=1,
    ),
    Scene(
        "A mistake",
        "Order 8 was to be cancelled, but this deletes all that its customer ever ordered.",
        "DELETE FROM orders WHERE customer = 'Ada';",
    ),
    Scene(
        "Restore",
        "A restore is a new commit that puts the old files back on the list. Nothing is copied, "
        "and the mistake stays in the history.",
        "RESTORE TABLE orders TO VERSION AS OF 2;",
        "files",
    ),
    Scene(
        "A new column is refused",
        "Rows that do not fit the table's schema make no commit.",
        _COUPON,
        is_refused=True,
    ),
    Scene(
        "A new column is allowed",
        "Once that is allowed, the column is added in the same commit as the row. Older files "
        "are not rewritten: their rows read it as null.",
        f"{_AUTO_MERGE} = true;\n{_COUPON}\n{_AUTO_MERGE} = false;",
    ),
    Scene(
        "Merge",
        "The shop's database sends changes, flagged as an insert, an update or a delete. One "
        "commit applies them all.",
        """\
MERGE INTO orders AS t
USING (
  SELECT * FROM VALUES
    ('i', 10, 'Gus',  15.00, 'placed',    DATE '2026-01-23', NULL),
    ('u',  5, 'Dev', 225.00, 'shipped',   DATE '2026-01-21', 'LOYAL'),
    ('d',  8, 'Ada',  75.40, 'cancelled', DATE '2026-01-22', NULL)
    AS changes(op, order_id, customer, amount, status, order_date, coupon)
) AS s
ON t.order_id = s.order_id
WHEN MATCHED AND s.op = 'd' THEN DELETE
WHEN MATCHED THEN UPDATE SET *
WHEN NOT MATCHED AND s.op <> 'd' THEN INSERT *;""",
    ),
    Scene(
        "Optimize",
        "Writes leave small files, which are slow to read. OPTIMIZE makes one of them, and "
        "changes no row.",
        "OPTIMIZE orders;",
        "files",
    ),
    Scene(
        "Turn the change feed on",
        "Settings live in the log too, so changing one makes a version. This one also upgrades "
        "the protocol: from now on, a writer must know the feature.",
        "ALTER TABLE orders SET TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true');",
        "log",
    ),
    Scene(
        "An update's two images",
        "With the feed on, a commit records each changed row as it was and as it is, so that "
        "others can follow the table without reading all of it.",
        "UPDATE orders SET status = 'delivered' WHERE order_id = 2;",
    ),
    Scene(
        "A checkpoint",
        "Every tenth version, the whole state is saved as a checkpoint, so that a reader need "
        "not replay the log from the start.",
        "INSERT INTO orders VALUES (11, 'Hana', 58.00, 'placed', '2026-01-24', NULL);",
        "log",
    ),
    Scene(
        "Vacuum: a dry run",
        "The files of earlier versions still take up space. A vacuum usually spares seven days "
        "of them. This dry run asks what would go if it spared none.",
        """\
SET spark.databricks.delta.retentionDurationCheck.enabled = false;
VACUUM orders RETAIN 0 HOURS DRY RUN;""",
        "upkeep",
    ),
    Scene(
        "Vacuum",
        "The latest version is whole, but the past is gone. The log still tells of version 0, "
        "whose rows can no longer be read.",
        "VACUUM orders RETAIN 0 HOURS;",
        version=0,
    ),
    Scene(
        "When a filter skips nothing",
        "Another table. These visits are stored by id, so every file has every shop, and a "
        "filter on shop must open them all.",
        """\
CREATE TABLE visits USING DELTA TBLPROPERTIES ('delta.targetFileSize' = '20000') AS
SELECT id, id * 7 % 100 AS shop, id * 13 % 365 AS day FROM range(20000);""",
        "files",
        "visits",
        filter=_SHOP_7,
    ),
    Scene(
        "Z-order",
        "Z-order sorts by shop and day at once. The ranges shrink, and the same filter now "
        "skips files. Try one on day too.",
        "OPTIMIZE visits ZORDER BY (shop, day);",
        "files",
        "visits",
        filter=_SHOP_7,
    ),
    Scene(
        "Deletion vectors",
        "A last table. With deletion vectors, a delete marks its rows as hidden instead of "
        "rewriting their file. Ben is out of the table, and still on the disk.",
        """\
CREATE TABLE customers USING DELTA AS SELECT DISTINCT customer FROM orders;
ALTER TABLE customers SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true');
DELETE FROM customers WHERE customer = 'Ben';""",
        "files",
        "customers",
    ),
    Scene(
        "Purge",
        "A purge rewrites the files that have hidden rows, and a vacuum then deletes the old "
        "ones. That ends the tour: run lakehouse explore to see your own tables this way.",
        "REORG TABLE customers APPLY (PURGE);\nVACUUM customers RETAIN 0 HOURS;",
        "files",
        "customers",
    ),
)
