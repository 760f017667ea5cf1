"""Text for the explorer's page: clipped to a length, and with secrets masked."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from lakehouse_assets.storage.redaction import (
    MASK,
    SHORT,
    is_secret_property,
    mask_log,
    mask_secret,
)

CUT = "…"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + CUT


def log_text(value: Any, most: int = 1_000) -> str:
    """A value from the Delta log, or an error's text, masked and clipped."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return clipped(mask_log(text), most)


def log_pairs(values: Any, most: int | None = None) -> list[list[str]]:
    """A mapping as masked pairs, since a JavaScript object reorders keys and traps `__proto__`."""
    pairs = list(values.items())[:most] if isinstance(values, Mapping) else []
    return [
        [log_text(key), MASK if is_secret_property(key) else log_text(value)]
        for key, value in pairs
    ]


def without(secrets: Iterable[str], data: Any) -> Any:
    """JSON data with the secrets masked, also where clipping has left only the start of one."""
    if isinstance(data, dict):
        return {key: without(secrets, value) for key, value in data.items()}
    if isinstance(data, list):
        return [without(secrets, item) for item in data]
    if isinstance(data, str):
        for secret in secrets:
            data = mask_secret(data, secret)
            start = data.rfind(secret[:SHORT]) if data.endswith(CUT) else -1
            if start >= 0 and secret.startswith(data[start:-1]):
                data = data[:start] + MASK + CUT
    return data
