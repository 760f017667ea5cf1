"""A database's URL, which shows its address and never its secrets."""

import re
from collections.abc import Iterator
from urllib.parse import quote, unquote, unquote_plus

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.environment import from_environment

_HOST = r"(?:\[[^\]@/]*\]|[^\s:,@/?\[]*)(?::[0-9]*)?"
_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:[^:@/]*(?::(?P<password>[^@/]*))?@)?"
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<path>/[^?]*)?(?:\?(?P<query>(?:\w+=[^&]*(?:&|$))*))?"
)
_PAIR = re.compile(r"\s*(\w+)\s*=\s*('(?:[^'\\]|\\.)*'|(?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*|$)\s*")
_SECRET = re.compile("pass|pwd|secret|token|_key$", re.IGNORECASE)
_NOT_TEXT = re.compile("[\ud800-\udfff]")
_LAST_PORT = 65_535


class DatabaseUrl:
    """A URL, libpq's `host=... password=...`, or a `dagster.EnvVar` that holds either.

    Only `reveal` gives the secrets. Two that differ only in user, password or options are equal.
    """

    def __init__(self, given: object) -> None:
        given = given._given if isinstance(given, DatabaseUrl) else given
        if not isinstance(given, str):
            raise _malformed()
        self._given: str = given
        variable = getattr(given, "env_var_name", None)
        self.address: str = f"${variable}" if variable else _parsed(given)[0]
        """As in `postgresql://host:5432/shop`, or `$NAME` for a variable."""

    def __repr__(self) -> str:
        return self.address

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DatabaseUrl) and other.address == self.address

    def __hash__(self) -> int:
        return hash(self.address)

    def reveal(self) -> str:
        """The whole text, for the driver alone."""
        text: str = from_environment(self._given, "The URL", "the table is refreshed")
        _parsed(text)  # A driver would take part of a malformed password for the host, and show it.
        return text.strip()

    @property
    def secrets(self) -> list[str]:
        """Each secret in every spelling that a driver may quote, the longest first."""
        spellings = {each for it in _parsed(self.reveal())[1] for each in _spellings(it)}
        return sorted(spellings - {""}, key=len, reverse=True)


def _parsed(text: str) -> tuple[str, list[str]]:
    """The address, and the secrets as they are written."""
    text = text.strip()
    if url := _URL.fullmatch(text):
        scheme, hosts, path = url["scheme"], url["hosts"], url["path"] or ""
        ports = re.findall(r":([0-9]+)(?:,|$)", hosts)
        # The system would wrap a larger port, and so send the password elsewhere.
        if (hosts and "@" in path) or any(int(it) > _LAST_PORT for it in ports):
            raise _malformed()
        options = [it.partition("=")[::2] for it in (url["query"] or "").split("&")]
        secrets = [url["password"] or ""]
        is_escaped = not scheme.startswith("sqlite")
        if is_escaped and _NOT_TEXT.search(unquote(text, errors="surrogateescape")):
            raise _malformed()  # A driver's UnicodeError would hold the whole password.
    else:
        options, at = [], 0
        while at < len(text) and (pair := _PAIR.match(text, at)):
            value = pair[2][1:-1] if pair[2].startswith("'") else pair[2]
            options.append((pair[1], value))
            at = pair.end()
        if not options or at < len(text):
            raise _malformed()
        scheme, hosts, path, secrets = "postgresql", "", "", []
    named: dict[str, str] = dict(options)
    hosts = named.get("host", str(hosts)) + (f":{named['port']}" if "port" in named else "")
    path = f"/{named['dbname']}" if "dbname" in named else path
    if "=" in hosts or "://" in path or ("dbname" in named and "=" in path):
        raise _malformed()  # An empty value has taken the next pair for its own.
    secrets += [value for name, value in options if _SECRET.search(name)]
    return f"{scheme}://{hosts}{path}", secrets


def _spellings(secret: str) -> Iterator[str]:
    for plain in (secret, unquote(secret), unquote_plus(secret), re.sub(r"\\(.)", r"\1", secret)):
        yield from (plain, quote(plain, safe=""))


def _malformed() -> DeclarationError:
    return DeclarationError(
        "The database's URL is malformed. Give text such as \"postgresql://user:password@host:5432/"
        'shop". In a user or a password, write @ as %40, / as %2F, & as %26 and % as %25.'
    )
