"""The part of Schema Registry's HTTP interface that its clients use."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient


class RegistryServer(ThreadingHTTPServer):
    """With `is_down` it answers 503. `certificate` is a pair of files."""

    def __init__(self, login=None, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.login, self.is_down, self.schemas, self.asked = login, False, [], 0
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}"
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def client(self, config=()):
        return SchemaRegistryClient({"url": self.url, **dict(config)})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked += 1
        match self._path():
            case ["schemas", "ids", id_]:
                found = [own for own in self.server.schemas if str(own["id"]) == id_]
            case ["subjects", subject, "versions", version]:
                found = [own for own in self._versions(subject) if str(own["version"]) == version]
            case _:
                return self._answer(404, {"error_code": 404, "message": "HTTP 404 Not Found"})
        self._answer(
            *((200, found[0]) if found else (404, {"error_code": 40403, "message": "Schema not found"}))
        )

    def do_POST(self):
        given, subject = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self._path()[1]
        if not (same := [own for own in self._versions(subject) if own["schema"] == given["schema"]]):
            place = {"id": len(self.server.schemas) + 1, "version": len(self._versions(subject)) + 1}
            self.server.schemas += (same := [given | place | {"subject": subject}])
        self._answer(200, same[0])

    def _path(self):
        return list(map(unquote, urlsplit(self.path).path.strip("/").split("/")))

    def _versions(self, subject):
        return [own for own in self.server.schemas if own["subject"] == subject]

    def _answer(self, status, body):
        login = self.server.login
        if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        if self.server.is_down:
            status, body = 503, {"error_code": 50003, "message": "No leader"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
