"""An HTTP server on loopback that answers only its own page."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl

import polars as pl

from lakehouse_assets.delta.failures import summary
from lakehouse_assets.delta.protocol.actions import Json, parse_json
from lakehouse_assets.errors import DeclarationError, LakehouseError
from lakehouse_assets.explorer.document import encoded
from lakehouse_assets.explorer.text import log_text, without
from lakehouse_assets.storage.redaction import storage_secrets

Route = Callable[[Json], Json | str]
"""From a GET's parameters or a POST's JSON object, to JSON or to HTML."""
Routes = Mapping[tuple[str, str], Route]
"""By method and path."""

_ADDRESS = "127.0.0.1"
_LARGEST_BODY = 1 << 20
_HEADERS = {
    "Cache-Control": "no-store",  # Erasure cannot reach a browser's cache.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Server(ThreadingTCPServer):
    allow_reuse_address = os.name == "posix"  # On Windows it would share a port that is in use.
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, routes: Routes, port: int = 0) -> None:
        try:
            super().__init__((_ADDRESS, port), _Handler)
        except OSError as error:
            raise DeclarationError(
                f"Port {port} cannot be used ({error.strerror}). Stop what runs there, or pass "
                "another --port; 0 takes a free one."
            ) from None
        self.routes, port = routes, self.server_address[1]
        self.url = f"http://{_ADDRESS}:{port}/"
        ending = "" if port == 80 else f":{port}"
        self.hosts = [name + ending for name in (_ADDRESS, "localhost")]


class _RefusedError(Exception):
    """Its arguments are the status and the message."""


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):  # The reader has moved on.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since an address may hold a key's value."""

    def _answer(self) -> None:
        try:
            status, answer = HTTPStatus.OK, self._routed()
        except _RefusedError as error:
            status, answer = error.args[0], {"fault": error.args[1]}
        except LakehouseError as error:
            status, answer = HTTPStatus.BAD_REQUEST, _fault(str(error))
        except (Exception, pl.exceptions.PanicException) as error:
            status, answer = HTTPStatus.INTERNAL_SERVER_ERROR, _fault(summary(error))
        body = (answer if isinstance(answer, str) else encoded(answer)).encode()
        kind = "text/html; charset=utf-8" if isinstance(answer, str) else "application/json"
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer  # noqa: N815

    def _routed(self) -> Json | str:
        path, _, query = self.path.partition("?")
        # Another site can point its own name at loopback, and then read what that name answers.
        hosts = [host.lower() for host in self.headers.get_all("Host", [])]
        if len(hosts) != 1 or hosts[0] not in self.server.hosts:
            raise _RefusedError(HTTPStatus.FORBIDDEN, f"Open the explorer at {self.server.url}")
        if path != "/" and self.headers["Sec-Fetch-Site"] not in (None, "none", "same-origin"):
            raise _RefusedError(HTTPStatus.FORBIDDEN, "Only the explorer's own page may ask.")
        if (route := self.server.routes.get((self.command, path))) is None:
            if self.command == "GET":
                raise _RefusedError(HTTPStatus.NOT_FOUND, "There is nothing at this address.")
            raise _RefusedError(HTTPStatus.METHOD_NOT_ALLOWED, "This address is read-only.")
        if self.command == "GET":
            return route(dict(parse_qsl(query, keep_blank_values=True)))
        return route(self._body(hosts[0]))

    def _body(self, host: str) -> Json:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > _LARGEST_BODY:
            raise _RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "Send at most 1 MB.")
        sent = self.rfile.read(int(length))
        if self.headers["Origin"] != f"http://{host}":
            raise _RefusedError(HTTPStatus.FORBIDDEN, "Only the explorer's own page may send.")
        if self.headers.get_content_type() != "application/json":
            raise _RefusedError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send application/json.")
        with suppress(ValueError, RecursionError):
            if isinstance(body := parse_json(sent), dict):
                return body
        raise _RefusedError(HTTPStatus.BAD_REQUEST, "Send a JSON object.")


def _fault(message: str) -> Json:
    return {"fault": without(storage_secrets(None), log_text(message, 2_000))}
