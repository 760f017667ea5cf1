"""The one redactor of secrets: it finds them by their settings' names, or by their syntax.

Hiding the values of rows is another job, which `quoting` does.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lakehouse_assets.model.sources.database_url import DatabaseUrl

MASK = "***"

# A shorter secret, such as an emulator's "test", is masked only where it is no part of a word.
SHORT = 8
_FEWEST_CHARACTERS = 4
_AFTER_ITS_NAME = r"(?i:key|secret|token|password)[\"']?\s*[=:>]\s*[\"']?"

# The names of settings that are a credential, and of those that may hold one.
_CREDENTIAL = re.compile(r"(key|key_id|key_base64|secret|token|password)$", re.IGNORECASE)
SENSITIVE = re.compile(
    "secret|key(?!tab)|token|password|credential|sas|service_account", re.IGNORECASE
)
SENSITIVE_IN_KAFKA = re.compile("pass|secret|key|token|user|pem|jaas|oauthbearer", re.IGNORECASE)
_STORAGE_PROPERTY = (
    r"(?:option\.|spark\.hadoop\.)?(?:fs\.|aws_|azure_|google_)[\w.-]{0,99}?"
    r"(?:key|secret|token|sas|password|credential)[\w.-]{0,99}"
)
_SQL_NAME = r"(?:secret|passw|token|credential|(?:access|account|api|private)[._-]?key)"

# How a credential is written in a client's error, in another writer's commit, and in SQL.
_IN_ERROR = re.compile(
    r"(://[^\s/:@]+:)[^\s/@]+(?=@)"
    r"|([?&](?:sig|key|[\w-]{0,24}(?:api[_-]?key|secret|token|password))=)[^\s&\"']+",
    re.IGNORECASE,
)
_IN_LOG = re.compile(
    r"(://[^\s/:@\"]{1,256}:)[^\s@\"]{1,256}(?=@)"
    r"|([?&](?:sig|[\w-]{0,24}(?:signature|token|credential|password))=)[^\s&\"\\]+"
    rf"""|({_STORAGE_PROPERTY}\\*["'`]?\s*[:=]\s*\\*["'])[^"'\\]+""",
    re.IGNORECASE,
)
_IN_SQL = re.compile(
    r"(?<=://)(?!(?:[\w-]+)@[\w-]+\.(?:dfs|blob)\.)(?P<user>[^/\s'\"`]+)(?=@)"
    r"|://[^\s'\"`?]*\?(?P<query>[^\s'\"`]+)"
    rf"|\bSET\s+[\w.`-]*{_SQL_NAME}[\w.`-]*\s*=\s*(?P<setting>.+)"
    rf"|{_SQL_NAME}[\w.-]*['\"`]?\s*=?\s*(?P<value>'[^']*'|\"[^\"]*\")",
    re.IGNORECASE | re.MULTILINE,
)

_secrets: deque[str] = deque(maxlen=256)
"""The credentials that this process has connected with. Any thread's error may quote one."""


class MaskedDict(dict[str, Any]):
    """Settings whose `repr` shows no value."""

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, MASK))


def note_secrets(settings: Iterable[tuple[str, str | None]]) -> None:
    """Register the credentials among these settings, for `masked` to hide from now on."""
    for name, value in settings:
        if value and _is_credential(name, value) and value not in _secrets:
            _secrets.append(value)


def noted_secrets() -> list[str]:
    return _longest_first(_secrets)


def storage_secrets(options: Mapping[str, str] | None) -> list[str]:
    """The values that may be secret, among storage options and the clouds' variables."""
    variables = [it for it in os.environ.items() if re.match("AWS_|AZURE_|GOOGLE_", it[0])]
    return _longest_first(
        value
        for name, value in (*variables, *(options or {}).items())
        if value
        and (_is_credential(name, value) or (len(value) >= SHORT and SENSITIVE.search(name)))
    )


def is_secret_property(name: str) -> bool:
    """Whether a table property holds a storage credential, as Spark's `fs.s3a.secret.key` does."""
    return bool(re.fullmatch(_STORAGE_PROPERTY, name, re.IGNORECASE))


def masked(text: str) -> str:
    """An error's text without the noted secrets, and without credentials in URLs."""
    for secret in noted_secrets():
        text = mask_secret(text, secret)
    return _IN_ERROR.sub(_mask_after_prefix, text)


def mask_secret(text: str, secret: str) -> str:
    if len(secret) >= SHORT:
        return text.replace(secret, MASK)
    # Masking a plain word in every sentence would garble them, and give the word away.
    is_plain = secret.isalpha() or len(secret) < _FEWEST_CHARACTERS
    before = _AFTER_ITS_NAME if is_plain else r"(?<![^\W_])"
    return re.sub(rf"({before}){re.escape(secret)}(?![^\W_])", rf"\1{MASK}", text)


def mask_settings(
    text: str, settings: Mapping[str, object], names: re.Pattern[str] = SENSITIVE
) -> str:
    """The text without the value, however short, of any setting with a sensitive name."""
    values = (value for name, value in settings.items() if names.search(name))
    for value in _longest_first(it for it in values if it and isinstance(it, str)):
        text = text.replace(value, MASK)
    return text


def mask_url_secrets(text: str, url: DatabaseUrl) -> str:
    """A driver's message without the URL's secrets."""
    for secret in url.secrets:
        text = mask_secret(text, secret)
    return _IN_ERROR.sub(_mask_after_prefix, text)


def mask_log(text: str) -> str:
    """Text from a Delta log without the credentials that other writers leave there."""
    return _IN_LOG.sub(_mask_after_prefix, text)


def mask_sql(text: str) -> str:
    """SQL with a star for each character of a credential, so that offsets stay right."""

    def starred(match: re.Match[str]) -> str:
        start, end = (at - match.start() for at in match.span(match.lastgroup or 0))
        return match[0][:start] + re.sub(r"[^\n]", "*", match[0][start:end]) + match[0][end:]

    return _IN_SQL.sub(starred, text)


@contextmanager
def masking() -> Iterator[None]:
    """Mask an exception in place, with its causes: tracebacks and Dagster show them all."""
    try:
        yield
    except BaseException as error:
        pending: list[BaseException | None] = [error]
        seen = set()
        while pending:
            if (each := pending.pop()) is not None and id(each) not in seen:
                seen.add(id(each))
                if any(isinstance(it, str) and masked(it) != it for it in each.args):
                    each.args = tuple(masked(it) if isinstance(it, str) else it for it in each.args)
                pending += each.__cause__, each.__context__
        raise


def _is_credential(name: str, value: str) -> bool:
    """A short key id, such as "minio", is only a user's name."""
    is_user = len(value) < SHORT and name.lower().endswith("_id")
    return bool(_CREDENTIAL.search(name)) and not is_user


def _longest_first(secrets: Iterable[str]) -> list[str]:
    """The order to mask in, since one secret may contain another."""
    return sorted(secrets, key=len, reverse=True)


def _mask_after_prefix(match: re.Match[str]) -> str:
    return match[match.lastindex or 0] + MASK
