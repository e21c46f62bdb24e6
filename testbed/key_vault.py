"""A strict stand-in for Key Vault's secrets: PORT DATA AUTHORITY.

It serves HTTP on PORT, and HTTPS as `localhost` on the next, since Microsoft's SDK insists on that.
A token is `ROLE@SCOPE`, where an officer may read and write, a user may read, and others nothing.
"""

import json
import re
import secrets
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from brokers.certificates import certify

Json = dict[str, Any]

RESOURCE = "https://vault.azure.net"
CHALLENGE = f'Bearer authorization="https://localhost/tenant", resource="{RESOURCE}"'
API_VERSION = r"7\.[0-6]|20\d\d-\d\d-\d\d"
ALLOWED = {"officer": {"GET", "PUT"}, "user": {"GET"}}
MAX_VALUE_BYTES = 25 * 1024

# By name in lower case and then by version, the latest last.
vault: dict[str, dict[str, Json]] = {}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def store(name: str, body: bytes) -> Json:
    try:
        asked = json.loads(body)
        is_small = len(asked["value"].encode()) <= MAX_VALUE_BYTES
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise Refusal(400, "BadParameter", "Property value is required.") from error
    if not is_small:
        raise Refusal(400, "BadParameter", "Property value is too long.")
    version, now = secrets.token_hex(16), int(time.time())
    attributes = {"enabled": True, "created": now, "updated": now} | asked.get("attributes", {})
    url = f"https://localhost/secrets/{name}/{version}"
    secret = {"value": asked["value"], "id": url, "attributes": attributes}
    vault.setdefault(name.lower(), {})[version] = secret
    return secret


def fetch(name: str, version: str) -> Json:
    versions = vault.get(name.lower(), {})
    secret = versions.get(version or next(reversed(versions), ""))
    if secret is None:
        raise Refusal(404, "SecretNotFound", f"A secret with (name/id) {name} was not found.")
    if not secret["attributes"]["enabled"]:
        raise Refusal(403, "Forbidden", "Operation get is not allowed on a disabled secret.")
    return secret


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, body: bytes) -> Json:
        # The challenge comes first, because a client's first request has no body.
        token = re.fullmatch(r"Bearer (\w+)@(.*)", self.headers.get("authorization", ""))
        if not token or token[2] != f"{RESOURCE}/.default":
            raise Refusal(401, "Unauthorized", "The token is missing, or for another audience.")
        if self.command not in ALLOWED.get(token[1], ()):
            raise Refusal(403, "Forbidden", "Caller is not authorized to perform action.")
        url = urlsplit(self.path)
        if not re.fullmatch(API_VERSION, ",".join(parse_qs(url.query).get("api-version", []))):
            raise Refusal(400, "BadParameter", "api-version must be specified.")
        path = re.fullmatch(r"/secrets/([0-9a-zA-Z-]{1,127})(?:/(\w*))?", url.path)
        if not path:
            raise Refusal(400, "BadParameter", "The request URI contains an invalid name.")
        return store(path[1], body) if self.command == "PUT" else fetch(path[1], path[2])

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            status, reply = 200, self.answer(body)
        except Refusal as refusal:
            error = {"code": refusal.code, "message": str(refusal)}
            status, reply = refusal.status, {"error": error}
        content = json.dumps(reply).encode()
        self.send_response(status)
        if status == 401:
            self.send_header("www-authenticate", CHALLENGE)
        self.send_header("content-type", "application/json; charset=utf-8")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = serve


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


def main(port: str, data: str, authority: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certify(Path(data), Path(authority)))
    secure = Server(("127.0.0.1", int(port) + 1), Handler)
    secure.socket = tls.wrap_socket(secure.socket, server_side=True)
    threading.Thread(target=secure.serve_forever, daemon=True).start()
    Server(("127.0.0.1", int(port)), Handler).serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
