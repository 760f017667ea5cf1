"""The scratch table, and the statements that the page's buttons fill in."""

from collections.abc import Sequence

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.model.properties import DELETION_VECTORS

TABLE = "default.orders"
FIRST_STATEMENT = """\
CREATE TABLE orders AS
SELECT order_id, customer, CAST(amount AS DECIMAL(10, 2)) AS amount, status
FROM VALUES
  (1, 'Ada', 120.00, 'delivered'), (2, 'Ben', 35.50, 'shipped'), (3, 'Chloe', 64.99, 'placed'),
  (4, 'Ada', 18.25, 'shipped'), (5, 'Dev', 250.00, 'placed'), (6, 'Ben', 9.99, 'placed')
  AS t(order_id, customer, amount, status)"""


def examples(ids: Sequence[int], version: int, *, has_vectors: bool) -> list[Json]:
    """Examples that fit the table as it is. `ids` are some of its keys in order, and the last."""
    first, second = [*ids, 1, 2][:2]
    new, earlier = max(ids, default=0) + 1, max(version - 1, 0)
    insert = (
        "INSERT INTO orders (order_id, customer, amount, status)\n"
        f"VALUES\n  ({new}, 'Ema', 22.00, 'placed'),\n  ({new + 1}, 'Finn', 75.40, 'placed')"
    )
    old_rows = (
        "A deletion vector hides the old row, and its file stays."
        if has_vectors
        else "Files never change, so the row's whole file is replaced by a copy."
    )
    return [
        _example("Insert", "New rows go into a new file. No old file is touched.", insert),
        _example("Update", old_rows, _raising(first, 10)),
        _example("Delete", old_rows, f"DELETE FROM orders\nWHERE order_id = {second}"),
        _example(
            "Merge",
            "One commit updates the order that exists, and inserts the one that does not.",
            f"MERGE INTO orders t\nUSING (VALUES ({first}, 5.00), ({new}, 40.00))\n"
            "  AS s(id, amount) ON t.order_id = s.id\n"
            "WHEN MATCHED THEN\n  UPDATE SET amount = t.amount + s.amount\n"
            "WHEN NOT MATCHED THEN\n  INSERT (order_id, customer, amount)\n"
            "  VALUES (s.id, 'Gus', s.amount)",
        ),
        _example(
            "Optimize",
            "Small files become one, with the same rows. Insert first, so that there are several.",
            "OPTIMIZE orders",
        ),
        _example(
            "Vacuum",
            "Deletes the files that only earlier versions need, which can then no longer be read. "
            "It makes no commit. Add DRY RUN to only list them.",
            "SET spark.databricks.delta.retentionDurationCheck.enabled = false;\n"
            "VACUUM orders RETAIN 0 HOURS",
        ),
        _example(
            "Restore",
            "A new commit puts an earlier version's files back. The history keeps what it undoes.",
            f"RESTORE TABLE orders\nTO VERSION AS OF {earlier}",
        ),
        _example(
            "Time travel",
            "An earlier version can be read for as long as its files are there.",
            f"SELECT * FROM orders\nVERSION AS OF {earlier}\nORDER BY order_id",
        ),
        _example(
            f"Turn deletion vectors {'off' if has_vectors else 'on'}",
            "With deletion vectors, a change hides rows and does not rewrite their files. Run "
            "this, then update or delete, and compare the files.",
            "ALTER TABLE orders SET TBLPROPERTIES (\n"
            f"  '{DELETION_VECTORS}' = {str(not has_vectors).lower()}\n)",
        ),
        _example(
            "Same row",
            "Both change one order. B worked from a value that A replaces, so B must fail.",
            _raising(first, 10),
            _raising(first, 20),
        ),
        _example(
            "Different rows",
            "Each changes another order. If the two share a file, B must do its work again.",
            _raising(first, 10),
            _raising(second, 20),
        ),
        _example(
            "Update and insert",
            "An insert reads no row, so nothing that A changes can make it wrong.",
            _raising(first, 10),
            insert,
        ),
    ]


def _raising(order: int, by: int) -> str:
    return f"UPDATE orders\nSET amount = amount + {by}\nWHERE order_id = {order}"


def _example(label: str, lesson: str, *scripts: str) -> Json:
    """With two scripts, it is a race."""
    return {"label": label, "lesson": lesson, "scripts": list(scripts)}
