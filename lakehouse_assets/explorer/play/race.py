"""Races two writers, and tells what happened from the puts that they really made.

B works until only the put of its commit is left. A then runs whole, from the same version, so
both go for the same file of the log. What B does next is the engine's own conflict handling.
"""

from collections.abc import Sequence
from contextvars import Context

from lakehouse_assets.delta.log.files import commit_path
from lakehouse_assets.errors import ConflictError, DeclarationError, LakehouseError
from lakehouse_assets.explorer.play.catalog import Put, Puts
from lakehouse_assets.sql.script import statements
from lakehouse_assets.sql.session import Session


def race(session: Session, puts: Puts, a: str, b: str) -> tuple[list[str], str | None]:
    """The steps of the race, and the writers' errors if they had any."""
    for writer, text in (("A", a), ("B", b)):
        if (count := len(statements(text))) != 1:
            raise DeclarationError(f"Writer {writer} has {count} statements. Give it one.")
    of_a: list[Put] = []
    errors: dict[str, LakehouseError] = {}

    def run(writer: str, text: str) -> None:
        try:
            session.run(text)
        except LakehouseError as error:
            errors[writer] = error

    def run_a() -> None:
        before = len(puts.made)
        Context().run(run, "A", a)  # With none of B's context variables.
        of_a.extend(puts.made[before:])

    puts.interlude = run_a
    try:
        run("B", b)
    finally:
        puts.interlude = None
    of_b = [put for put in puts.made if put not in of_a]
    fault = "\n".join(f"Writer {writer}: {error}" for writer, error in errors.items())
    return _steps(of_a, of_b, errors.get("B")), fault or None


def _steps(of_a: Sequence[Put], of_b: Sequence[Put], error: LakehouseError | None) -> list[str]:
    if not of_b:
        return ["B had nothing to commit, so there was no race, and A did not run."]
    first, won = of_b[0], next((put for put in of_b if put.has_won), None)
    wanted = first.commit.version
    steps = [
        f"B {_start(first)} and does its work. It is about to commit version {wanted}.",
        f"A {_start(of_a[0])}, and commits version {of_a[0].commit.version}."
        if of_a
        else "A commits nothing.",
    ]
    if first.has_won:
        return [*steps, f"Nobody has taken version {wanted} of its table, so B commits it."]
    steps.append(f"B finds that {commit_path(wanted)} exists, and reads what A did.")
    if isinstance(error, ConflictError):
        steps.append("A conflict: A changed what B depends on. B fails, and commits nothing.")
    elif won and won.commit.info.get("readVersion") == first.commit.info.get("readVersion"):
        steps.append(f"No conflict: B commits the same work as version {won.commit.version}.")
    else:
        end = f"commits version {won.commit.version}" if won else "commits nothing"
        steps.append(
            "B's work no longer fits the table, but A changed no row that B depends on. B does it "
            f"again on top of A's commit, and {end}."
        )
    return steps


def _start(put: Put) -> str:
    version = put.commit.info.get("readVersion")
    return f"finds no {put.table}" if version is None else f"reads version {version} of {put.table}"
