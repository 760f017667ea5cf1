"""Analyses whether an expression depends on other rows, and on their order."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import polars as pl

from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.expressions.folds import FOLDS, folds_row_by_row
from lakehouse_assets.ivm.polars_plan.format.codec import (
    Raw,
    declared_in,
    encode_expression,
    result_schema,
    rewrite,
    split,
    walk,
)
from lakehouse_assets.ivm.polars_plan.format.unreadable import unreadable


class Shape(Enum):
    SCALAR = auto()
    ALIGNED = auto()
    """One value for each row."""
    BAG = auto()
    """Values in no defined order."""
    SORTED = auto()
    """Values in a defined order."""


_CHILDREN = {
    "BinaryExpr": ("left", "right"),
    "Ternary": ("predicate", "truthy", "falsy"),
    "Cast": ("expr",),
    "RenameAlias": ("expr",),
    "Eval": ("expr",),
    "StructEval": ("expr",),
    "Function": ("input",),
    "AnonymousFunction": ("input",),
    "Filter": ("input", "by"),
    "Explode": ("input",),
    "Sort": ("expr",),
    "SortBy": ("expr", "by"),
    "Gather": ("expr", "idx"),
    "Slice": ("input", "offset", "length"),
    "Rolling": ("function", "index_column"),
}
_ALWAYS_ELEMENTWISE = {"Alias", "KeepName", "RenameAlias", "BinaryExpr", "Ternary", "StructEval"}
_ORDER_FREE = {
    Shape.SCALAR: {
        *("Sum", "Mean", "Min", "Max", "Count", "Median", "NUnique", "Std", "Var", "Item"),
        *("Quantile", "NullCount", "Product", "Correlation", "Skew", "Kurtosis", "Entropy"),
        *("ApproxNUnique", "Boolean.Any", "Boolean.All", "Boolean.HasNulls", "Boolean.IsEmpty"),
        *("Bitwise.And", "Bitwise.Or", "Bitwise.Xor", "MinBy", "MaxBy"),
    },
    Shape.ALIGNED: {
        "Rank",
        "Boolean.IsDuplicated",
        "Boolean.IsUnique",
        "QCut",
        "RollingExprBy",
        *(f"FillNullWithStrategy.{name}" for name in ("Mean", "Min", "Max")),
    },
    Shape.BAG: {"Unique", "Mode", "ValueCounts", "TopK", "TopKBy"},
    Shape.SORTED: {"Sort", "SortBy"},
}
_THINNING = {"Filter", "Explode", "DropNulls", "DropNans"}
_PICKS_AMONG_TIES = {"SortBy", "MinBy", "MaxBy", "TopKBy"}
_PICKS_ONE = {
    "First",
    "Last",
    "FirstNonNull",
    "LastNonNull",
    "Implode",
    "StringExpr.ConcatVertical",
}
_FORGETS_ORDER = {"ListExpr.Sort", "ListExpr.Length", "ListExpr.Contains", "Boolean.IsIn"}
_NAMESPACES = (
    "Boolean",
    "Bitwise",
    "StringExpr",
    "ListExpr",
    "ArrayExpr",
    "Range",
    "FillNullWithStrategy",
)


@dataclass
class Dependence:
    """Visits resolved expressions over one frame, and records their windows and use of order."""

    schema: pl.Schema
    is_sorted: bool = False
    allows_inferred_formats: bool = False
    windows: list[list[Raw]] = field(default_factory=list)
    """The partition keys of each subexpression that reads other rows; empty if it reads all."""
    uses_order: bool = False
    is_stable: bool = False
    """An expression needs tied rows to keep their input order."""
    _depth: int = 0

    @classmethod
    def is_row_wise(cls, raw: Raw, schema: pl.Schema) -> bool:
        dependence = cls(schema, is_sorted=True)
        dependence.shape(raw)
        return not dependence.windows

    def shape(self, raw: Raw) -> Shape:
        kind, body = split(raw)
        if kind in ("Column", "Selector"):
            return Shape.ALIGNED
        if kind == "Literal" and split(body)[0] in ("Dyn", "Scalar"):
            return Shape.SCALAR
        if kind == "Over":
            return self._window(body)
        if (own := declared_in(raw)) and own.obstacle:
            raise Unprovable(own.obstacle)
        if own and own.partition is not None and not self._depth:
            self.windows.append(body["input"][: own.partition])
            self.uses_order |= own.breaks_ties
            return Shape.ALIGNED
        name = operation_name(raw)
        self._check_repeatable(raw, name)
        if kind == "StructEval":
            return self._with_fields(body)
        parts = children(raw)
        if name in _FORGETS_ORDER:
            shapes = [self._unordered(part, constant=name == "Boolean.IsIn") for part in parts]
        else:
            shapes = [self.shape(part) for part in parts]
        if self.is_elementwise(raw):
            return self.combined(shapes, name)
        if name == "StringExpr.Strptime":
            raise Unprovable("a date is parsed without a format, which is guessed; give the format")
        if kind == "AnonymousFunction":
            raise Unprovable(
                "map_batches may look at other rows; pass is_elementwise=True and return_dtype "
                "if it does not"
            )
        if name in FOLDS:
            raise Unprovable(
                "fold hands whole columns to a function that does more than add, multiply, compare "
                "or fill them; use functools.reduce over expressions"
            )
        if not self._depth:
            self.windows.append([])
        return self._across_rows(raw, name, shapes)

    def combined(self, shapes: Iterable[Shape], name: str) -> Shape:
        """The shape that results from combining values of these shapes element by element."""
        varying = [shape for shape in shapes if shape is not Shape.SCALAR]
        if len(set(varying)) > 1 or varying.count(Shape.BAG) > 1:
            self.need_order(name)
            return Shape.SORTED
        return varying[0] if varying else Shape.SCALAR

    def need_order(self, name: str) -> None:
        if not self.is_sorted:
            raise Unprovable(
                f"{api_name(name)} depends on the order of the rows; sort them just before, or use "
                "sort_by or over(order_by=...)"
            )
        self.uses_order = True

    def is_elementwise(self, raw: Raw) -> bool:
        """Whether the outermost operation alone maps one row to one value."""
        kind, body = split(raw)
        if kind in _ALWAYS_ELEMENTWISE or kind == "Cast":
            return True
        if kind == "Eval":
            return split(body["variant"])[0].startswith(("List", "Array"))
        if kind not in ("Function", "AnonymousFunction"):
            return False
        if own := declared_in(raw):
            return own.partition is None and not own.obstacle
        name = operation_name(raw)
        if name == "Boolean.IsIn" and _is_constant(body["input"][1]):
            return True
        if name in FOLDS:
            return folds_row_by_row(raw)
        # Strict parsing gives a text one meaning or fails, but for those that guessing.py refuses.
        may_guess = name == "StringExpr.Strptime" and self.allows_inferred_formats
        if may_guess and body["function"]["StringExpr"]["Strptime"][1]["strict"]:
            return True
        schema = dict(self.schema)

        def stand_in(part: Raw) -> Raw:
            if split(part)[0] in ("Column", "Selector", "Literal"):
                return part
            dtypes = self._dtypes(part)
            names = [f"__lh_{len(schema) + index}" for index in range(len(dtypes))]
            schema.update(zip(names, dtypes, strict=True))
            return {"Selector": {"ByName": {"names": names, "strict": True}}}

        alone = {kind: body | {"input": [stand_in(part) for part in body["input"]]}}
        try:
            return keeps_rows_apart(encode_expression(alone), schema=schema)
        except pl.exceptions.PolarsError:  # It takes single values only, as a range does.
            return False

    def _across_rows(self, raw: Raw, name: str, shapes: Sequence[Shape]) -> Shape:
        if name in ("Len", "Literal"):
            return Shape.SCALAR if name == "Len" else Shape.SORTED
        together = self.combined(shapes, name)
        self.uses_order |= name in _PICKS_AMONG_TIES
        self.is_stable |= name == "SortBy" and raw[name]["sort_options"]["maintain_order"]
        if name in _THINNING:
            return Shape.SORTED if together is Shape.SORTED else Shape.BAG
        for shape, names in _ORDER_FREE.items():
            if name in names and "Ordinal" not in walk(split(raw)[1]):
                return together if shape is Shape.ALIGNED else shape
        if name == "Rank" and together is Shape.ALIGNED and not self.is_sorted:
            self.uses_order = self.is_stable = True  # The rows' order only breaks its ties.
            return together
        if together not in (Shape.SORTED, Shape.SCALAR):
            self.need_order(name)
        is_one = name in _PICKS_ONE or (name == "Gather" and raw["Gather"]["returns_scalar"])
        return Shape.SCALAR if is_one else Shape.SORTED

    def _unordered(self, raw: Raw, *, constant: bool) -> Shape:
        """The shape of an argument whose list's order does not matter."""
        if constant and _is_constant(raw):
            return Shape.SCALAR
        if operation_name(raw) != "Implode":
            return self.shape(raw)
        self.shape(children(raw)[0])
        if not self._depth:
            self.windows.append([])
        return Shape.SCALAR

    def _window(self, body: Raw) -> Shape:
        partition, order_by, mapping = body["partition_by"], body["order_by"], body["mapping"]
        if mapping not in ("GroupsToRows", "Join"):
            raise Unprovable(f"over(mapping_strategy={mapping.lower()!r}) moves rows")
        if not all(
            self.is_row_wise(part, self.schema) for part in [*partition, *(order_by or ())[:1]]
        ):
            raise Unprovable("a window's partition or order looks at other rows; compute it first")
        if not self._depth:
            # Polars deals a selector's columns out to several windows, so none is shared by all.
            single = (part for part in partition if len(self._dtypes(part)) == 1)
            self.windows.append([part for part in single if not _is_constant(part)])
        was_sorted, used_order = self.is_sorted, self.uses_order
        self.is_sorted |= order_by is not None
        self._depth += 1
        inner = self.shape(body["function"])
        expected = Shape.ALIGNED if mapping == "GroupsToRows" else Shape.SORTED
        if inner not in (Shape.SCALAR, expected):
            self.need_order(operation_name(body["function"]))
        self._depth -= 1
        self.is_sorted = was_sorted
        if order_by:
            is_several = operation_name(order_by[0]) in ("AsStruct", "RowEncode")
            by = children(order_by[0]) if is_several else order_by
            if all({"Column": name} in by for name in self.schema):
                self.uses_order = used_order  # Only equal rows can tie.
            else:
                self.is_stable = True
        return Shape.ALIGNED

    def _with_fields(self, body: Raw) -> Shape:
        (struct, *_) = self._dtypes(body["expr"])
        assert isinstance(struct, pl.Struct)
        fields = {f"__lh_field_{each.name}": each.dtype for each in struct.fields}

        def as_columns(piece: Raw) -> Raw | None:
            match piece:
                case {"Field": list(names)}:
                    listed = [f"__lh_field_{name}" for name in names]
                    return {"Selector": {"ByName": {"names": listed, "strict": True}}}
                case {"StructEval": dict(inner)}:  # Its own fields are another struct's.
                    return {"StructEval": inner | {"expr": rewrite(inner["expr"], as_columns)}}
            return None

        schema = pl.Schema({**self.schema, **fields})
        if not all(
            self.is_row_wise(rewrite(each, as_columns), schema) for each in body["evaluation"]
        ):
            raise Unprovable("struct.with_fields looks at other rows; compute the value first")
        reads_frame = any(
            "Column" in piece for piece in walk(body["evaluation"]) if isinstance(piece, dict)
        )
        return self.combined(
            [self.shape(body["expr"]), *[Shape.ALIGNED] * reads_frame], "with_fields"
        )

    def _check_repeatable(self, raw: Raw, name: str) -> None:
        kind, body = split(raw)
        own = {"Function": "function", "Eval": "evaluation"}.get(kind)
        for piece in walk(body[own]) if own else ():
            if isinstance(piece, dict):
                if {"Random", "Sample", "Shuffle"} & set(piece) or piece.get("method") == "Random":
                    raise Unprovable("sample or shuffle is random; filter on a hash of a key")
                if "FfiPlugin" in piece:
                    raise Unprovable("it calls an expression plugin")
        if kind == "AnonymousFunction" and body["function"][:8] == b"PLPYFN\x94\xc0":
            raise Unprovable("map_elements or map_batches has no declared type; pass return_dtype")
        if name in ("ToPhysical", "Hash", "Cast") and "Categorical" in f"{self.schema}{raw}":
            text = kind == "Cast" and re.search("String|Categorical|Enum", str(body["dtype"]))
            if not text and "Categorical" in str(self._dtypes(children(raw)[0])):
                raise Unprovable("a Categorical's codes differ from run to run; cast it to text")

    def _dtypes(self, raw: Raw) -> list[pl.DataType]:
        return result_schema(raw, self.schema).dtypes()


def keeps_rows_apart(expression: pl.Expr, **known: Mapping[str, pl.DataType]) -> bool:
    """Ask Polars whether an expression is elementwise. `known` may hold its `schema`."""
    meta = expression.meta
    keeps_length = meta.is_length_preserving(**known) or meta.is_scalar(**known)
    return keeps_length and meta.is_row_separable(**known)


def children(raw: Raw) -> list[Raw]:
    kind, body = split(raw)
    if kind in ("Len", "Literal"):
        return []
    if kind in ("Alias", "KeepName"):
        return [body[0] if kind == "Alias" else body]
    if kind == "Agg":
        inner = split(body)[1]
        if isinstance(inner, list):
            return inner[:1]
        return [inner["input"] if isinstance(inner, dict) and "input" in inner else inner]
    if kind not in _CHILDREN:
        raise unreadable(f"the expression {api_name(kind)}")
    parts = [body[name] for name in _CHILDREN[kind]]
    return [each for part in parts for each in (part if isinstance(part, list) else [part])]


def operation_name(raw: Raw) -> str:
    kind, body = split(raw)
    if kind == "Agg":
        return split(body)[0]
    if kind != "Function":
        return kind
    name, detail = split(body["function"])
    return f"{name}.{split(detail)[0]}" if name in _NAMESPACES else name


def api_name(name: str) -> str:
    """An operation's name for messages, roughly as the Python API spells it."""
    if name.startswith("FillNullWithStrategy."):
        return f"a {name.split('.')[-1].lower()} fill"
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name.split(".")[-1]).lower()


def _is_constant(raw: Raw) -> bool:
    if operation_name(raw) in ("Implode", "Cast", "Alias"):
        return _is_constant(children(raw)[0])
    return split(raw)[0] == "Literal"
