"""The interactive shell of `lakehouse sql`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from lakehouse_assets.cli.output import print_stderr
from lakehouse_assets.cli.results import run_script
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.sql.script import statements
from lakehouse_assets.sql.session import Session
from lakehouse_assets.sql.statements.dispatch import STATEMENTS
from lakehouse_assets.storage.redaction import mask_sql

_REMEMBERED = 1000
_WORDS = sorted({"SELECT", "FROM", "WHERE", "HISTORY", "DETAIL", *" ".join(STATEMENTS).split()})
_HELP = "End each statement with a semicolon. Tab completes table names. Leave with exit or Ctrl-D."


class Shell:
    def __init__(self, session: Session, output: str) -> None:
        self._session, self._output = session, output
        self._matches: list[str] = []
        self._readline: Any = None
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        self._history = Path(state, "lakehouse", "sql_history")

    def run(self) -> None:
        self._edit_lines()
        click.echo(f"Tables: {self._session.tables.catalog.root}\n{_HELP}", err=True)
        while True:
            try:
                if (script := self._read()) is None:
                    return
                self._remember(script)
                run_script(self._session, script, self._output)
            except KeyboardInterrupt:
                click.echo("\nInterrupted.", err=True)
            except LakehouseError as error:
                print_stderr(f"Error: {error}")

    def _read(self) -> str | None:
        """Read lines until a statement ends. None at the end of the session."""
        lines: list[str] = []
        while True:
            try:
                lines.append(input("...> " if lines else "sql> "))
            except EOFError:
                click.echo(err=True)
                return None
            script = "\n".join(lines)
            word, found = script.strip().rstrip(";").lower(), statements(script)
            if word in ("exit", "quit", "\\q"):
                return None
            if word in ("help", "?"):
                click.echo(f"{_HELP}\nStatements: SELECT, {', '.join(STATEMENTS)}.", err=True)
                return ""
            if not found or found[-1].is_ended:
                return script

    def _edit_lines(self) -> None:
        if sys.platform == "win32":
            return
        try:
            import readline
        except ImportError:
            return
        self._readline = readline
        readline.set_auto_history(False)
        readline.set_completer(self._complete)
        readline.set_completer_delims(" \t\n(),;'`")
        is_libedit = "libedit" in (readline.__doc__ or "")
        readline.parse_and_bind("bind ^I rl_complete" if is_libedit else "tab: complete")
        for entry in self._entries():
            readline.add_history(entry)

    def _entries(self) -> list[str]:
        try:
            lines = self._history.read_text(encoding="utf-8").split("\n")[:-1]
        except (OSError, ValueError):
            return []
        return [line.replace("\0", "\n") for line in lines[-_REMEMBERED:]]

    def _remember(self, script: str) -> None:
        """Add the script to the history as one entry, unless it may hold a secret."""
        if self._readline is None or not script.strip() or mask_sql(script) != script:
            return
        self._readline.add_history(script)
        text = "".join(entry.replace("\n", "\0") + "\n" for entry in (*self._entries(), script))
        with suppress(OSError, ValueError):
            self._history.parent.mkdir(parents=True, exist_ok=True)
            self._history.touch(0o600)
            self._history.write_text(text, encoding="utf-8")

    def _complete(self, start: str, number: int) -> str | None:
        if number == 0:
            tables = self._session.tables
            names = tables.names()
            bare = [name.removeprefix(f"{tables.schema}.") for name in names]
            known = dict.fromkeys([*names, *bare])
            found = [each for each in known if each.lower().startswith(start.lower())]
            self._matches = found or [word for word in _WORDS if word.startswith(start.upper())]
        return self._matches[number] if number < len(self._matches) else None
