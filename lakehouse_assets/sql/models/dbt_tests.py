"""dbt's four generic tests as rules across rows, which remove no row and rebuild no table."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.ivm.day import Calendar
from lakehouse_assets.ivm.query import read_query
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.expectations import SIGN, Action, Keys, TableRule, Variation, rule_name
from lakehouse_assets.model.pipeline import Models, gather
from lakehouse_assets.sql.lowering.query import parsed, query
from lakehouse_assets.sql.models.dbt_manifest import Manifest, Node
from lakehouse_assets.sql.models.function import Query

_KINDS = ("unique", "not_null", "accepted_values", "relationships")
_COLUMN = re.compile(r"""(\w+)|"([^"]+)"|`([^`]+)`""")
_ANY_FAILURE = re.compile(r" *((!=|<>|>) *0|>= *1) *")
_SIGN = "lakehouse_row_sign"


class _UnfitError(Exception):
    """The test cannot be a rule."""


@dataclass(frozen=True)
class _SqlKeys(Keys):
    """The value of an expression, in the rows that a condition picks."""

    source: Query
    has_users_sql: bool
    _last: dict[str, Variation | None] = field(default_factory=dict, compare=False, repr=False)
    """What `varies` found for the last schema, since each look at the table asks."""

    @property
    def logic(self) -> object:
        return [self.source.text, self.source.dialect]

    def varies(self, schema: pl.Schema) -> Variation | None:
        if not self.has_users_sql:
            return None
        with suppress(KeyError):
            return self._last[repr(schema)]
        with (calendar := Calendar()).applying():
            read = read_query(self.of, [schema])
        is_unseen = read.outside.unseen or read.plan is None
        found: Variation | None = "always" if is_unseen else "daily" if calendar.asked else None
        self._last.clear()
        self._last[repr(schema)] = found
        return found

    def columns(self, known: Iterable[str]) -> list[str]:
        text = self.source.text.lower()
        return [it for it in known if re.search(rf"(?<!\w){re.escape(it.lower())}(?!\w)", text)]

    def of(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        with self.source.blamed():
            given = rows.rename({SIGN: _SIGN})
            keyed = query(self.source.text, dialect=self.source.dialect, tested=given)
        return super().of(keyed.rename({_SIGN: SIGN}))


def with_tests(
    models: Models, manifest: Manifest, dialect: str, find: Callable[[Node], Dataset | None]
) -> Models:
    """`find` gives the dataset of a model, seed or source, if it has one."""
    own = {it.name: it for it in models}
    graph = {it.name: {each.name for each in it.upstream} for it in gather(models)}
    rules: dict[str, dict[str, TableRule[Dataset]]] = defaultdict(dict)
    unfit = []
    for identifier, test in sorted(manifest.nodes.items()):
        if not _is_generic(test):
            continue
        try:
            tested = manifest.nodes.get(test.attached_node or "")
            if (table := tested and find(tested)) is None or own.get(table.name) is not table:
                raise _UnfitError("it is not on a model or a seed that is a table here")
            assert tested is not None
            rule = _rule(test, tested, dialect)
            if rule.kind == "references":
                parent = _parent(test, manifest, find)
                graph |= {
                    it.name: {e.name for e in it.upstream}
                    for it in gather(parent)
                    if it.name not in graph
                }
                _add_edge(graph, table.name, parent.name)
                rule = replace(rule, parent=parent, meaning=f"{rule.meaning} of {parent.name}")
        except _UnfitError as cause:
            unfit.append(f"{test.name} ({test.original_file_path}), since {cause}")
            continue
        if rule.name in rules[table.name]:
            rule = replace(rule, name=rule_name(identifier))
        rules[table.name][rule.name] = rule
    if unfit:
        warnings.warn(f"These dbt tests are not run: {'; '.join(unfit)}.", stacklevel=3)
    return _attached(models, rules)


def _is_generic(test: Node) -> bool:
    """Whether it is one of the four, and dbt's own: a project can give the name another macro."""
    about = test.test_metadata
    if about is None or about.name not in _KINDS or not test.config.enabled:
        return False
    macros = (it.split(".") for it in test.depends_on.macros)
    is_redefined = any(it[1] != "dbt" and it[-1] == f"test_{about.name}" for it in macros)
    return about.namespace in (None, "dbt") and not is_redefined


def _rule(test: Node, tested: Node, dialect: str) -> TableRule[Dataset]:
    assert test.test_metadata is not None
    kind, given, config = test.test_metadata.name, test.test_metadata.kwargs, test.config
    column, name = str(given.get("column_name") or ""), rule_name(test.name)
    # A threshold lets dbt go on with some failures, and so no failure may stop a refresh here.
    is_plain = config.fail_calc == "count(*)" and _ANY_FAILURE.fullmatch(config.error_if)
    action: Action = "fail" if config.severity.lower() == "error" and is_plain else "warn"
    among = f", where {config.where}" if config.where else ""

    def keys(breach: str | None = None) -> Keys:
        conditions, plain = [it for it in (config.where, breach) if it], _plain_column(column)
        if plain and not conditions:
            return Keys((plain,))
        # A null has no value to show, and so its column may have any type.
        value = "CAST(NULL AS STRING)" if kind == "not_null" else column
        text = _text(value, tested, conditions, dialect)
        source = _by_row(Query(text, dialect, f"{test.original_file_path}, test {name}"))
        is_ours = kind == "not_null" and plain and plain == column.strip() and not config.where
        return _SqlKeys((plain or column,), source, has_users_sql=not is_ours)

    if kind == "unique":
        return TableRule(
            name, "unique", keys(), action, f"no two rows have the same {column}{among}"
        )
    if kind == "not_null":
        breach = f"({column}) IS NULL"
        return TableRule(name, "forbidden", keys(breach), action, f"{column} is not null{among}")
    if kind == "accepted_values":
        if not isinstance(values := given.get("values"), list):
            raise _UnfitError("its values are not a list")
        mark = "'" if given.get("quote", True) else ""
        listed = ", ".join(f"{mark}{it}{mark}" for it in values)
        meaning = f"{column} is one of {listed}{among}"
        return TableRule(name, "forbidden", keys(f"({column}) NOT IN ({listed})"), action, meaning)
    if (other := _plain_column(str(given.get("field")))) is None:
        raise _UnfitError("its field is not a column")
    meaning = f"each {column}{among and among + ','} is in {other}"
    return TableRule(
        name, "references", keys(), action, meaning, other_column=other, matches_text=True
    )


def _plain_column(written: str) -> str | None:
    found = _COLUMN.fullmatch(written.strip())
    return next(filter(None, found.groups())) if found else None


def _text(value: str, tested: Node, conditions: list[str], dialect: str) -> str:
    """As in dbt, a condition may name the model."""
    alias = exp.to_identifier(tested.alias or tested.name, quoted=True).sql(dialect)
    where = " AND ".join(f"({it}\n)" for it in conditions) or "true"
    return f"SELECT {value}\n, {_SIGN} FROM tested AS {alias} WHERE {where}"


def _by_row(source: Query) -> Query:
    """The query, if it judges each row without the others."""
    if re.search(r"\{[{%]", source.text):
        raise _UnfitError("its arguments have Jinja")
    try:
        with parsed(source.text, source.dialect) as node:
            nested = [it for it in node.find_all(exp.Query, exp.Window) if it is not node]
    except SqlError as error:
        raise _UnfitError(f"its SQL cannot be read: {str(error).splitlines()[0]}") from None
    if nested:
        raise _UnfitError("it has a subquery or a window")
    return source


def _parent(test: Node, manifest: Manifest, find: Callable[[Node], Dataset | None]) -> Dataset:
    others = [it for it in test.depends_on.nodes if it != test.attached_node]
    name = next(iter(others), test.attached_node or "")
    node = manifest.nodes.get(name) or manifest.sources.get(name)
    if node is None or (parent := find(node)) is None:
        raise _UnfitError("what it refers to is no table here")
    return parent


def _add_edge(graph: dict[str, set[str]], child: str, parent: str) -> None:
    if parent == child:
        return
    above = [parent]
    for name in above:
        above += graph.get(name, set()).difference(above)
    if child in above:
        raise _UnfitError(f"{parent} is refreshed after {child}")
    graph[child].add(parent)


def _attached(models: Models, rules: Mapping[str, Mapping[str, TableRule[Dataset]]]) -> Models:
    """Datasets are frozen, so each is made again from those that it reads."""
    own = {it.name: it for it in models}
    made: dict[str, Dataset] = {}

    def remade(name: str) -> Dataset:
        if name not in made:
            dataset = replace(own[name], table_rules=tuple(rules.get(name, {}).values()))
            # One that refers to itself does so as a user would.
            read = {name: Dataset(name=name, layer="external")}
            above = (it.name for it in (*dataset.upstream, *dataset.linked))
            read |= {it: remade(it) for it in above if it in own}
            made[name] = replace(
                dataset.reading(read), linked=tuple(read[it.name] for it in dataset.linked)
            )
        return made[name]

    return Models(map(remade, own))
