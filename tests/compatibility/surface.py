"""The public names, as lines that each state one promise. Run it to list the new ones.

A promise that a compatible change leaves true has a line of its own: a new option is a new line,
while a removed, moved or newly required one makes a line untrue.
"""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import click

import lakehouse_assets as lh
from lakehouse_assets import testing
from lakehouse_assets.cli.main import main
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.model.writes import Write

LIST = Path(__file__).with_name("surface.txt")
RENEW = "python -m tests.compatibility.surface"
REQUIRED = " is required"
# Users declare these and read their options. Their other members are for the engine.
SEAMS = (Source, Write)


def listed():
    return set(LIST.read_text().splitlines())


def surface():
    lines = {*_command("lakehouse", main), *_dagster()}
    for prefix, module in (("lh", lh), ("lh.testing", testing)):
        for name in module.__all__:
            lines.update(_value(f"{prefix}.{name}", getattr(module, name)))
    # Not exported, but users are handed them.
    for method in (lh.Lakehouse.maintain, lh.Lakehouse.erase):
        returned = typing.get_type_hints(method)["return"]
        kind = (typing.get_args(returned) or [returned])[-1]
        lines.update(_members(kind.__name__, kind))
    check = typing.get_args(typing.get_type_hints(lh.Report)["checks"])[-1]
    return lines | set(_members("Check", check))


def broken(promised, found):
    """The promises that no longer hold, and new demands on callers of what was there."""
    gone = {line for line in promised - found if not line.endswith(REQUIRED)}
    demands = (line for line in found - promised if line.endswith(REQUIRED))
    return sorted(gone | {line for line in demands if line.partition(": ")[0] in promised})


def _value(name, value):
    yield name
    if isinstance(value, type) and issubclass(value, Exception):
        bases = (it for it in value.__mro__[1:] if it.__name__ in lh.__all__)
        yield from (f"{name}: is a {base.__name__}" for base in bases)
    elif hasattr(value, "model_fields"):
        for field, info in value.model_fields.items():
            yield f"{name}: {field} by name"
            if info.is_required():
                yield f"{name}: {field}{REQUIRED}"
    elif value not in (lh.Dataset, lh.Table, lh.Report):  # Users do not make these.
        yield from _parameters(name, value)
    if isinstance(value, type):
        yield from _members(name, value)


def _members(name, kind):
    if dataclasses.is_dataclass(kind):
        fields = (field.name for field in dataclasses.fields(kind))
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    if issubclass(kind, SEAMS):
        return
    for base in (it for it in kind.__mro__ if it.__module__.startswith(lh.__name__)):
        for member, value in vars(base).items():
            if member.startswith(("_", "model_")):
                continue
            yield f"{name}.{member}"
            if inspect.isfunction(value):
                yield from _parameters(f"{name}.{member}", value)


def _parameters(name, function):
    parameters = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    for place, it in enumerate(parameters):
        if it.kind is it.VAR_KEYWORD and typing.get_origin(it.annotation) is not typing.Unpack:
            yield f"{name}: any keyword"
        elif it.kind is it.VAR_KEYWORD:
            options = typing.get_args(it.annotation)[0].__annotations__
            yield from (f"{name}: {option} by name" for option in options)
        elif it.kind is it.VAR_POSITIONAL:
            yield f"{name}: any number from place {place}"
        else:
            if it.kind is not it.POSITIONAL_ONLY:
                yield f"{name}: {it.name} by name"
            if it.kind is not it.KEYWORD_ONLY:
                yield f"{name}: {it.name} at place {place}"
            if it.default is it.empty:
                yield f"{name}: {it.name}{REQUIRED}"
            else:
                default = re.sub(r" at 0x\w+", "", repr(it.default))
                yield f"{name}: {it.name} defaults to {default}"


def _command(name, command):
    yield name
    arguments = [it for it in command.params if isinstance(it, click.Argument)]
    for it in command.params:
        if it in arguments:
            names = [f"argument {arguments.index(it)}"]
        else:
            names = [flag + " <value>" * (not it.is_flag) for flag in it.opts + it.secondary_opts]
        yield from (f"{name}: {each}" for each in names)
        yield from (f"{name}: {names[-1]} may be {c}" for c in getattr(it.type, "choices", ()))
        if it.required:
            yield f"{name}: {names[-1]}{REQUIRED}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            yield from _command(f"{name} {each}", command.get_command(context, each))


def _dagster():
    from lakehouse_assets.definitions import defs

    for kind in ("jobs", "sensors", "schedules"):
        yield from (f"dagster {kind[:-1]} {each.name}" for each in getattr(defs, kind))
    yield from (f"dagster resource {key}" for key in defs.resources)


if __name__ == "__main__":
    found = surface()
    if lost := broken(listed(), found):
        raise SystemExit("\n".join(["Programs rely on these, so the list was left alone:", *lost]))
    LIST.write_text("".join(f"{line}\n" for line in sorted(found)))
