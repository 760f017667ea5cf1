"""Keeping the storage's secrets out of errors, whichever library raises them."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MASK = "***"

# A shorter one, such as an emulator's "test", is masked only where it is no part of a word.
SHORT = 8
_FEWEST_CHARACTERS = 4
_AFTER_ITS_NAME = r"(?i:key|secret|token|password)[\"']?\s*[=:>]\s*[\"']?"
_SECRET_NAME = re.compile(r"(key|key_id|key_base64|secret|token|password)$")
_IN_URL = re.compile(r"(://[^\s/:@]+:)[^\s/@]+(?=@)|([?&]sig=)[^\s&\"]+")

_secrets: deque[str] = deque(maxlen=256)


def note_secrets(settings: Iterable[tuple[str, str | None]]) -> None:
    for name, value in settings:
        if value and is_secret(name, value) and value not in _secrets:
            _secrets.append(value)


def is_secret(name: str, value: str) -> bool:
    """A short key id, such as "minio", is only a user's name."""
    name = name.lower()
    return bool(_SECRET_NAME.search(name)) and (len(value) >= SHORT or not name.endswith("_id"))


def known_secrets() -> list[str]:
    """Longest first, in case one holds another."""
    return sorted(_secrets, key=len, reverse=True)


def without_secret(text: str, secret: str) -> str:
    if len(secret) >= SHORT:
        return text.replace(secret, MASK)
    # Blotting a plain word out of every sentence would garble them, and give the word away.
    is_plain = secret.isalpha() or len(secret) < _FEWEST_CHARACTERS
    before = _AFTER_ITS_NAME if is_plain else r"(?<![^\W_])"
    return re.sub(rf"({before}){re.escape(secret)}(?![^\W_])", rf"\1{MASK}", text)


def masked(text: str) -> str:
    for secret in known_secrets():
        text = without_secret(text, secret)
    return _IN_URL.sub(lambda found: (found[1] or found[2]) + MASK, text)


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
