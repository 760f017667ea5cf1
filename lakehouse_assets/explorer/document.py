"""Joins the styles, scripts and data into one HTML document."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template

from lakehouse_assets.delta.protocol.actions import Json

_STYLES = ("theme", "layout", "timeline", "charts", "trace", "play")
_SCRIPTS = (
    "dom",
    "words",
    "state",
    "history",
    "live",
    "values",
    "skipping",
    "overview",
    "timeline",
    "commit",
    "rows",
    "files",
    "ranges",
    "log",
    "upkeep",
    "trace",
    "effects",
    "tour",
    "play",
    "main",
)


def document(data: Json) -> str:
    style = "\n".join(_read(f"{name}.css") for name in _STYLES)
    script = "\n".join(['"use strict";', *(_read(f"{name}.js") for name in _SCRIPTS)])
    # Only these two may run, and only a served page may ask its own server.
    server = "connect-src 'self'; " if data.get("isLive") else ""
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        f"{server}img-src data:; base-uri 'none'; form-action 'none'"
    )
    page = Template(_read("page.html"))
    return page.substitute(policy=policy, style=style, script=script, data=encoded(data))


def plain_document(content: str) -> str:
    """A page in the same style around finished markup. No script can run in it."""
    style = "\n".join(_read(f"{name}.css") for name in _STYLES[:2])
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; img-src data:; base-uri 'none'; "
        "form-action 'none'"
    )
    return Template(_read("plain.html")).substitute(policy=policy, style=style, content=content)


def encoded(data: Json) -> str:
    """ASCII JSON without `<`, so that no value can end its element or open a comment."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _read(name: str) -> str:
    return (files("lakehouse_assets.explorer") / "page" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
