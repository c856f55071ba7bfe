"""A front for the real registry that has what Apicurio lacks: TLS, logins, and errors to order."""

import ssl
import threading
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .lifetime import Resource
from .ports import HOST, loopback_http, reserve_port
from .registry import Registry

Answer = tuple[int, bytes]


class RegistryFront(Resource):
    """`intercept(method, path, headers)` returns an answer, or None to pass the request on."""

    def __init__(self, registry: Registry, tls: ssl.SSLContext | None = None) -> None:
        self.intercept: Callable[[str, str, Message], Answer | None] = lambda *_: None
        front = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
                status, answer = front.intercept(self.command, self.path, self.headers) or _ask(
                    registry.url + self.path, body
                )
                with suppress(OSError):  # the daemon may have given up
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(answer)))
                    self.end_headers()
                    self.wfile.write(answer)

            def do_POST(self) -> None:
                self.do_GET()

            def log_message(self, *_: object) -> None:
                pass

        port = reserve_port()
        self.url = f"{'https' if tls else 'http'}://{HOST}:{port}"
        self._server = ThreadingHTTPServer((HOST, port), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _ask(url: str, body: bytes | None) -> Answer:
    headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
    try:
        with loopback_http.open(urllib.request.Request(url, body, headers)) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()
