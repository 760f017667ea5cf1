"""What the server's catalog says of a table, and whether its changes can be followed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ingest.postgres.session import Session, identifier
from lakehouse_assets.state.postgres import Attribute, Shape

PUBLISHES_GENERATED = 180000
"""The first version that can publish stored generated columns."""

_NAMED = """
SELECT c.oid, format('%%I.%%I', nspname, relname)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, (VALUES (%s::text)) AS given(name),
    LATERAL (VALUES (relname::text), ('"' || replace(relname, '"', '""') || '"')) AS t(spelt),
    LATERAL (VALUES (nspname::text), ('"' || replace(nspname, '"', '""') || '"')) AS s(spelt)
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND strpos(replace(name, '""', '"'), relname) > 0
    AND (name = s.spelt || '.' || t.spelt OR name = t.spelt AND pg_table_is_visible(c.oid))
GROUP BY 1, 2 ORDER BY 2
"""
# One statement, so that all of it is of one moment.
_DESCRIBED = """
WITH RECURSIVE tree(oid, attached, command) AS (
    SELECT %s::oid, NULL::text, NULL::text
    UNION ALL SELECT inhrelid, i.xmin::text, i.cmin::text
    FROM tree JOIN pg_inherits i ON inhparent = tree.oid
), columns AS (
    SELECT a.xmin::text AS version, a.attnum, a.attname, a.atttypid, a.atttypmod, a.attndims,
        a.attgenerated, a.attrelid
    FROM tree JOIN pg_attribute a ON attrelid = tree.oid
    WHERE attached IS NULL AND attnum > 0 AND NOT attisdropped
), types(oid) AS (
    SELECT atttypid FROM columns
    UNION SELECT inside FROM types JOIN pg_type t USING (oid), unnest(ARRAY[typbasetype, typelem]
        || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)
        || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))
    ) AS inside
)
SELECT
    (SELECT json_agg(json_build_object(
        'oid', c.oid::int8, 'name', format('%%I.%%I', nspname, relname), 'kind', relkind,
        'file', relfilenode::int8, 'attached', attached, 'is_logged', relpersistence = 'p',
        'command', command::int8,
        'is_born_attached', attached = (SELECT xmin::text FROM pg_type WHERE oid = reltype),
        'identity', relreplident, 'is_filtered', row_security_active(c.oid),
        'may_use', has_schema_privilege(n.oid, 'USAGE'), 'schema', quote_ident(nspname),
        'may_read', has_table_privilege(c.oid, 'SELECT'),
        'has_deferrable', EXISTS (SELECT FROM pg_index
            WHERE indrelid = c.oid AND indisunique AND NOT indimmediate),
        'indexes', (SELECT json_object_agg(role, json_build_object(
                'is_deferrable', NOT indimmediate,
                'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid
                    AND attnum = ANY(indkey[0:indnkeyatts - 1]) ORDER BY attnum)))
            FROM pg_index, LATERAL (VALUES ('d', indisprimary), ('i', indisreplident)) v(role, has)
            WHERE indrelid = c.oid AND has AND indisvalid)
    ) ORDER BY attached IS NOT NULL, c.oid)
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace),
    (SELECT json_agg(json_build_array(
        attgenerated, attnum, attname, atttypid::int8, atttypmod, attndims, version,
        EXISTS (SELECT FROM tree JOIN pg_attribute a ON a.attrelid = tree.oid
            WHERE a.attname = columns.attname AND atthasmissing)
    ) ORDER BY attnum) FROM columns),
    (SELECT json_agg(json_build_array(e.oid::int8, e.xmin::text::int8))
    FROM types JOIN pg_enum e ON enumtypid = types.oid),
    (SELECT json_agg(json_build_array(oid::int8, (
        SELECT count(*) + count(*) FILTER (WHERE attisdropped)
        FROM pg_attribute WHERE attrelid = typrelid
    ))) FROM types JOIN pg_type USING (oid) WHERE typtype = 'c')
"""
# Rows that the transaction which made a partition put in before it attached it. Those of a
# savepoint have a number of their own, which the log lacks, and that of a command in between.
_FILLED = """
SELECT FROM {name} WHERE xmin::text = '{attached}' OR cmin::text::int8 BETWEEN 1 AND {command} - 1
    AND xmin::text NOT IN ({logged})
LIMIT 1
"""


@dataclass(frozen=True)
class SourceTable:
    shape: Shape
    relations: list[dict[str, Any]]
    """The table, and then its partitions."""
    unpublished: dict[str, str]
    """The generated columns that the log does not carry, with their `attgenerated`."""

    @property
    def name(self) -> str:
        """With its schema, and quoted for SQL."""
        return str(self.relations[0]["name"])

    @property
    def copy_statement(self) -> str:
        # Unlike COPY of a table, a query takes in partitions and generated columns.
        columns = ", ".join(identifier(it.name) for it in self.shape.columns)
        return f"COPY (SELECT {columns} FROM {self.name}) TO STDOUT"

    def unreadable(self, role: str) -> Iterator[str]:
        """What keeps a snapshot from being whole, each with the statement that mends it."""
        table = self.relations[0]
        if not table["may_use"]:
            schema = table["schema"]
            yield f"{role} may not use its schema: GRANT USAGE ON SCHEMA {schema} TO {role};"
        if not table["may_read"]:
            yield f"{role} may not read it: GRANT SELECT ON {self.name} TO {role};"
        if table["is_filtered"]:
            yield f"Row-level security hides rows from {role}: ALTER ROLE {role} BYPASSRLS;"

    def unfit(self, version: int) -> Iterator[str]:
        """Why its log would not tell all, or publishing it would make its writers fail."""
        table, identity = self.relations[0], self.relations[0]["identity"]
        if table["kind"] == "r" and len(self.relations) > 1:
            yield "Other tables inherit from it, and its log lacks their rows. Use lh.Database."
            return
        for it in self.relations:
            if it["kind"] not in "rp":
                yield f"{it['name']} is a view or a foreign table, with no log. Use lh.Database."
            elif not it["is_logged"]:
                yield f"{it['name']} writes no log: ALTER TABLE {it['name']} SET LOGGED;"
            elif fault := _identity_fault(it, table):
                yield fault
        if identity == "f" and self.unpublished and version >= PUBLISHES_GENERATED:
            yield (
                "With REPLICA IDENTITY FULL and a virtual column, publishing it would make its "
                f"updates fail. Give it a primary key: ALTER TABLE {self.name} REPLICA IDENTITY "
                "DEFAULT;"
            )
        if hidden := sorted(self.unpublished.keys() & {*self.shape.key}):
            yield f'Its key has the generated column "{hidden[0]}", which needs PostgreSQL 18.'


def find_table(session: Session, name: str) -> SourceTable | None:
    """`name` is `table` or `schema.table`, each as the catalog has it or in double quotes."""
    found = session.rows(_NAMED, name)
    if len(found) > 1:
        raise DeclarationError(
            f"{name!r} names both {found[0][1]} and {found[1][1]}. Write it as one of those."
        )
    return describe(session, found[0][0]) if found else None


def describe(session: Session, oid: int) -> SourceTable | None:
    [(relations, columns, labels, composites)] = session.rows(_DESCRIBED, oid)
    if not relations:
        return None
    published = ("", "s") if session.version >= PUBLISHES_GENERATED else ("",)
    indexes = relations[0]["indexes"] or {}
    shape = Shape(
        oid=oid,
        columns=tuple(Attribute(*it[1:]) for it in columns or () if it[0] in published),
        key=tuple((indexes.get("d") or indexes.get("i") or {}).get("columns", ())),
        files={it["oid"]: it["file"] for it in relations if it["kind"] == "r"},
        attached={it["oid"]: it["attached"] for it in relations[1:]},
        labels=dict(labels or ()),
        composites=dict(composites or ()),
    )
    unpublished = {it[2]: it[0] for it in columns or () if it[0] not in published}
    return SourceTable(shape, relations, unpublished)


def born_empty(session: Session, table: SourceTable, known: Shape, logged: str) -> set[int]:
    """The new partitions whose rows have all come through the log.

    `logged` is a query for the transactions that the slot has yet to pass.
    """

    def is_empty(it: dict[str, Any]) -> bool:
        if not it["is_born_attached"] or it["kind"] == "p":
            return bool(it["is_born_attached"])
        if it["file"] != it["oid"] or not (it["may_read"] and it["may_use"]):
            return False
        return not session.rows(_FILLED.format(**it, logged=logged))

    new = (it for it in table.relations[1:] if it["oid"] not in known.attached)
    return {it["oid"] for it in new if is_empty(it)}


def _identity_fault(relation: dict[str, Any], table: dict[str, Any]) -> str | None:
    name, identity, indexes = relation["name"], relation["identity"], relation["indexes"] or {}
    alter, primary = f"ALTER TABLE {name} REPLICA IDENTITY", indexes.get("d")
    if primary and primary["is_deferrable"]:
        return (
            f"{name} has a deferrable primary key, so its log can hold one key twice. "
            "Make the key NOT DEFERRABLE, or use lh.Database."
        )
    if relation["has_deferrable"] and not primary and "i" not in indexes:
        return (
            f"{name} has no primary key, and a deferrable unique one, so its log can hold one key "
            "twice. Make that NOT DEFERRABLE, or use lh.Database."
        )
    if identity != "f" and identity not in indexes:
        mend = f"{alter} DEFAULT;" if primary else f"Add a primary key, or run: {alter} FULL;"
        return f"{name} has no replica identity, so publishing it would make updates fail. {mend}"
    if identity == "i" and primary and not {*primary["columns"]} <= {*indexes["i"]["columns"]}:
        return f"The replica identity of {name} lacks its primary key: {alter} DEFAULT;"
    # The old row is labelled by the table's identity, but holds that of the partition.
    if table["identity"] == "f" != identity:
        return f"{name} has a narrower replica identity than its table: {alter} FULL;"
    sent = (table["indexes"] or {}).get(table["identity"])
    if sent and identity != "f" and not {*sent["columns"]} <= {*indexes[identity]["columns"]}:
        return f"{name} has another replica identity than its table: {alter} FULL;"
    return None
