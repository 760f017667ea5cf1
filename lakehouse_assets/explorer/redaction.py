"""Keeping storage secrets, and text of any length, off the page."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from lakehouse_assets.delta.masking import MASK, SHORT, is_secret, without_secret

CUT = "…"

_SECRET_NAME = re.compile(r"key|secret|token|sas|password|credential", re.IGNORECASE)
_STORAGE_VARIABLE = re.compile(r"AWS_|AZURE_|GOOGLE_")
_SETTING = (
    r"(?:option\.|spark\.hadoop\.)?(?:fs\.|aws_|azure_|google_)[\w.-]{0,99}?"
    r"(?:key|secret|token|sas|password|credential)[\w.-]{0,99}"
)
_IN_TEXT = re.compile(
    r"(://[^\s/:@\"]{1,256}:)[^\s@\"]{1,256}(?=@)"
    r"|([?&](?:sig|[\w-]{0,24}(?:signature|token|credential|password))=)[^\s&\"\\]+"
    rf"""|({_SETTING}\\*["'`]?\s*[:=]\s*\\*["'])[^"'\\]+""",
    re.IGNORECASE,
)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + CUT


def log_text(value: Any, most: int = 1_000) -> str:
    """A value from the log or an error, less the credentials that writers leave in such text."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return clipped(_IN_TEXT.sub(lambda it: (it[1] or it[2] or it[3]) + MASK, text), most)


def log_pairs(values: Any, most: int = 100) -> list[list[str]]:
    """Pairs, since a JavaScript object reorders keys and gives `__proto__` a meaning."""
    pairs = list(values.items())[:most] if isinstance(values, Mapping) else []
    return [
        [log_text(key), MASK if re.fullmatch(_SETTING, key, re.IGNORECASE) else log_text(value)]
        for key, value in pairs
    ]


def known_secrets(options: Mapping[str, str] | None) -> list[str]:
    """Longest first, in case one holds another."""
    variables = {name: it for name, it in os.environ.items() if _STORAGE_VARIABLE.match(name)}
    settings = [*variables.items(), *(options or {}).items()]
    long = {it for name, it in settings if len(it) >= SHORT and _SECRET_NAME.search(name)}
    found = long | {it for name, it in settings if it and is_secret(name, it)}
    return sorted(found, key=len, reverse=True)


def without(secrets: Iterable[str], data: Any) -> Any:
    if isinstance(data, dict):
        return {key: without(secrets, value) for key, value in data.items()}
    if isinstance(data, list):
        return [without(secrets, item) for item in data]
    if isinstance(data, str):
        for secret in secrets:
            data = without_secret(data, secret)
            start = data.rfind(secret[:SHORT]) if data.endswith(CUT) else -1
            if start >= 0 and secret.startswith(data[start:-1]):
                data = data[:start] + MASK + CUT
    return data
