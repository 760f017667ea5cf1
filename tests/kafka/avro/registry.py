"""A stand-in for a schema registry on loopback: the few calls of its REST API that we make."""

import base64
import io
import json
import re
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from fastavro import parse_schema, schemaless_writer

LOGIN = "lake:dummy/pass@word"


class Registry:
    def __init__(self, port):
        self.address = f"127.0.0.1:{port}"
        self.url = f"http://lake:dummy%2Fpass%40word@{self.address}"
        self.entries, self.fault = [], None
        self._named = {}

    def register(self, schema, subject="any", **parts):
        """Give a function that frames a record of the schema."""
        number = len(self.entries) + 1
        version = sum(it["subject"] == subject for it in self.entries) + 1
        entry = {"id": number, "guid": str(uuid.UUID(int=number)), "schema": json.dumps(schema)}
        self.entries.append(entry | {"subject": subject, "version": version} | parts)
        self._named.pop(isinstance(schema, dict) and schema.get("name"), None)
        named = self._named if "references" in parts or subject == "shared" else {}
        parsed = parse_schema(schema, named)

        def framed(record):
            stream = io.BytesIO()
            schemaless_writer(stream, parsed, record)
            return number.to_bytes(5) + stream.getvalue()

        return framed

    def answer(self, path, authorization):
        if self.fault:
            return self.fault
        if authorization != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if asked := re.fullmatch("/schemas/(id|guid)s/(.+)", path):
            found, code = [it for it in self.entries if str(it[asked[1]]) == asked[2]], 40403
        else:
            subject, version = re.fullmatch("/subjects/(.+)/versions/(.+)", path).groups()
            own, code = [it for it in self.entries if it["subject"] == subject], 40401
            found = [it for it in own if version in ("latest", str(it["version"]))]
        return (200, found[-1]) if found else (404, {"error_code": code, "message": "Not found"})


@contextmanager
def running_registry():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = registry.answer(self.path.split("?")[0], self.headers["Authorization"])
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        registry = Registry(server.server_port)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield registry
        finally:
            server.shutdown()


def record(name, /, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}
