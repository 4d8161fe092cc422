"""An S3 server on loopback, and a proxy that makes it seem far away."""

import os
import secrets
import socket
import socketserver
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

HOST = "127.0.0.1"
BUCKET = "bench"
CHUNK = 1 << 20
START_SECONDS = 30


class Proxy(socketserver.ThreadingTCPServer):
    """Delays each request, and counts them."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, server_port: int, secret: str) -> None:
        super().__init__((HOST, 0), _Connection)
        self.server_port, self.delay = server_port, 0.0
        self.requests = 0
        # Without static keys, the clients would ask the network for some.
        self.storage_options = {
            "aws_endpoint": f"http://{HOST}:{self.server_address[1]}",
            "aws_access_key_id": BUCKET,
            "aws_secret_access_key": secret,
            "aws_region": "us-east-1",
            "aws_allow_http": "true",
        }


class _Connection(socketserver.BaseRequestHandler):
    """In HTTP/1.1, the first bytes after an answer start a request."""

    server: Proxy

    def handle(self) -> None:
        self.answered = True
        with socket.create_connection((HOST, self.server.server_port)) as upstream:
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=self.answer, args=[upstream], daemon=True)
            answers.start()
            with suppress(OSError):
                while data := self.request.recv(CHUNK):
                    if self.answered:
                        self.answered = False
                        self.server.requests += 1
                        time.sleep(self.server.delay)
                    upstream.sendall(data)
            with suppress(OSError):
                upstream.shutdown(socket.SHUT_RDWR)
            answers.join()

    def answer(self, upstream: socket.socket) -> None:
        buffer = memoryview(bytearray(CHUNK))
        with suppress(OSError):
            while size := upstream.recv_into(buffer):
                self.answered = True
                self.request.sendall(buffer[:size])
            self.request.shutdown(socket.SHUT_RDWR)


@contextmanager
def serve(minio: Path, directory: Path) -> Iterator[Proxy]:
    """While it runs, the process sees none of the user's own cloud settings."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    secret, log = secrets.token_hex(), directory / "minio.log"
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "MINIO_"))
    } | {
        "NO_PROXY": HOST,
        "no_proxy": HOST,
        "MINIO_ROOT_USER": BUCKET,
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    (directory / "buckets" / BUCKET).mkdir(parents=True)
    command = [minio.absolute(), "server", "buckets", "--certs-dir", "certs"]
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        log.open("w") as output,
        subprocess.Popen(
            [*map(str, command), "--address", f"{HOST}:{port}"],
            cwd=directory,
            stdout=output,
            stderr=output,
        ) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while "API:" not in log.read_text():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"MinIO did not start:\n{log.read_text()}")
                time.sleep(0.1)
            with Proxy(port, secret) as proxy:
                threading.Thread(target=proxy.serve_forever, daemon=True).start()
                try:
                    yield proxy
                finally:
                    proxy.shutdown()
        finally:
            server.terminate()
