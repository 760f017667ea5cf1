"""Random expressions of a given kind, as templates whose holes name kinds.

An "inexact" value may differ in its last digits between engines, so it is only ever shown.
"""

import re

EXACT = ("int", "int", "decimal", "double", "text", "date", "time", "bool", "extreme")

_LITERALS = {
    "int": ["0", "1", "2", "3", "(-1)"],
    "decimal": ["0.0", "1.00", "2.5", "(-0.05)"],
    "double": ["5e-1", "1e0", "CAST('NaN' AS DOUBLE)"],
    "text": ["''", "'a'", "'ab'", "'it''s'"],
    "date": ["DATE '2024-02-29'", "DATE '2024-01-01'"],
    "time": ["CAST('2024-01-31 12:00:00' AS {ntz})"],
    "bool": ["true", "false"],
    "extreme": ["9223372036854775807", "9007199254740992"],
    "inexact": ["1e-1"],
}
_OF_ANY_KIND = """
    coalesce({T}, {T}) | CASE WHEN {bool} THEN {T} ELSE {T} END | CASE WHEN {bool} THEN {T} END
    nullif({T}, {T}) | greatest({T}, {T}) | least({T}, {T}) | if({bool}, {T}, NULL)
    CASE {int} WHEN 0 THEN {T} WHEN 1 THEN {T} END
"""
_SHARED = {
    "int": """
        ({int} + {int}) | ({int} - {int}) | ({int} * 2) | (- {int}) | abs({int}) | ({int} % 3)
        ({int} % nullif({int}, 0)) | length({text}) | (year({date}) - 2020) | month({date})
        day({date}) | quarter({date}) | hour({time}) | CAST({decimal} AS INT) | dayofweek({date})
        CAST({bool} AS INT) | CAST({int} AS BIGINT) | instr({text}, 'b')
        extract(month FROM {date})
    """,
    "decimal": """
        ({decimal} + {decimal}) | ({decimal} - {int}) | ({decimal} * 1.5) | ({decimal} * {int})
        (1 - {decimal}) | abs({decimal}) | (- {decimal}) | round({decimal}, 1) | floor({decimal})
        CAST({int} AS DECIMAL(12, 1)) | CAST({decimal} AS DECIMAL(14, 1)) | ({decimal} % 2)
        coalesce({decimal}, {int})
    """,
    "double": """
        ({double} + {double}) | ({double} - {int}) | ({double} * 2) | abs({double}) | (- {double})
        CAST({int} AS DOUBLE) | ({int} / 4) | coalesce({double}, {int})
    """,
    "text": """
        ({text} || {text}) | concat({text}, '-', {text}) | upper({text}) | lower({text})
        trim({text}) | substr({text}, 2, 1) | substring({text}, 1, 2) | replace({text}, 'a', 'b')
        CAST({int} AS STRING) | CAST({date} AS STRING) | CAST({extreme} AS STRING)
        left({text}, {int}) | concat_ws(',', {text}, {text}) | lpad({text}, 3, '*')
    """,
    "date": "({date} + 1) | ({date} - 30) | last_day({date}) | CAST({time} AS DATE)",
    "time": "({time} + INTERVAL 1 HOUR) | ({time} - INTERVAL 1 MONTH) | CAST({date} AS {ntz})",
    "bool": """
        ({U} = {U}) | ({U} < {U}) | ({U} >= {U}) | ({U} <> {U}) | ({int} = {int})
        ({int} <= {int})
        ({U} IS NULL) | ({U} IS NOT NULL) | ({U} IS DISTINCT FROM {U}) | ({bool} IS TRUE)
        ({U} IS NOT DISTINCT FROM {U}) | ({U} BETWEEN {U} AND {U}) | ({U} IN ({U}, {U}))
        ({int} IN (0, 2)) | ({int} NOT IN (1, NULL)) | ({text} IN ('a', '1')) | (NOT {bool})
        ({bool} AND {bool}) | ({bool} OR {bool}) | ({int} < {decimal}) | ({double} > {int})
        ({extreme} > {int}) | ({extreme} = {double}) | ({date} <= {time}) | ({date} > '2024-01-31')
        ({text} LIKE 'a%') | ({text} NOT LIKE '_') | ({text} ILIKE '%A%')
    """,
    "extreme": "TRY_CAST({extreme} AS INT) | ({extreme} % 1000)",
    "inexact": """
        ({int} / nullif({int}, 0)) | ({double} / 3) | CAST({decimal} AS DOUBLE) | ({extreme} / 7)
        sqrt(abs({int})) | ({double} * {decimal})
    """,
}
_OWN = {
    "spark": {
        "int": """
            ({int} div 2) | pmod({int}, 3) | datediff({date}, {date})
            TRY_CAST({text} AS INT)
        """,
        "decimal": "({decimal} / 3) | try_divide({decimal}, {int}) | ceil({decimal})",
        "text": "CAST({decimal} AS STRING) | date_format({date}, 'yyyy-MM') | nvl({text}, '?')",
        "date": "add_months({date}, 1) | trunc({date}, 'month') | ({date} + INTERVAL 1 MONTH)",
        "bool": "({U} <=> {U}) | ({text} RLIKE '^[ab]') | isnan({double})",
    },
    "duckdb": {
        "int": """
            ({int} // 2) | {decimal}::INT | ({date} - {date}) | date_diff('month', {date}, {date})
            TRY_CAST({text} AS INT) | [{int}, {int}][{int}] | len(string_split({text}, 'a'))
        """,
        "text": "{decimal}::VARCHAR | strftime({date}, '%Y-%m') | ({text})[1:2] | ({text}).upper()",
        "time": "({date} + INTERVAL 1 MONTH) | date_trunc('month', {time})",
        "bool": "({text} ~ '^[ab]') | ({int} IN [1, 2]) | isnan({double})",
        "inexact": "({int} / {int}) | ({decimal} / {int}) | epoch({time} - {time})",
    },
}
# These fail for some rows.
_FAILING = """
    ({extreme} + {int}) | (- {extreme}) | ({int} % {int}) | ({decimal} / {int}) | ({int} / {int})
    CAST({extreme} AS INT) | CAST({text} AS INT) | CAST({decimal} AS DECIMAL(3, 2))
    CAST({double} AS INT) | ({extreme} * 100000000000.5)
"""


def choices(templates):
    return [each.strip() for each in re.split(r" \| |\n", templates) if each.strip()]


class Expressions:
    def __init__(self, chance, dialect):
        self.chance, self.dialect = chance, dialect

    def of(self, kind, columns, depth=2):
        """`columns` maps the names in scope to their kinds."""
        chance = self.chance
        own = [name for name, its in columns.items() if its == kind]
        if kind == "list":
            return chance.choice(own)
        if depth <= 0 or (own and chance.random() < 0.4):
            return chance.choice(own) if own and chance.random() < 0.9 else self._literal(kind)
        templates = choices(_SHARED[kind]) + choices(_OWN[self.dialect].get(kind, ""))
        if kind != "inexact" and chance.random() < 0.2:
            templates = choices(_OF_ANY_KIND.replace("{T}", f"{{{kind}}}"))
        return self.filled(chance.choice(templates), columns, depth - 1)

    def failing(self, columns):
        return self.filled(self.chance.choice(choices(_FAILING)), columns, 0)

    def kind_in(self, columns):
        return self.chance.choice([each for each in columns.values() if each in EXACT] or EXACT)

    def filled(self, template, columns, depth):
        template = template.replace("{U}", f"{{{self.kind_in(columns)}}}")
        return re.sub(r"\{(\w+)\}", lambda hole: self._hole(hole[1], columns, depth), template)

    def _hole(self, kind, columns, depth):
        if kind == "ntz":
            return "TIMESTAMP_NTZ" if self.dialect == "spark" else "TIMESTAMP"
        return self.of(kind, columns, depth)

    def _literal(self, kind):
        return self.filled(self.chance.choice(_LITERALS[kind]), {}, 0)
