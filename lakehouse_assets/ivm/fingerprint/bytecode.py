"""Reads a function's instructions, name references and imports from its bytecode."""

import dis
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_LOCAL = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF", "STORE_DEREF")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_INTO = ("STORE_SUBSCR", "STORE_ATTR", "STORE_SLICE", "DELETE_SUBSCR", "DELETE_ATTR")
_FILLER = ("NOP", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "KW_NAMES")


class Name(NamedTuple):
    text: str
    is_global: bool


@dataclass(frozen=True)
class Reference:
    """A name and the attributes that are read from it, as in `os.environ.get`."""

    name: Name
    attributes: tuple[str, ...]
    key: str | Name | None
    """The subscript or first argument that follows, if it is a plain text or name."""
    is_assigned: bool
    """The name is rebound or deleted."""
    is_assigned_into: bool
    """An item or attribute of its value is set or deleted."""


class Import(NamedTuple):
    module: str
    members: tuple[str, ...]
    attributes: tuple[str, ...]
    """The attribute path from the result of `__import__` to the stored value."""
    stored_as: str


def steps(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Yield each instruction with its argument's value. Docstrings and lines are left out."""
    kept = [each for each in _instructions(code) if each.opname not in ("NOP", "EXTENDED_ARG")]
    offsets = [each.offset for each in kept]
    for each in kept:
        if each.opcode in dis.hasjrel:
            yield each.opname, sum(offset < each.argval for offset in offsets)
        elif each.opcode in dis.hasconst:
            yield each.opname, code.co_consts[each.arg or 0]
        else:
            yield each.opname, each.argval
    for entry in getattr(dis.Bytecode(code), "exception_entries", ()):
        places = entry.start, entry.end, entry.target
        yield "try", [sum(offset < place for offset in offsets) for place in places]


def parameters(code: CodeType) -> tuple[object, ...]:
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    stars = code.co_flags & 0b1100  # *args and **kwargs.
    return counts, stars, code.co_varnames[: counts[0] + counts[2] + stars.bit_count()]


def nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def references(code: CodeType) -> Iterator[Reference]:
    listed = _meaningful(code)
    # An assignment's target starts where the name at its root does.
    targets = {_start(each) for each in listed if each.opname in _INTO}
    for number, each in enumerate(listed):
        if not each.opname.startswith((*_GLOBAL, *_LOCAL, "STORE_FAST_LOAD")):
            continue
        # From Python 3.13 on, one instruction may name two variables.
        *others, last = each.argval if isinstance(each.argval, tuple) else [each.argval]
        for other in others:
            yield Reference(Name(other, False), (), None, False, bool(targets))
        is_assigned = not others and each.opname.startswith(("STORE", "DELETE"))
        following = [] if is_assigned else listed[number + 1 : number + 16]
        straight = list(takewhile(lambda it: not it.is_jump_target, following))
        attributes = [it.argval for it in takewhile(lambda it: it.opname in _ATTRIBUTE, straight)]
        yield Reference(
            Name(last, each.opname in _GLOBAL),
            tuple(attributes),
            _key(straight[len(attributes) :]),
            is_assigned,
            _start(each) in targets or bool(others and targets),
        )


def methods(code: CodeType) -> set[str]:
    """The names of all methods that the code calls."""
    has_flag = sys.version_info >= (3, 12)
    return {
        each.argval
        for each in _instructions(code)
        if each.opname == "LOAD_METHOD"
        or (has_flag and each.opname == "LOAD_ATTR" and (each.arg or 0) & 1)
    }


def texts(code: CodeType) -> set[str]:
    loaded = (each.argval for each in _instructions(code) if each.opname == "LOAD_CONST")
    return {value for value in loaded if isinstance(value, str)}


def imports(code: CodeType) -> Iterator[Import]:
    listed = _meaningful(code)
    for number, each in enumerate(listed):
        if each.opname != "IMPORT_NAME":
            continue
        level, members = listed[number - 2].argval, listed[number - 1].argval or ()
        left, way = len(members) or 1, []
        for step in listed[number + 1 :]:
            if step.opname == "IMPORT_FROM":
                way.append(step.argval)
            elif step.opname.startswith("STORE"):
                name = step.argval[0] if isinstance(step.argval, tuple) else step.argval
                yield Import("." * level + each.argval, members, tuple(way), name)
                left, way = left - 1, []
                if not left:
                    break


def _key(following: Sequence[dis.Instruction]) -> str | Name | None:
    def ends(at: int) -> bool:
        step = following[at]
        is_subscript = step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"
        return (is_subscript and at == 1) or (step.opname == "CALL" and step.arg == at)

    has_default = len(following) > 2 and following[1].opname.startswith("LOAD") and ends(2)
    if not (has_default or (len(following) > 1 and ends(1))):
        return None
    first = following[0]
    if not isinstance(first.argval, str):
        return None
    if first.opname == "LOAD_CONST":
        return first.argval
    is_name = first.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
    return Name(first.argval, first.opname in _GLOBAL) if is_name else None


def _meaningful(code: CodeType) -> list[dis.Instruction]:
    """Drop filler instructions, except jump targets, which end a chain of attributes."""
    return [it for it in _instructions(code) if it.opname not in _FILLER or it.is_jump_target]


def _start(step: dis.Instruction) -> tuple[int | None, int | None] | None:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


@lru_cache(maxsize=512)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))
