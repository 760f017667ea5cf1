"""Random queries whose rows SQL leaves no engine a choice about."""

import random
from dataclasses import dataclass
from itertools import count

from tests.sql.differential.expressions import EXACT, Expressions, choices
from tests.sql.differential.tables import COLUMNS, NAMES

_KINDS = {name: kind for name, (kind, _, _) in COLUMNS.items()}
_AGGREGATES = {
    "int": """
        count(*) | count({U}) | count(DISTINCT {U}) | sum({int}) | sum({int}) | sum(DISTINCT {int})
        min({int}) | max({int}) | count_if({bool})
    """,
    "decimal": "sum({decimal}) | sum({decimal}) | max({decimal}) | sum(DISTINCT {decimal})",
    "double": "sum({double}) | min({double}) | max({double})",
    "text": "min({text}) | max({text})",
    "date": "min({date}) | max({date})",
    "bool": "bool_and({bool}) | bool_or({bool})",
    "extreme": "min({extreme}) | max({extreme})",
    "inexact": """
        avg({int}) | avg({decimal}) | avg({double}) | avg(DISTINCT {int}) | stddev_samp({int})
        var_pop({decimal}) | median({int}) | covar_pop({int}, {int})
    """,
}
_RANKS = {
    "rank()": "int",
    "dense_rank()": "int",
    "percent_rank()": "inexact",
    "cume_dist()": "inexact",
}
_BY_PLACE = "row_number() | ntile(3) | lag({T}) | lead({T}, 2) | first_value({T}) | last_value({T})"
_FRAMES = ("UNBOUNDED PRECEDING AND CURRENT ROW", "1 PRECEDING AND 1 FOLLOWING")
_FRAMES += ("CURRENT ROW AND UNBOUNDED FOLLOWING", "2 PRECEDING AND 1 PRECEDING")
_DIRECTIONS = ("", "", " DESC", " NULLS LAST", " DESC NULLS FIRST")
_JOINS = (
    "JOIN",
    "JOIN",
    "LEFT JOIN",
    "LEFT JOIN",
    "RIGHT JOIN",
    "FULL JOIN",
    "SEMI JOIN",
    "ANTI JOIN",
)
_SETS = ("UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL")


@dataclass(frozen=True)
class Rows:
    sql: str
    columns: dict


@dataclass(frozen=True)
class Query:
    seed: int
    dialect: str
    sql: str
    may_fail: bool


def random_query(seed, dialect):
    writer = _Writer(random.Random(f"{seed} {dialect}"), dialect)
    chance, clause = writer.chance, ""
    if chance.random() < 0.08:
        # Only here must every engine compute each row's value, and so fail alike.
        rows = writer.source(0)
        value, where = writer.scalars.failing(rows.columns), writer.value("bool", rows.columns)
        return Query(seed, dialect, f"SELECT {value} AS v FROM {rows.sql} WHERE {where}", True)
    if chance.random() < 0.2:
        common = writer.query(1)
        clause, writer.tables["w"] = f"WITH w AS ({common.sql}) ", common.columns
    return Query(seed, dialect, clause + writer.query(chance.choice([1, 1, 2])).sql, False)


class _Writer:
    def __init__(self, chance, dialect):
        self.chance, self.dialect, self.numbers = chance, dialect, count()
        self.scalars = Expressions(chance, dialect)
        self.value = self.scalars.of
        self.tables = dict.fromkeys(NAMES, _KINDS)

    def query(self, depth):
        forms = [self.plain] * 3 + [self.grouped] * 3 + [self.windowed] * 2
        forms += [self.combined, self.top] if depth else []
        return self.chance.choice(forms)(depth)

    def source(self, depth):
        alias = f"t{next(self.numbers)}"
        if depth and self.chance.random() < 0.3:
            rows = self.query(depth - 1)
            sql, columns = f"({rows.sql})", rows.columns
        else:
            sql = self.chance.choice([*self.tables, *["w"] * 2 * ("w" in self.tables)])
            columns = self.tables[sql]
        return Rows(f"{sql} {alias}", {f"{alias}.{name}": kind for name, kind in columns.items()})

    def matching(self, left, right):
        """A condition between two sides' columns: mostly an equality."""
        kinds = [each for each in left.values() if each in EXACT and each in right.values()]
        kind = self.chance.choice([*kinds, *["int"] * 6 * ("int" in kinds)] or ["int"])
        one, other = (
            self.value(kind, side, int(self.chance.random() < 0.2)) for side in (left, right)
        )
        return f"{one} {self.chance.choice(['='] * 8 + ['IS NOT DISTINCT FROM', '<'])} {other}"

    def from_clause(self, depth):
        chance, rows = self.chance, self.source(depth)
        sql, columns = rows.sql, rows.columns
        for _ in range(chance.choice([0, 0, 1, 1, 2]) if depth else chance.choice([0, 0, 1])):
            other, kind = self.source(depth), chance.choice(_JOINS)
            on = self.matching(columns, other.columns)
            if chance.random() < 0.35:
                word = chance.choice(["AND"] * 4 + ["OR"])
                on += f" {word} {self.value('bool', columns | other.columns, 1)}"
            sql += f" {kind} {other.sql} ON {on}"
            columns = columns if kind[:4] in ("SEMI", "ANTI") else columns | other.columns
        if "list" in columns.values() and chance.random() < 0.1:
            items, alias = self.value("list", columns), f"t{next(self.numbers)}"
            lateral = f" LATERAL VIEW {chance.choice(['', 'OUTER '])}explode({items}) {alias} AS e"
            sql += lateral if self.dialect == "spark" else f", unnest({items}) {alias}(e)"
            columns = columns | {f"{alias}.e": "int"}
        tests = [self.test(columns, depth) for _ in range(chance.choice([0, 0, 1, 1, 2]))]
        where = f" WHERE {chance.choice([' AND ', ' OR ']).join(tests)}" if tests else ""
        return Rows(f"FROM {sql}{where}", columns)

    def test(self, columns, depth):
        chance = self.chance
        if not depth or chance.random() < 0.55:
            return self.value("bool", columns)
        negated, form = chance.choice(["", "NOT "]), chance.random()
        if form < 0.3:
            symbol = chance.choice(["<", "=", ">="])
            return f"{self.value('int', columns, 1)} {symbol} {self.scalar(columns)}"
        inner = self.source(depth - 1)
        if form < 0.65:
            return f"{negated}EXISTS (SELECT 1 {self.correlated(inner, columns, 0.9)})"
        kind = chance.choice(["int", "int", self.scalars.kind_in(columns)])
        listed = (
            f"SELECT {self.value(kind, inner.columns, 1)} {self.correlated(inner, columns, 0.3)}"
        )
        return f"{self.value(kind, columns, 1)} {negated}IN ({listed})"

    def correlated(self, inner, outer, share):
        tests = [self.matching(inner.columns, outer)] if self.chance.random() < share else []
        tests += [self.value("bool", inner.columns, 1)] if self.chance.random() < 0.4 else []
        return f"FROM {inner.sql}" + (f" WHERE {' AND '.join(tests)}" if tests else "")

    def scalar(self, outer):
        inner = self.source(0)
        return (
            f"(SELECT {self.aggregate('int', inner.columns)} {self.correlated(inner, outer, 0.7)})"
        )

    def aggregate(self, kind, columns, *, is_window=False):
        known = choices(_AGGREGATES[kind])
        known = [it for it in known if not (is_window and ("DISTINCT" in it or "median" in it))]
        call = self.scalars.filled(self.chance.choice(known), columns, 1)
        if not is_window and self.chance.random() < 0.15:
            call += f" FILTER (WHERE {self.value('bool', columns, 1)})"
        return call

    def select(self, items, rest, word="SELECT"):
        """`items` are pairs of an expression and its kind."""
        names = [f"c{next(self.numbers)}" for _ in items]
        listed = ", ".join(f"{sql} AS {name}" for (sql, _), name in zip(items, names, strict=True))
        kinds = {name: kind for (_, kind), name in zip(items, names, strict=True)}
        return Rows(f"{word} {listed} {rest}", kinds)

    def kinds(self, columns, most=4):
        return ["int", *(self.scalars.kind_in(columns) for _ in range(self.chance.randrange(most)))]

    def plain(self, depth, kinds=None, *, is_exact=False):
        chance, rows = self.chance, self.from_clause(depth)
        items = [(self.value(it, rows.columns), it) for it in kinds or self.kinds(rows.columns)]
        if chance.random() < 0.15:
            return self.select(items, rows.sql, "SELECT DISTINCT")
        if depth and not kinds and chance.random() < 0.2:
            items.append((self.scalar(rows.columns), "int"))
        if not (kinds or is_exact) and chance.random() < 0.3:
            items.append((self.value("inexact", rows.columns), "inexact"))
        return self.select(items, rows.sql)

    def grouped(self, depth):
        chance, rows = self.chance, self.from_clause(depth)
        names = [name for name, kind in rows.columns.items() if kind in EXACT]
        keys = chance.sample(names, min(len(names), chance.choice([0, 1, 1, 1, 2, 2, 3])))
        items, clause = [(key, rows.columns[key]) for key in keys], ""
        listed, form = ", ".join(keys), chance.random()
        if keys and form < 0.3:
            sets = (
                f"GROUPING SETS (({listed}), ({keys[-1]}), {chance.choice(['()', f'({keys[0]})'])})"
            )
            clause = chance.choice([f"ROLLUP ({listed})", f"CUBE ({listed})", sets])
            items += [(f"CAST(grouping({keys[0]}) AS INT)", "int")] * chance.randrange(2)
        elif keys and form < 0.5:
            items[0] = self.value(items[0][1], {keys[0]: items[0][1]} | rows.columns), items[0][1]
            is_constant = not any(name in items[0][0] for name in rows.columns)
            items[0] = (keys[0], items[0][1]) if is_constant else items[0]
            clause = chance.choice(["ALL", ", ".join(sql for sql, _ in items)])
        elif keys:
            clause = listed
        for kind in ["int", *chance.choices(list(_AGGREGATES), k=chance.randrange(3))]:
            items.append((self.aggregate(kind, rows.columns), kind))
        if chance.random() < 0.2:
            items.append(
                (f"coalesce({self.aggregate('int', rows.columns)}, 0) * 2 - count(*)", "int")
            )
        rest = rows.sql + (f" GROUP BY {clause}" if clause else "")
        if chance.random() < 0.25:
            rest += f" HAVING {self.aggregate('int', rows.columns)} {chance.choice(['>', '<='])} 1"
        return self.select(items, rest)

    def ordering(self, names):
        return ", ".join(name + self.chance.choice(_DIRECTIONS) for name in names)

    def windowed(self, depth):
        chance, rows = self.chance, self.plain(depth, is_exact=True)
        columns, names = rows.columns, list(rows.columns)

        def partition():
            keys = chance.sample(names, min(len(names), chance.choice([0, 1, 1, 1, 2])))
            return f"PARTITION BY {', '.join(keys)} " if keys else ""

        # Only equal rows tie in this order, and all that count rows share it.
        total = f"{partition()}ORDER BY {self.ordering(chance.sample(names, len(names)))}"
        items = list(columns.items())
        for _ in range(chance.randint(1, 3)):
            form, kind = chance.random(), chance.choice(list(_AGGREGATES))
            call, frame = self.aggregate(kind, columns, is_window=True), chance.choice(_FRAMES)
            if form < 0.2:
                call, kind = chance.choice(list(_RANKS.items()))
                window = f"{partition()}ORDER BY {self.ordering([chance.choice(names)])}"
            elif form < 0.45:
                call, window = chance.choice(choices(_BY_PLACE)), total
                kind = self.scalars.kind_in(columns) if "{T}" in call else "int"
                call = call.replace("{T}", self.value(kind, columns, 1))
            elif form < 0.65:
                window = f"{total} ROWS BETWEEN {frame}"
            elif form < 0.85:
                window = f"{partition()}ORDER BY {self.ordering(names[:1])} RANGE BETWEEN {frame}"
            else:
                window = partition()
            items.append((f"{call} OVER ({window})", kind))
        rest = f"FROM ({rows.sql}) t{next(self.numbers)}"
        if chance.random() < 0.25:
            rest += f" QUALIFY {chance.choice(['row_number()', 'rank()'])} OVER ({total}) <= 2"
        return self.select(items, rest)

    def combined(self, depth):
        kinds = self.kinds({}, 2)
        first, *rest = (self.plain(depth - 1, kinds) for _ in range(self.chance.choice([2, 2, 3])))
        sql = first.sql + "".join(f" {self.chance.choice(_SETS)} {each.sql}" for each in rest)
        return Rows(sql, first.columns)

    def top(self, depth):
        rows = self.query(depth - 1)
        names = [name for name, kind in rows.columns.items() if kind in EXACT]
        order = self.ordering(self.chance.sample(names, len(names)))
        cut = f"LIMIT {self.chance.randint(1, 5)}{self.chance.choice(['', '', ' OFFSET 1'])}"
        source = f"({rows.sql}) t{next(self.numbers)}"
        sql = f"SELECT {', '.join(names)} FROM {source} ORDER BY {order} {cut}"
        return Rows(sql, {name: rows.columns[name] for name in names})
