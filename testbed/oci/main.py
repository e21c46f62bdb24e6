"""A strict stand-in for Oracle Cloud's services, all on one loopback port: PORT FOLDER.

It keeps everything in memory, and writes an OCI config file and its keys to FOLDER/oci.
"""

import json
import re
import secrets
import select
import socket
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from accounts import Accounts
from buckets import Buckets
from identity import Identity
from instance import Instance
from nosql import NoSql
from queue_admin import QueueAdmin
from queue_messages import QueueMessages
from transfers import Preauthenticated, Uploads
from vault import Vault
from wire import Refusal, Reply, Request, hidden
from work import Work


class Cloud:
    def __init__(self, folder: Path) -> None:
        # One lock guards all state. A long poll waits on it.
        self.lock = threading.Condition()
        accounts, self.work = Accounts(folder), Work()
        self.identity, queues, buckets = Identity(accounts), QueueAdmin(self.work), Buckets()
        self.routes = [
            *self.identity.routes(),
            *Instance(accounts, self.identity).routes(),
            *self.work.routes(),
            *queues.routes(),
            *QueueMessages(queues, self.lock).routes(),
            *NoSql(self.work).routes(),
            *buckets.routes(),
            *Uploads(buckets).routes(),
            *Preauthenticated(buckets).routes(),
            *Vault().routes(),
        ]

    def answer(self, request: Request) -> Reply:
        path = urlsplit(request.target).path
        for route in self.routes:
            if route.method == request.method and (found := re.fullmatch(route.pattern, path)):
                if route.right and route.right not in self.identity.rights_of(request):
                    raise hidden()
                with self.lock:
                    self.work.advance()
                    return route.handler(request, *map(unquote, found.groups()))
        raise hidden()


class Server(ThreadingHTTPServer):
    request_queue_size = 1024
    cloud: Cloud


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def serve(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, self.path, headers, body, self.is_abandoned)
        try:
            reply = self.server.cloud.answer(request)
        except Refusal as refusal:
            reply = Reply({"code": refusal.code, "message": str(refusal)}, refusal.status)

        self.send_response(reply.status)
        content = reply.body
        if not isinstance(content, bytes):
            content = json.dumps(content).encode()
            self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.send_header("opc-request-id", secrets.token_hex(16))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_GET = do_POST = do_PUT = do_DELETE = serve

    def is_abandoned(self) -> bool:
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        return bool(poll.poll(0)) and not self.connection.recv(1, socket.MSG_PEEK)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        if str(code) >= "400":
            super().log_request(code, size)


def main(port: str, folder: str) -> None:
    cloud = Cloud(Path(folder).resolve() / "oci")
    with Server(("127.0.0.1", int(port)), Handler) as server:
        server.cloud = cloud
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
